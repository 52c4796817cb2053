"""Reads whatever a model returns as one array of logits, in the same way for both frameworks.

`choosing.py` finds the tensor that is meant, `boxes.py` reads a detector's output, and `reading.py` ties them together.
`yolo_boxes.py` has what is particular to an Ultralytics YOLO.
"""
