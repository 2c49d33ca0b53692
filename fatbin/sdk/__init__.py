"""`fatbin nvcc` and `fatbin sdk`: nvcc's command line over our builder, and a folder that passes for a CUDA toolkit.

`nvcc.run` is the way in for a command. It calls these in turn:

    command_line    words to flags and inputs, by the table in nvcc_flags.csv
    target_choice   the images that they ask for
    link_inputs     what the objects and static libraries among the inputs say of themselves
    installation    the program's one runtime, and where its headers and libraries are
    code_options    the builder's options; `host_compiler` has the flags for g++
    compile_steps   the work on one source: an object, an image, its preprocessed text or its dependencies
    link_steps      the work on objects: a device link, a static library, a program

`toolkit_folder.write` writes the folder.
"""
