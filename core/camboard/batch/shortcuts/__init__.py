"""Finds what a classifier leans on that is not the object, and proves it by experiment.

- `sample`: the images that are searched, and what each model makes of them.
- `fixed_marks` and `moving_marks`: the two searches for a mark that recurs in one class. `recurrence` serves both.
- `suspects`: how a mark, a corner, the border or the background is pasted on an image or covered.
- `trial`: the experiment on one suspect and one model.
- `search`: the steps in order. `results`: what is stored.

The searches only propose, and may propose too much. Nothing is a finding until its trial proves it.
"""
