"""clang drops `__maxnreg__`. nvcc hands it to ptxas as a directive."""

from __future__ import annotations

from fatbin.builder.passes.annotations import annotated_with
from fatbin.builder.passes.directives import add_to_kernel
from fatbin.builder.passes.ir_module import IrModule


def run(module: IrModule, ptx: bytes) -> bytes:
    for annotation in annotated_with(module, "__maxnreg__"):
        ptx = add_to_kernel(module, ptx, annotation, f".maxnreg {', '.join(map(str, annotation.arguments))}")
    return ptx
