"""Writing into PTX the directive that an annotation stands for."""

from __future__ import annotations

import re

from fatbin.builder.passes.annotations import Annotation
from fatbin.builder.passes.ir_module import IrModule
from fatbin.formats.device.demangle import plain_name


def edit_ptx(module: IrModule, ptx: bytes, annotation: Annotation, pattern: bytes, replacement: bytes) -> bytes:
    """Replace `pattern`, in which `%s` stands for the annotated symbol. It is an error if there is none to replace."""
    edited, count = re.subn(pattern % re.escape(annotation.symbol.encode()), replacement, ptx)
    if not count:
        module.fail(f"{annotation.attribute} cannot be applied to {plain_name(annotation.symbol)}; remove it")
    return edited


def add_to_kernel(module: IrModule, ptx: bytes, annotation: Annotation, directive: str) -> bytes:
    """Put `directive` between a kernel's signature and its body."""
    return edit_ptx(module, ptx, annotation, rb"(\.entry %s\s*\([^()]*\)[^;{]*)\{", rb"\1%s\n{" % directive.encode())
