"""Files that hold other files: archives, packages and container images. `registry.py` says how to add a format."""
