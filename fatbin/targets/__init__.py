"""What runs where: targets, GPUs, drivers and the ranking of images. Pure functions over the tables in `data/`.

`ranking` judges images, `judgement` holds its answers as values, and `reasons` and `advice` put them into words.
"""
