"""The files that carry a study and its results to other people. None holds a local path or photo metadata."""
