"""Finds the concepts that a classifier sees in a folder: the few patterns of channels that recur in one layer.

- `factorising`: the arithmetic that finds the patterns, and how strong each is at a position.
- `sample`: the images that are used, and each one's activation.
- `removal`: the experiment that says how much a concept counts for a class.
- `finding`: the steps in order. `matching`: which concepts of two models fire in the same places.
- `hiding`: the experiment that compares two models where that match settles nothing.
- `results`: what is stored, and how a map is taken apart. `choices`: the names and suspicions that a user adds.
"""
