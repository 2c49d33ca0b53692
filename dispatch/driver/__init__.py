"""The few driver calls that we use: through cuda-python, and by exact symbol name where that cannot work.

To use another, add its prototype to the table in `calls.py`. Both bindings are made from that.
"""
