"""Keeps a device link from needing the external kernels and variables that only host code uses.

clang lists them in the device module, so that the link fails without them. But they may lie in a source that was
compiled whole, whose device code takes no part in the link.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import IrModule

_USED_BY_HOST = re.compile(r"^@__clang_gpu_used_external = .*", re.MULTILINE)


def run(module: IrModule) -> None:
    if _USED_BY_HOST.search(module.globals):  # `llvm.compiler.used` names it, so it stays, with nothing in it.
        module.substitute(_USED_BY_HOST, lambda _: "@__clang_gpu_used_external = internal global i8 0")
