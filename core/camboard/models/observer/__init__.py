"""Watches the model calls of an unmodified script, from inside its process.

This is how `camboard diagnose-script` sees a model that it did not build. `launch.py` runs the script, or `notebook.py`
a notebook. `log.py` notes each module call, `outputs.py` each heatmap, and `generators.py` the random generators in
use. `windows.py` keeps the script from waiting for a person. `stability/script/` compares the logs.
"""
