"""clang drops `__cluster_dims__`. nvcc marks the kernel as needing a cluster, and gives its shape if there is one."""

from __future__ import annotations

from fatbin.builder.passes.annotations import annotated_with
from fatbin.builder.passes.directives import add_to_kernel
from fatbin.builder.passes.ir_module import IrModule


def run(module: IrModule, ptx: bytes) -> bytes:
    for annotation in annotated_with(module, "__cluster_dims__"):
        ptx = add_to_kernel(module, ptx, annotation, ".explicitcluster")
        if annotation.arguments:
            shape = ", ".join(map(str, annotation.arguments))
            ptx = add_to_kernel(module, ptx, annotation, f".reqnctapercluster {shape}")
    return ptx
