"""Reads where the objects are from the files that datasets come with. All the objects in one image count together.

`folder` finds the files and tells their formats apart. Each of the other modules reads a family of formats.
"""
