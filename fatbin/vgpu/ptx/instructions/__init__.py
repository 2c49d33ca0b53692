"""What each instruction means, as C. The helpers that the code calls are in `../runtime/`."""

from __future__ import annotations

from collections.abc import Callable

from fatbin.vgpu.ptx.instructions import compare, control, convert, floating, integer, memory, warp
from fatbin.vgpu.ptx.step import Step

_HANDLERS: dict[str, Callable[[Step], None]] = {
    **compare.HANDLERS,
    **control.HANDLERS,
    **convert.HANDLERS,
    **memory.HANDLERS,
    **warp.HANDLERS,
}


def translate_step(step: Step) -> Step:
    """Fill in `step.code`. Its first piece opens a block, and its last closes it."""
    instruction = step.instruction
    step.code.append(f"if ({step.read(instruction.guard, 'pred')}) {{" if instruction.guard else "{")
    if instruction.opcode in _HANDLERS:
        _HANDLERS[instruction.opcode](step)
    elif "f" in step.type:
        floating.translate(step)
    else:
        integer.translate(step)
    if step.modifiers:
        raise step.unsupported()
    step.code.append("}")
    return step
