"""The files that carry a study and its results to other people. None contains a local path or photo metadata."""
