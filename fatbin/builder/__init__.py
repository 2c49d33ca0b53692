"""From source to bundle. `pipeline.build` is the way in.

For each target, `target_builder` runs these stages, and each caches its result by its input:

    frontend    CUDA source to LLVM IR, after a `precompiled` header
    linker      several modules to one, and only if there are several or one is IR already
    optimiser   LLVM's optimiser
    ir_passes   our own `passes`, for what nvcc does and LLVM does not
    backend     IR to PTX
    assembler   PTX to a cubin

`pipeline` then packs the images.
"""
