"""C++ names, through the demangler of the system's C++ library."""

from __future__ import annotations

import ctypes
import heapq
import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from fatbin.formats.device.dependent_params import Demangler, demangle_with_dependent_params
from fatbin.formats.device.kernel_info import Param
from fatbin.support.text import first_few

_LISTED_KERNELS = 3
_LONGEST_LISTED = 60
_MOST_DEMANGLED = 30
#: SYCL names a kernel by a type, and DPC++ gives it the symbol of that type's name.
_SYCL_KERNEL = "_ZTS"
#: DPC++ adds a second kernel, for launches whose range does not start at 0.
_WITH_OFFSET = "_with_offset"
_BRACKET_OR_COMMA = re.compile(r"[][(){}<>,]")
_OTHER_TYPES = {"float": "f32", "double": "f64", "bool": "bool", "char": "b8", "__half": "f16", "__nv_bfloat16": "bf16"}
_SIGNED = {"signed char", "short", "int", "long", "long long", "__int128"}
_UNSIGNED = {f"unsigned {name}" for name in ("char", "short", "int", "long", "long long", "__int128")}


@cache
def _demangler() -> Demangler | None:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    function = library["__cxa_demangle"]
    free = library["free"]
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]
    free.argtypes = [ctypes.c_void_p]

    def call(name: str) -> str | None:
        address = function(name.encode(), None, None, None)
        readable = ctypes.string_at(address).decode("utf-8", "replace") if address else None
        free(address)
        return readable

    return call


@lru_cache(maxsize=16384)
def demangle(name: str) -> str:
    """The readable form of a symbol; the symbol itself if it is not mangled or there is no demangler."""
    demangler = _demangler() if name.startswith("_Z") else None
    if demangler is None:
        return name
    if name.startswith(_SYCL_KERNEL):
        return _sycl_name(name, demangler)
    return demangler(name) or demangle_with_dependent_params(name, demangler) or name


def _sycl_name(symbol: str, demangler: Demangler) -> str:
    mangled_type = symbol.removeprefix(_SYCL_KERNEL)
    if name := demangler(mangled_type):
        return name
    name = demangler(mangled_type.removesuffix(_WITH_OFFSET))
    return f"{name} [with offset]" if name else symbol


def split_signature(signature: str) -> tuple[str, list[str] | None]:
    """`void f<int>(int, float*)` is `f<int>` and its two types. The types are None if there is no list."""
    if not signature.endswith(")"):
        return signature, None
    # The name may have brackets of its own, so the list is read backwards from its closing one.
    types: list[str] = []
    type_end = len(signature) - 1
    depth = 0
    for mark in reversed(list(_BRACKET_OR_COMMA.finditer(signature))):
        if mark[0] in ")>]}":
            depth += 1
        elif mark[0] != ",":
            depth -= 1
        opens_list = depth == 0
        if opens_list or (depth == 1 and mark[0] == ","):
            if declared := signature[mark.end() : type_end].strip():
                types.append(declared)
            type_end = mark.start()
        if opens_list:
            return signature[: mark.start()].removeprefix("void "), types[::-1]
    return signature, None


@lru_cache(maxsize=16384)
def parameter_types(function_type: str) -> list[str] | None:
    """The C++ parameter types in the mangled type of a kernel: `FvPfiE` gives `float*` and `int`."""
    parameters = function_type.removeprefix("Fv").removesuffix("E")
    return split_signature(demangle(f"_Z1f{parameters}"))[1]


@lru_cache(maxsize=16384)
def declare_by_name(params: tuple[Param, ...], symbol: str) -> tuple[Param, ...]:
    """As `declare`, with the types that a mangled name spells out. Each target of a kernel asks the same."""
    _, declared = split_signature(demangle(symbol))
    return declare(params, declared)


def declare(params: Sequence[Param], declared: Sequence[str] | None) -> tuple[Param, ...]:
    """Sharpen `params` with their C++ types, which tell a pointer from an integer and signed from unsigned."""
    if declared is None or len(declared) != len(params):
        return tuple(params)
    return tuple(
        param._replace(type=_machine_type(name, param), declared=name)
        for param, name in zip(params, declared, strict=True)
    )


def _machine_type(declared: str, param: Param) -> str:
    is_pointer = declared.endswith(("*", "&", "* restrict")) or "(*)" in declared
    if is_pointer and param.size == 8:
        return "ptr"
    if declared in _SIGNED:
        return f"s{param.size * 8}"
    if declared in _UNSIGNED:
        return f"u{param.size * 8}"
    return _OTHER_TYPES.get(declared, param.type)


def plain_name(symbol: str) -> str:
    """With its namespaces and template arguments, and without its parameters."""
    return split_signature(demangle(symbol).removeprefix("void "))[0]


def listed_kernels(symbols: Collection[str]) -> str:
    """The first few names that differ once they are cut short, and how many more kernels there are."""
    names = dict.fromkeys(_short_name(symbol) for symbol in heapq.nsmallest(_MOST_DEMANGLED, symbols))
    return first_few(sorted(list(names)[:_LISTED_KERNELS]), len(symbols))


def _short_name(symbol: str) -> str:
    name = plain_name(symbol)
    if len(name) > _LONGEST_LISTED and "<" in name:
        name = name.partition("<")[0] + "<...>"
    return name if len(name) <= _LONGEST_LISTED else "..." + name[-_LONGEST_LISTED:]


def signature_of(symbol: str, params: Sequence[Param]) -> str:
    """The readable name, with its parameters. Those of an `extern "C"` kernel have to come from `params`."""
    readable = demangle(symbol)
    return readable if readable.endswith(")") else f"{readable}({', '.join(map(str, params))})"


def matches(symbol: str, globs: Iterable[str]) -> bool:
    """Whether a glob fits the symbol, its signature, or its name with or without template arguments."""
    spellings = symbol, demangle(symbol), plain_name(symbol), plain_name(symbol).partition("<")[0]
    return any(fnmatchcase(spelling, glob) for glob in globs for spelling in spellings)
