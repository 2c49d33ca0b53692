"""The meaning of each PTX instruction, as C. `routine` calls `translate_step` for each instruction of a function.

An opcode goes to its entry in the `HANDLERS` of `compare`, `control`, `convert`, `memory` or `warp`. Any other opcode
is arithmetic, and goes to `floating` or `integer` according to its type.

To add an instruction:

1. If it is arithmetic that fits one C expression, add a row to the table in `integer` or `floating`. Otherwise write
   a handler that takes the `Step`, and list it in the `HANDLERS` of the module where it belongs.
2. If it needs a helper in C, put that in `../runtime/`.
3. Test it in `tests/fatbin/vgpu/test_instructions.py`, or in `test_kernels.py` if it takes several threads.
"""

from __future__ import annotations

from collections.abc import Callable

from fatbin.vgpu.ptx.instructions import compare, control, convert, floating, integer, memory, warp
from fatbin.vgpu.ptx.step import Step
from fatbin.vgpu.ptx.syntax import is_float

_HANDLERS: dict[str, Callable[[Step], None]] = {
    **compare.HANDLERS,
    **control.HANDLERS,
    **convert.HANDLERS,
    **memory.HANDLERS,
    **warp.HANDLERS,
}


def translate_step(step: Step) -> None:
    """Fill in `step.code`. Its first piece opens a block, under the guard if there is one, and its last closes it."""
    instruction = step.instruction
    if instruction.guard:
        guard = step.read(instruction.guard, "pred")
        step.code.append(f"if ({guard}) {{")
    else:
        step.code.append("{")
    if instruction.opcode in _HANDLERS:
        _HANDLERS[instruction.opcode](step)
    elif is_float(step.type):
        floating.translate(step)
    else:
        integer.translate(step)
    if step.remaining_modifiers:
        raise step.unsupported()
    step.code.append("}")
