"""The meaning of each PTX instruction, as C. `routine` calls `translate_step` for each instruction of a function.

An instruction that `../missing.csv` lists is refused. Any other goes to its entry in the `HANDLERS` of one of the
modules here. An opcode with no entry is arithmetic, and goes to `floating` or `integer` according to its type.

To add an instruction:

1. If it is arithmetic that fits one C expression, add a row to the table in `integer` or `floating`. Otherwise write
   a handler that takes the `Step`, and list it in the `HANDLERS` of the module where it belongs.
2. If it needs a helper in C, put that in `../runtime/`. If `../missing.csv` lists it, take it out.
3. Test it in `tests/fatbin/vgpu/test_instructions.py`, or in `test_kernels.py` if it takes several threads.
"""

from __future__ import annotations

from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from fatbin.support.csv_data import read_table
from fatbin.vgpu.ptx.instructions import (
    asynchronous,
    compare,
    control,
    convert,
    floating,
    integer,
    matrix,
    memory,
    video,
    warp,
)
from fatbin.vgpu.ptx.step import Step
from fatbin.vgpu.ptx.syntax import UnsupportedError, is_float

_HANDLERS: dict[str, Callable[[Step], None]] = {
    **asynchronous.HANDLERS,
    **compare.HANDLERS,
    **control.HANDLERS,
    **convert.HANDLERS,
    **matrix.HANDLERS,
    **memory.HANDLERS,
    **video.HANDLERS,
    **warp.HANDLERS,
}


class MissingFeatureError(UnsupportedError):
    """An instruction that `../missing.csv` lists."""


@cache
def missing_features() -> dict[str, list[str]]:
    """The patterns of the instructions that are refused, by the feature that they belong to."""
    return {row["feature"]: row["instructions"].split() for row in read_table(__file__, "../missing.csv")}


@lru_cache(maxsize=4096)
def _missing_feature(instruction: str) -> str | None:
    for feature, patterns in missing_features().items():
        if any(fnmatchcase(instruction, pattern) for pattern in patterns):
            return feature
    return None


def translate_step(step: Step) -> None:
    """Fill in `step.code`. Its first piece opens a block, under the guard if there is one, and its last closes it."""
    instruction = step.instruction
    if feature := _missing_feature(str(instruction)):
        raise MissingFeatureError(f"{feature}: the instruction {instruction}", step.line)
    if instruction.guard:
        guard = step.read(instruction.guard, "pred")
        step.code.append(f"if ({guard}) {{")
    else:
        step.code.append("{")
    if instruction.opcode == "st" and "async" in instruction.modifiers:
        asynchronous.store(step)
    elif instruction.opcode in _HANDLERS:
        _HANDLERS[instruction.opcode](step)
    elif is_float(step.type):
        floating.translate(step)
    else:
        integer.translate(step)
    if step.remaining_modifiers:
        raise step.unsupported()
    step.code.append("}")
