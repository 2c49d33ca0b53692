"""A virtual GPU of any generation. `launcher` makes the environment in which a program runs on it.

- `driver/` is a real `libcuda.so.1`, and the Python process that judges and compiles for it.
- `ptx/` translates the kernels that it runs.
- `runtime/` is our own `libcudart`, over the driver's documented calls.
- `interposer/` puts that runtime in the place of NVIDIA's, and notes which PTX each new cubin came from.

`libraries` builds the C of all three on first use.
"""
