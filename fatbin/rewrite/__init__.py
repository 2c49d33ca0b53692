"""Making new files from the device code in old ones. No input is ever changed.

A `RewritePass` (`prune.py`, `retarget.py`) says what each container should hold. An `Editor` (`editors/`) knows how to
put that into one kind of file. `rewriter.py` brings the two together, and `readback.py` checks the result.
`folder_copy.py` does that for each file of a folder.
"""
