"""Watching the model calls of an unmodified script, from inside its process."""
