"""One editor for each kind of file. `editor.py` has their interface, and `choice.py` the table of them."""
