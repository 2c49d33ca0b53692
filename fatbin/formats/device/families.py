"""A kernel's family: its name without template arguments or parameters, which stays the same from build to build."""

from __future__ import annotations

import re
from functools import lru_cache

#: Under -rdc, nvcc puts the file's name and a hash in front of a static kernel's symbol. SYCL's start with _ZTS.
_MANGLED_START = re.compile(r"(?:__nv_static_[0-9]+_.*?_)?_Z(?:TS)?(?P<nested>N)?")
_LENGTH = re.compile(r"L?([1-9][0-9]{0,3})")
#: Anonymous namespaces, and those in whose names CUB, Thrust and libcu++ spell their version and the build's targets.
_GENERATED_NAMESPACE = re.compile(r"_GLOBAL__N_|_INTERNAL_|(?:_V|CUB|THRUST)_[0-9]{6}|__[0-9]+$")
#: An OpenMP kernel's name has the device and inode of its source, the function around it, and its line.
_OPENMP = re.compile(r"__omp_offloading_[0-9a-f]+_[0-9a-f]+_(?P<function>.+)_l[0-9]+(?:_[0-9]+)?")


@lru_cache(maxsize=1 << 15)
def family_of(symbol: str) -> str:
    """`_ZN2at6native4fillIfEEvPT_` is of the family `at::native::fill`. A name that is not mangled is its own.

    A kernel is never a member of a class, so its name is namespaces and one last part, each after its length.
    Only those are read: demangling the arguments of every kernel of PyTorch would take longer than all the rest.
    """
    if openmp := _OPENMP.fullmatch(symbol):
        symbol = openmp["function"]
    start = _MANGLED_START.match(symbol)
    if not start:
        return symbol
    parts = []
    position = start.end()
    while length := _LENGTH.match(symbol, position):
        position = length.end() + int(length[1])
        parts.append(symbol[length.end() : position])
        if not start["nested"]:
            break
    return "::".join(part for part in parts if not _GENERATED_NAMESPACE.match(part)) or symbol
