"""Loads, traces and runs PyTorch and Keras models, so that the rest of camboard deals only in NumPy arrays.

Outside code builds and runs a model only through `Recipe`, `Model` and the interventions, and never touches a backend.
No framework is imported until a model needs it.

- `recipe.py`: `Recipe`, which says how to build a model. Start reading here.
- `model.py`: `Model`, all that can be asked of a built model.
- `interventions.py`: temporary changes to how a model runs, with which experiments are made.
- `settings.py`: what the user says about a model, and what a question needs of it.
- `meaning.py`: what the model's output means, and the names of its classes or values.
- `pool.py`: keeps built models for reuse in a long-running process.
- `advice.py`: the code that fixes each fault, written for each framework.
- `randomness.py`: seeds and restores the global random generators.
- `locks.py`: the locks that let several threads share one process.
- `inputs/`: gets from a photo to the values that a pass takes.
- `loading/`: gets from what the user typed to a loaded model.
- `tracing/`: finds the layers that a heatmap can be made of, and picks the default ones.
- `runtime/`: runs the passes behind `Model`'s methods.
- `backends/`: all that differs between PyTorch and Keras. Only this folder imports them.
- `observer/`: logs the model calls of a user's whole script, for `camboard diagnose-script`.
"""
