"""Shows each fix in the user's own code, with their names, so that it runs where it is pasted."""
