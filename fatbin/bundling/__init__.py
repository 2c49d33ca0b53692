"""Working with whole bundles: making one of images, taking one apart, checking it, and embedding it in a program."""
