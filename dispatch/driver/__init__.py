"""The few driver calls that we use: through cuda-python, and by exact symbol name where that cannot work."""
