"""The scalar video instructions, on whole words. CUB for CUDA 11 uses them to shift and add in one step."""

from __future__ import annotations

from fatbin.vgpu.ptx.step import Step
from fatbin.vgpu.ptx.syntax import Name, is_signed

#: The C of each opcode. The sources `a` and `b` are wide enough that nothing overflows.
_OPERATIONS = {
    "vadd": "a + b",
    "vsub": "a - b",
    "vabsdiff": "a < b ? b - a : a - b",
    "vmin": "a < b ? a : b",
    "vmax": "a > b ? a : b",
    "vshl": "a << b",
    "vshr": "a >> b",
}
_SHIFT_COUNTS = {"clamp": "b > 32 ? 32 : b", "wrap": "b & 31"}
#: How the result `r` is combined with the third source.
_SECOND_OPERATIONS = {"add": "r + c", "min": "r < c ? r : c", "max": "r > c ? r : c"}


def _video(step: Step) -> None:
    has_selector = any(isinstance(operand, Name) and operand.component for operand in step.operands)
    if has_selector or len(step.types) != 3:
        raise step.unsupported(" on part of a word")
    result_type, a_type, b_type = step.types
    step.code.append(f"s128 a = {step.read(1, a_type)}, b = {step.read(2, b_type)};")
    if mode := step.take(*_SHIFT_COUNTS):
        step.code.append(f"b = {_SHIFT_COUNTS[mode]};")
    step.code.append(f"s128 r = {_OPERATIONS[step.instruction.opcode]};")
    if step.accept("sat"):
        limits = "INT32_MIN, INT32_MAX" if is_signed(result_type) else "0, UINT32_MAX"
        step.code.append(f"r = clamp_wide(r, {limits});")
    if second := step.take(*_SECOND_OPERATIONS):
        step.code.append(f"s128 c = {step.read(3, result_type)}; r = {_SECOND_OPERATIONS[second]};")
    step.write(0, result_type, "r")


HANDLERS = dict.fromkeys(_OPERATIONS, _video)
