"""What `files.py` needs to open a saved Keras model: reading it, vetting it, and saying why it is refused."""
