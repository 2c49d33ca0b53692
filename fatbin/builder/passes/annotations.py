"""fatbin_prelude.h turns each attribute of nvcc's that clang drops into an `annotate` attribute. This reads them."""

from __future__ import annotations

import re
from typing import NamedTuple

from fatbin.builder.passes.ir_module import NAME, IrModule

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


def annotated_with(module: IrModule, attribute: str) -> list[Annotation]:
    """The functions and global variables that have `attribute`."""
    label = f'c"fatbin.{attribute}\\00"'
    if label not in module.globals:
        return []
    constants = dict(_PRIVATE_CONSTANT.findall(module.globals))
    found = []
    for row in _ROW.finditer("".join(_TABLE.findall(module.globals))):
        if label in constants.get(row["label"], ""):
            _, _, values = constants.get(row["arguments"], "").partition("} ")  # Their type comes first.
            arguments = tuple(map(int, re.findall(r"i\d+ (\d+)", values)))
            found.append(Annotation(attribute, row["symbol"].strip('"'), arguments))
    if not found:
        module.fail(f"cannot tell what {attribute} applies to; it belongs on a kernel or a global variable")
    return list(dict.fromkeys(found))
