"""Our own `libcudart`, for CUDA 11, 12 and 13. `library/` is its C, and `libcudart` adds what the tables here give.

NVIDIA's runtime needs private tables from NVIDIA's driver. This one is written from the public headers, and makes
only documented driver calls.
"""
