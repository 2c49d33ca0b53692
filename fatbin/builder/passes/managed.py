"""clang ignores `__managed__` in CUDA. nvcc marks such a variable, so that the driver puts it in managed memory."""

from __future__ import annotations

from fatbin.builder.passes.annotations import annotated_with
from fatbin.builder.passes.directives import edit_ptx
from fatbin.builder.passes.ir_module import IrModule


def run(module: IrModule, ptx: bytes) -> bytes:
    for annotation in annotated_with(module, "__managed__"):
        definition = rb"\.global( \.align \d+ \.\w+ %s\b)"
        ptx = edit_ptx(module, ptx, annotation, definition, rb".global .attribute(.managed)\1")
    return ptx
