"""A float that does not fit an 8-bit or 16-bit integer converts as under nvcc: to 32 bits, and then cut short.

C++ leaves the result undefined, but quantisation and image code has come to depend on nvcc's.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import NAME, IrModule

_NARROW_CAST = re.compile(rf"(%{NAME}) = (fpto[su]i (?:float|double) \S+) to (i8|i16)\b")


def run(module: IrModule) -> None:
    def through_32_bits(cast: re.Match[str]) -> str:
        result, conversion, narrow = cast.groups()
        wide = module.new_value()
        return f"{wide} = {conversion} to i32\n  {result} = trunc i32 {wide} to {narrow}"

    for function in module.functions_with(" = fpto"):
        function.body = _NARROW_CAST.sub(through_32_bits, function.body)
