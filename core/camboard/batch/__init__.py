"""A comparison over a folder of images, on this machine or a Dask cluster."""
