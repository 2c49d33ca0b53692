"""From source to bundle. `pipeline.build` is the way in.

For each target, `target_builder` runs the stages: `frontend` (with a `precompiled` header), `backend` where several
sources are linked, our own `passes`, and `assembler`. `pipeline` then packs the images.
"""
