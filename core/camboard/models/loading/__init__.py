"""Getting from what a user names to a loaded model: specs, recipe files and downloads."""
