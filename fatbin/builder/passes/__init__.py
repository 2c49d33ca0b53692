"""Our own passes, for what nvcc does and clang does not.

A pass is one module with its reason in its docstring, and a function `run(module, ptx)`. It is given the optimised
LLVM IR and the PTX that clang made of it, and returns the PTX. docs/extending.md says how to add one.
"""

from __future__ import annotations

from collections.abc import Callable

from fatbin.builder.passes import cluster_dims, managed, max_registers
from fatbin.builder.passes.ir_module import IrModule

PASSES: tuple[Callable[[IrModule, bytes], bytes], ...] = (managed.run, max_registers.run, cluster_dims.run)


def run_passes(module: IrModule, ptx: bytes) -> bytes:
    for run in PASSES:
        ptx = run(module, ptx)
    return ptx
