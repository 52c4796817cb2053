"""Finds which layers a model has, how their outputs lie over the image, and which of them end a stage.

A Grad-CAM tutorial tells you which layer to use and, for a transformer, how to reshape its output. To do that for any
model, camboard traces it: it runs the model once and notes every module call. What the notes leave open is settled by
running the model on test patterns.

- `trace.py`: the steps in order. Start reading here.
- `structure.py`: the result, a `ModelStructure` with its `Layer`s.
- `calls.py`: which modules were called, inside which others, and what to name each call.
- `flow.py`: which values were computed from which.
- `moves.py`: where the model crops, pads, flips or warps the image. `steps.py` says where it could, `origins.py` runs
  the experiment, and `placement.py` reads its result. `spans.py` follows convolutions without padding.
- `ends.py`: moves at random before the first layer, and crops of the output after the last.
- `layout.py`: which axes of an output are the channels, the rows and the columns.
- `stages.py`: which layers to show by default.
"""
