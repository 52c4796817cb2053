"""Showing and storing results: `sections` make blocks of them, `render` draws blocks, and `formats` writes files."""
