"""Draws maps and blocks as pictures, charts and HTML."""
