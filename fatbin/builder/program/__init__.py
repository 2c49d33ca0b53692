"""Whole programs: the builder's stages for the host side, and for device code that is linked later.

`cuda_object.compile_object` makes an object of one CUDA source. It compiles the host side to IR in parallel with the
targets, and then rewrites that IR:

    host_command     clang's command lines; the front end is the same as a target's, and gives host IR
    host_warnings    drops the warnings that g++ would not give under nvcc
    kernel_stubs     gives each kernel's host function the name that it has under nvcc
    missing_symbols  warns of a kernel or variable that the host side has and an image lacks
    symbol_linkage   keeps the kernels of two files or libraries apart, though they have one name
    host_managed     makes host code reach a `__managed__` variable through a pointer
    startup          the code that registers the bundle, its kernels and its variables with the CUDA runtime
    host_backend     host IR to an object

With -rdc, a target stops before the back end, and the object carries its IR. `device_link` joins the IR of all the
objects, runs the remaining stages, and makes one more object, which holds the bundle. `preprocessing` serves -E.
"""
