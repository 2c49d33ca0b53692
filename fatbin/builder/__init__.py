"""From source to bundle. `pipeline.build` is the way in.

For each target, `target_builder` runs these stages, and each caches its result by its input:

    frontend    CUDA source to LLVM IR, after our `prelude`; `sharing` says when one run serves several targets
    linker      several modules to one, and only if there are several or one is IR already
    optimiser   those of our `passes` that need the code as it was written, then LLVM's optimiser, which may run twice
    ir_passes   our passes on the optimised IR
    backend     IR to PTX, then our passes that add directives to it
    assembler   PTX to a cubin

`pipeline` then packs the images.
"""
