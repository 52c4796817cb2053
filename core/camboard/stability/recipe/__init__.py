"""Diagnosing a recipe: build and run it many times, and let one factor vary at a time."""
