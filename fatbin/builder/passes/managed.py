"""clang ignores `__managed__` in CUDA. nvcc marks such a variable, so that the driver puts it in managed memory."""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import IrModule


def run(module: IrModule, ptx: bytes) -> bytes:
    for annotation in module.annotations("fatbin.managed"):
        definition = rb"\.global( \.align \d+ \.\w+ %s\b)" % re.escape(annotation.symbol.encode())
        ptx = re.sub(definition, rb".global .attribute(.managed)\1", ptx)
    return ptx
