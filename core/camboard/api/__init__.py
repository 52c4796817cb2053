"""The Python interface. Each function takes plain values, and raises `camboard.InputError` for bad input.

A **model**, wherever one is taken, is any of these:

- a spec, such as "timm:resnet18.a1_in1k", "timm:resnet18@best.pt", "model.keras" or "recipe.py:load";
- a live PyTorch or Keras model, which is left as it was found;
- `(model, preprocess)`, where `preprocess` turns a PIL image into one unbatched input;
- a function that takes nothing and returns either of the last two;
- the result of `camboard.model`, which adds settings to any of the above.

An **image** is any of these:

- a path, a PIL image, or a bundled photo such as "sample:cat";
- an RGB array or tensor of integers, such as uint8, which is a photo too;
- an array or tensor of floats, which is the model's input as it stands.
"""

import camboard.report.notebook  # it lets results show themselves
from camboard.api.models import model
from camboard.api.recorder import Recorder
from camboard.api.running import assess, channel, compare, diagnose, diagnose_script, replay, run_batch
from camboard.api.writing import figure, picture, save
