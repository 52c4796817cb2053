"""Finds what a classifier leans on that is not the object, proves it by experiment, and repairs the model.

- `sample`: the images that are searched, and what each model makes of them.
- `marks`: what recurs in one class, and whether that may be the object. `fixed_marks` and `moving_marks` search photos,
  and `stamps` searches images whose objects are aligned. `recurrence` serves them all.
- `looks`: what differs between the classes over the whole image, such as a tint.
- `suspects`: how a mark, a corner, the border or the background is pasted on an image or covered.
- `trial`: the experiment on one suspect and one model.
- `search`: the steps in order. `results`: what is stored. `answers`: what the user has said of a suspect.
- `repair`: refits the last layer, and proves that. `refit` has the arithmetic.

The searches only propose, and may propose too much. Nothing is a finding until its trial proves it.
"""
