"""`__restrict__` says nothing of other threads, so a load or a store must not cross a barrier because of it.

To LLVM, no call can touch what a `noalias` parameter points to, and a barrier is a call. So in a function that
synchronises, the attribute is hidden from the optimiser. A kernel's parameter keeps it if it points to `const`, and
gets it back if it proves to be only read, since that is what sends its loads along the read-only path.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.graphs import reachable, reversed_edges
from fatbin.builder.passes.ir_module import NAME, IrFunction, IrModule
from fatbin.formats.device.demangle import parameter_types

_SYNCHRONISES = re.compile(
    r"@llvm\.nvvm\.[\w.]*(?:bar|fence)|^  fence |(?: acquire| release| acq_rel| seq_cst)\b"
    r'| asm [a-z ]*"[^"]*(?:bar|fence|acquire|release|acq_rel)',
    re.MULTILINE,
)
_CALLEE = re.compile(rf"@({NAME})\(")
_HIDDEN = ' "fatbin.restrict"'


def hide(module: IrModule) -> None:
    restricted = [function for function in module.functions if " noalias " in function.signature]
    if not restricted:
        return
    synchronising = _functions_that_synchronise(module)
    kernel_types = module.kernel_types()
    for function in restricted:
        if function.name in synchronising:
            to_const = _pointers_to_const(function, kernel_types.get(function.name))
            for parameter in set(function.parameters) - to_const:
                _replace(function, parameter, parameter.replace(" noalias", _HIDDEN))


def restore_where_only_read(module: IrModule) -> None:
    for kernel in module.kernels():
        for parameter in kernel.parameters:
            if _HIDDEN in parameter and " readonly " in parameter:
                _replace(kernel, parameter, parameter.replace(_HIDDEN, " noalias"))


def _functions_that_synchronise(module: IrModule) -> set[str]:
    """Themselves, or in a function that they call."""
    callees = {function.name: _CALLEE.findall(function.body) for function in module.functions}
    directly = [function.name for function in module.functions if _SYNCHRONISES.search(function.body)]
    return reachable(directly, reversed_edges(callees))


def _pointers_to_const(function: IrFunction, function_type: str | None) -> set[str]:
    declared = parameter_types(function_type) if function_type else None
    if declared is None or len(declared) != len(function.parameters):
        return set()
    return {item for item, type_ in zip(function.parameters, declared, strict=True) if type_.endswith(" const*")}


def _replace(function: IrFunction, parameter: str, new: str) -> None:
    function.signature = re.sub(re.escape(parameter) + "(?=[,)])", lambda _: new, function.signature)
