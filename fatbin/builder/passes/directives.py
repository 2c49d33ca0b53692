"""What the passes on PTX share.

fatbin_prelude.h turns each attribute of nvcc's that clang drops into an `annotate` attribute, which reaches the IR.
A pass reads those annotations, and writes the directive that nvcc would have.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from fatbin.builder.passes.ir_module import NAME, IrModule
from fatbin.formats.device.demangle import plain_name

_TABLE = re.compile(r"^@llvm\.global\.annotations = .*", re.MULTILINE)
#: The symbol, then the constants that hold the label, the file's name and the arguments, with a line number between.
_ROW = re.compile(
    rf"\{{ ptr [^@{{}}]*@(?P<symbol>{NAME})[^,]*, ptr [^@,]*@(?P<label>[\w.]+)[^,]*, ptr [^,]*, i32 \d+, "
    r"ptr (?:[^@,]*@(?P<arguments>[\w.]+))?"
)
_PRIVATE_CONSTANT = re.compile(r"^@([\w.]+) = private (.*)", re.MULTILINE)


class Annotation(NamedTuple):
    #: Such as `__managed__`.
    attribute: str
    symbol: str
    arguments: tuple[int, ...]


def annotations_for(module: IrModule, attribute: str) -> list[Annotation]:
    label = f'c"fatbin.{attribute}\\00"'
    table = _TABLE.search(module.globals)
    if not table or label not in module.globals:
        return []
    constants = dict(_PRIVATE_CONSTANT.findall(module.globals))
    found = []
    for row in _ROW.finditer(table[0]):
        if label in constants.get(row["label"], ""):
            _, _, values = constants.get(row["arguments"], "").partition("} ")  # Their type comes first.
            arguments = tuple(map(int, re.findall(r"i\d+ (\d+)", values)))
            found.append(Annotation(attribute, row["symbol"].strip('"'), arguments))
    if not found:
        module.fail(f"cannot tell what {attribute} applies to: it may stand only on a kernel or a global variable")
    return list(dict.fromkeys(found))


def edit_ptx(module: IrModule, ptx: bytes, annotation: Annotation, pattern: bytes, replacement: bytes) -> bytes:
    """Replace `pattern`, in which `%s` stands for the annotated symbol. It is an error if there is none to replace."""
    edited, count = re.subn(pattern % re.escape(annotation.symbol.encode()), replacement, ptx)
    if not count:
        module.fail(f"{annotation.attribute} cannot be applied to {plain_name(annotation.symbol)}; remove it")
    return edited


def add_to_kernel(module: IrModule, ptx: bytes, annotation: Annotation, directive: str) -> bytes:
    """Put `directive` between a kernel's signature and its body."""
    return edit_ptx(module, ptx, annotation, rb"(\.entry %s\s*\([^()]*\)[^;{]*)\{", rb"\1%s\n{" % directive.encode())
