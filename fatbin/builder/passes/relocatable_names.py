"""Gives every use of a `static` variable its final name, in a module that is to be linked with others.

clang adds a suffix to the variable's name once it has seen host code use it. A kernel that it compiled before then
still uses the old name, which nothing defines, and ptxas would make a second variable of it.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import IrModule

_SUFFIXED = re.compile(r"^@(?P<name>(?P<old_name>[\w$]+?)__static__[0-9a-f]+) = ", re.MULTILINE)
_SYMBOL = re.compile(r"@([-\w$.]+)")


def run(module: IrModule) -> None:
    new_names = {match["old_name"]: match["name"] for match in _SUFFIXED.finditer(module.globals)}
    stale = {old: new for old, new in new_names.items() if module.take_lines(f"@{old} = external ")}
    if stale:
        module.substitute(_SYMBOL, lambda symbol: f"@{stale.get(symbol[1], symbol[1])}")
