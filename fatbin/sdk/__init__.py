"""`fatbin nvcc` and `fatbin sdk`: nvcc's command line over our builder, and a folder that passes for a CUDA toolkit.

`cli/nvcc.py` parses a `CommandLine` by the table in nvcc_flags.csv, and gives it to `nvcc.run`, which uses:

    folder_settings  what the toolkit folder was written for, if the command came through one
    link_inputs      the records in the input objects and static libraries
    runtime_choice   the runtime that those or --cuda set
    target_choice    the images that the flags ask for
    installation     where the runtime's headers and libraries are; `nvidia_wheels` finds cuBLAS and the like
    queries          the answers to --version, and what -v tells CMake
    compile_steps    the work on one source: an object, an image, its preprocessed text, or its `dependencies`
    link_steps       the work on objects: a device link, a static library, a program

The steps share a `command_state`. `code_options` has the builder's options, and `host_compiler` the flags for g++.
`toolkit_folder.write` writes the folder. `tools/` has its ptxas, nvlink and fatbinary, for other compilers.
"""
