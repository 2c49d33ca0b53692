"""A virtual GPU of any generation: a real `libcuda.so.1`, and the Python process that judges and compiles for it."""
