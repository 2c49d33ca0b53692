"""clang drops `__maxnreg__`. nvcc hands it to ptxas as a directive."""

from __future__ import annotations

from fatbin.builder.passes.directives import add_to_kernel
from fatbin.builder.passes.ir_module import IrModule


def run(module: IrModule, ptx: bytes) -> bytes:
    for annotation in module.annotations("fatbin.maxnreg"):
        ptx = add_to_kernel(ptx, annotation.symbol, f".maxnreg {', '.join(map(str, annotation.arguments))}")
    return ptx
