"""A float that does not fit an integer converts as under nvcc: it saturates at 32 or 64 bits, and is then cut short.

C++ leaves the result undefined, and LLVM would delete the code that uses it, as in `int highest = -INFINITY`. So clang
is told to write casts that saturate. The back end gets plain ones again, since the instruction saturates by itself.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from fatbin.builder.passes.ir_module import NAME, IrFunction, IrModule, value_of

_CAST = re.compile(
    rf"(?P<result>%{NAME}) = (?:tail )?call [^@\n]*@llvm\.(?P<opcode>fpto[su]i)\.sat\.i(?P<bits>8|16|32|64)"
    r"\.(?P<suffix>f32|f64)\((?P<operand>(?P<type>float|double) .*?)\)(?: #\d+)?(?=, !|$)",
    re.MULTILINE,
)


def widen(module: IrModule) -> None:
    def through_32_bits(cast: re.Match[str]) -> str:
        if int(cast["bits"]) >= 32:
            return cast[0]
        name = f"llvm.{cast['opcode']}.sat.i32.{cast['suffix']}"
        module.declare("i32", name, cast["type"])
        wide = module.new_value()
        return f"{wide} = call i32 @{name}({cast['operand']})\n  {cast['result']} = trunc i32 {wide} to i{cast['bits']}"

    for function in _functions_with_casts(module):
        function.body = _CAST.sub(through_32_bits, function.body)


def make_plain(module: IrModule) -> None:
    def plain(cast: re.Match[str]) -> str:
        return f"{cast['result']} = {cast['opcode']} {cast['type']} {value_of(cast['operand'])} to i{cast['bits']}"

    for function in _functions_with_casts(module):
        function.body = _CAST.sub(plain, function.body)


def _functions_with_casts(module: IrModule) -> Iterator[IrFunction]:
    """IR from another language may mean these casts exactly as LLVM defines them, NaN included."""
    if module.settings.has_cuda_source:
        yield from module.functions_with("i.sat.")
