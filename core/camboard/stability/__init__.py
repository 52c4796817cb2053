"""Finds why a heatmap changes between runs, by running it again and by experiments that name a cause.

`recipe` does so for a model that camboard can build, and `script` for a user's script as it stands. Both hand what they
saw, as `observations`, to `conclusion`, which words the `findings`. `spread` measures how far maps differ.
"""
