"""Moving the images of a linked OpenMP or SYCL program, and updating the tables through which its runtime finds them.

docs/formats.md has the tables' layouts. A program may be stripped, so each table is found by the pointers that lead to
the images. The images may move only if every such pointer is in one of these tables.
"""
