"""What clang knows of a kernel and leaves out of its PTX, read from the text of the optimised LLVM IR."""

from __future__ import annotations

import glob
import re
from functools import cached_property
from typing import NamedTuple

from fatbin.support.files import read_file

_ANNOTATION_TABLE = re.compile(r"\n@llvm\.global\.annotations = .*")
#: The symbol, then the constants that hold the label, the file's name and the arguments, with a line number between.
_ANNOTATION = re.compile(
    r"\{ ptr [^@{}]*@(?P<symbol>[\w$]+)[^,]*, ptr @(?P<label>[\w.]+), ptr @[\w.]+, i32 \d+, "
    r"ptr (?:@(?P<arguments>[\w.]+)|null) \}"
)
_PRIVATE_CONSTANT = re.compile(r"\n@([\w.]+) = private (.*)")
_STRING = re.compile(r'c"(.*?)\\00"')
_TYPE_NODE = re.compile(r'\n!(\d+) = !\{i64 0, !"_ZTS(\w+)"\}')
_UNMANGLED_FUNCTION = re.compile(r"\ndefine [^@\n]*@(?!_Z)([\w$]+)\(.*? !type !(\d+)")


class Annotation(NamedTuple):
    """An `annotate` attribute. fatbin_prelude.h turns those of nvcc's attributes that clang drops into these."""

    label: str
    symbol: str
    arguments: tuple[int, ...]


class IrModule:
    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def from_dump(cls, folder: str) -> IrModule:
        """Read what the flags of `ClangCommand.dump_ir` left in `folder`. It is empty if they were not given."""
        paths = glob.glob(f"{glob.escape(folder)}/*.ll")
        return cls("".join(read_file(path).decode("utf-8", "replace") for path in paths))

    def kernel_types(self) -> dict[str, str]:
        """The mangled C++ type of each function whose name does not tell it."""
        types = dict(_TYPE_NODE.findall(self.text))
        return {name: types[node] for name, node in _UNMANGLED_FUNCTION.findall(self.text) if node in types}

    def annotations(self, label: str) -> list[Annotation]:
        return [annotation for annotation in self._annotations if annotation.label == label]

    @cached_property
    def _annotations(self) -> list[Annotation]:
        table = _ANNOTATION_TABLE.search(self.text)
        if not table:
            return []
        constants = dict(_PRIVATE_CONSTANT.findall(self.text))
        found = []
        for row in _ANNOTATION.finditer(table[0]):
            label = _STRING.search(constants.get(row["label"], ""))
            _, _, values = constants.get(row["arguments"], "").partition("} ")  # Their type comes first.
            arguments = tuple(map(int, re.findall(r"i\d+ (\d+)", values)))
            found.append(Annotation(label[1] if label else "", row["symbol"], arguments))
        return list(dict.fromkeys(found))
