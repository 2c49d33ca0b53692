"""The virtual driver. `library/` is `libcuda.so.1`, in C. It asks `service.py` whatever needs an image to be read.

The service admits or refuses an image (`gate`), assembles PTX (`ptx_compiler`), finds the PTX that runs in a cubin's
place (`ptx_lookup`), and on a kernel's first launch compiles it for this machine's processor (`kernel_library`).
"""
