"""What runs where: targets, GPUs, drivers and the ranking of images. Pure functions over the tables in `data/`."""
