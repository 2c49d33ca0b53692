"""A kernel's host function gets the kernel's own name, as under nvcc, so that either's objects can launch the other's.

clang calls it `__device_stub__NAME`. A mangled name gives each identifier's length before it, so that changes too.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import IrModule
from fatbin.formats.device.demangle import demangle

_PREFIX = "__device_stub__"
#: As the name of a function, or of its comdat.
_SYMBOL = re.compile(rf"(?<=[@$])[\w$]*?{_PREFIX}[\w$]+")
_STUB_IDENTIFIER = re.compile(rf"{_PREFIX}([\w$]+)")


def rename(module: IrModule) -> None:
    module.substitute(_SYMBOL, lambda symbol: _kernels_name(symbol[0]), signatures=True)


def _kernels_name(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol.removeprefix(_PREFIX)
    # The digits before a length may be the end of a namespace's name, so the demangler has to say where it starts.
    for name in _STUB_IDENTIFIER.findall(demangle(symbol)):
        symbol = symbol.replace(f"{len(_PREFIX + name)}{_PREFIX}{name}", f"{len(name)}{name}")
    return symbol
