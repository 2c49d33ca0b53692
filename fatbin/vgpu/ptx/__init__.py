"""The virtual GPU's translator from PTX to C. The driver compiles the C with clang and runs it on the CPU.

Registers become local variables, and branches become `goto`s. A thread that has to wait for others keeps the
registers that it still needs in its frame, and returns to the scheduler, which calls it again later.

The modules, in the order of the flow:

- `link` joins several PTX modules into one, when a client asks for that.
- `tokens` and `parser` turn PTX text into the types of `syntax`.
- `data` computes the bytes of literals and of initialised variables.
- `translate` writes the C file for one kernel, with one `routine` for each function that the kernel can reach.
- `routine` makes a `step` of each instruction, and asks `flow` about loops and registers.
- `chunks` writes a routine that is long or that waits, and `fast_path` a kernel that is neither.
- `instructions/` writes the C of each step. Its docstring says how to add an instruction.
- `runtime/` holds the C headers that the generated code includes.
"""
