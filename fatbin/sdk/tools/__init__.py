"""The toolkit folder's `ptxas`, `nvlink` and `fatbinary`, which clang and DPC++ run.

Each has a module with its `USAGE` and a function `run(line, context)`. `ptxas` leaves its PTX after the cubin, where
the other two find it: `nvlink` assembles it again as a whole program, and `fatbinary` for the folder's targets.
"""
