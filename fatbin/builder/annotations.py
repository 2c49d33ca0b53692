"""What clang knows of a kernel and leaves out of its PTX. It is read from the module that `Command.dump_ir` leaves."""

from __future__ import annotations

import glob
import re

from fatbin.support.files import read_file

_ANNOTATION = re.compile(
    r"\{ ptr [^@{}]*@([\w$]+)[^,]*, ptr @([\w.]+), ptr @[\w.]+, i32 \d+, ptr (?:@([\w.]+)|null) \}"
)


def read_dump(folder: str) -> str:
    return "".join(read_file(path).decode("utf-8", "replace") for path in glob.glob(f"{glob.escape(folder)}/*.ll"))


def kernel_types(module: str) -> dict[str, str]:
    """The mangled C++ type of each function whose name does not tell it."""
    types = dict(re.findall(r'\n!(\d+) = !\{i64 0, !"_ZTS(\w+)"\}', module))
    functions = re.findall(r"\ndefine [^@\n]*@(?!_Z)([\w$]+)\(.*? !type !(\d+)", module)
    return {name: types[node] for name, node in functions if node in types}


def add_directives(ptx: bytes, module: str) -> bytes:
    """Turn the annotations of fatbin_prelude.h into the directives that nvcc writes for those attributes."""
    table = re.search(r"\n@llvm\.global\.annotations = .*", module)
    if not table:
        return ptx
    constants = dict(re.findall(r"\n@([\w.]+) = private (.*)", module))
    for symbol, label, arguments in dict.fromkeys(_ANNOTATION.findall(table[0])):
        values = constants.get(arguments, "").partition("} ")[2]
        numbers = ", ".join(re.findall(r"i\d+ (\d+)", values))
        name = re.escape(symbol.encode())
        if "fatbin.managed" in constants.get(label, ""):
            ptx = re.sub(rb"\.global( \.align \d+ \.\w+ %s\b)" % name, rb".global .attribute(.managed)\1", ptx)
        elif "fatbin.maxnreg" in constants.get(label, ""):
            ptx = _after_signature(ptx, name, f".maxnreg {numbers}")
        elif "fatbin.cluster" in constants.get(label, ""):
            ptx = _after_signature(ptx, name, ".explicitcluster" + f"\n.reqnctapercluster {numbers}" * bool(numbers))
    return ptx


def _after_signature(ptx: bytes, name: bytes, directive: str) -> bytes:
    return re.sub(rb"(\.entry %s\s*\([^()]*\)[^;{]*)\{" % name, rb"\1%s\n{" % directive.encode(), ptx)
