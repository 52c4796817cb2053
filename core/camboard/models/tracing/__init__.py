"""Finding which layers a model has, how their outputs lie over the image, and which end a stage."""
