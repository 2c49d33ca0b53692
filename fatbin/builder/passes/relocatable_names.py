"""Two cures for a module that is to be linked with others. They run on each module by itself, before the link.

clang adds a suffix to the name of a `static` variable once it has seen host code use it. A kernel that it compiled
before then still uses the old name, which nothing defines, and ptxas would make a second variable of it.

clang also lists the external kernels and variables that host code uses, so that a link needs them. They may lie in a
source that was compiled whole, whose device code takes no part in the link.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import IrModule

_SUFFIXED = re.compile(r"^@(?P<name>(?P<old_name>[\w$]+?)__static__[0-9a-f]+) = ", re.MULTILINE)
_SYMBOL = re.compile(r"@([-\w$.]+)")
_USED_BY_HOST = re.compile(r"^@__clang_gpu_used_external = .*", re.MULTILINE)


def run(module: IrModule) -> None:
    new_names = {match["old_name"]: match["name"] for match in _SUFFIXED.finditer(module.globals)}
    stale = {old: new for old, new in new_names.items() if module.take_lines(f"@{old} = external ")}
    if stale:
        module.substitute(_SYMBOL, lambda symbol: f"@{stale.get(symbol[1], symbol[1])}")
    if _USED_BY_HOST.search(module.globals):  # `llvm.compiler.used` names it, so it stays, with nothing in it.
        module.substitute(_USED_BY_HOST, lambda _: "@__clang_gpu_used_external = internal global i8 0")
