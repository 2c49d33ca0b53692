"""Archives of other files: static libraries, wheels and zip files. `registry.py` says how to add a format."""
