"""From source to bundle. `pipeline.build` is the way in.

For each target, `target_builder` runs the stages: `frontend` (with a `precompiled` header), `backend` where several
sources are linked, and `assembler`. `pipeline` then packs the images. The first two run clang through `compilation`,
which caches each result and applies our own `passes` to any that is PTX.
"""
