"""Add up the terms of an index before scaling it, as the source did.

LLVM's optimiser turns `p[a + b + c]` into one address for each term. On a GPU each of those costs a 64-bit shift, an
addition and two registers, where the terms alone would be summed by the multiplications that make them.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from fatbin.builder.passes.ir_module import NAME, VALUE, IrFunction, IrModule

_ADDRESS = re.compile(
    rf"  (?P<result>%{NAME}) = getelementptr (?P<flags>(?:inbounds |nusw |nuw )*)(?P<element>.+?), "
    rf"(?P<pointer>ptr(?: addrspace\(\d+\))?) (?P<base>%{NAME}), i64 (?P<index>%{NAME})(?P<metadata>, !.*|$)"
)
#: An address that more instructions than this share is worth its registers.
_MOST_USES = 8


class _Indexed(NamedTuple):
    element: str
    base: str
    offset: str
    inbounds: bool


def run(module: IrModule) -> None:
    if module.settings.optimised:
        for function in module.functions_with(" = getelementptr "):
            _merge_addresses(module, function)


def _merge_addresses(module: IrModule, function: IrFunction) -> None:
    mentions = Counter(VALUE.findall(function.body))
    mergeable: dict[str, _Indexed] = {}
    lines = function.body.split("\n")
    for number, match in enumerate(map(_ADDRESS.match, lines)):
        if match is None:
            continue
        address = _Indexed(match["element"], match["base"], match["index"], "inbounds" in match["flags"])
        inner = mergeable.get(address.base)
        if inner and inner.element == address.element:
            total = module.new_value()
            addition = f"  {total} = add i64 {inner.offset}, {address.offset}"
            address = _Indexed(inner.element, inner.base, total, inner.inbounds and address.inbounds)
            flags = "inbounds " if address.inbounds else ""
            operands = f"{inner.element}, {match['pointer']} {inner.base}, i64 {total}"
            lines[number] = f"{addition}\n  {match['result']} = getelementptr {flags}{operands}{match['metadata']}"
        uses = mentions[match["result"]] - 1
        if uses <= _MOST_USES:
            mergeable[match["result"]] = address
    function.body = "\n".join(lines)
