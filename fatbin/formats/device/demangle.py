"""C++ names, through the demangler of the system's C++ library."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache

from fatbin.formats.device.kernel_info import Param

_SIGNED = {"signed char", "short", "int", "long", "long long", "__int128"}
_UNSIGNED = {f"unsigned {name}" for name in ("char", "short", "int", "long", "long long", "__int128")}


@cache
def _demangler() -> Callable[[bytes], bytes | None] | None:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return None
    function, free = library["__cxa_demangle"], library["free"]
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p]
    free.argtypes = [ctypes.c_void_p]

    def call(name: bytes) -> bytes | None:
        address = function(name, None, None, None)
        readable = ctypes.string_at(address) if address else None
        free(address)
        return readable

    return call


@lru_cache(maxsize=16384)
def demangle(name: str) -> str:
    """The readable form of a symbol; the symbol itself if it is not mangled or there is no demangler."""
    demangler = _demangler() if name.startswith("_Z") else None
    readable = demangler(name.encode()) if demangler else None
    return readable.decode("utf-8", "replace") if readable else name


def split_signature(signature: str) -> tuple[str, list[str] | None]:
    """`void f<int>(int, float*)` is `f<int>` and its two types. The types are None if there is no list."""
    if not signature.endswith(")"):
        return signature, None
    depth, end = 0, len(signature) - 1
    types: list[str] = []
    for index, character in reversed([(mark.start(), mark[0]) for mark in re.finditer(r"[][(){}<>,]", signature)]):
        depth += (character in ")>]}") - (character in "(<[{")
        if depth == 0 or (depth == 1 and character == ","):
            types.append(signature[index + 1 : end].strip())
            end = index
        if depth == 0:
            return signature[:index].removeprefix("void "), [name for name in reversed(types) if name]
    return signature, None


@lru_cache(maxsize=16384)
def declare_by_name(params: tuple[Param, ...], symbol: str) -> tuple[Param, ...]:
    return declare(params, split_signature(demangle(symbol))[1])


def declare(params: Sequence[Param], declared: Sequence[str] | None) -> tuple[Param, ...]:
    """Sharpen `params` with their C++ types, which tell a pointer from an integer and signed from unsigned."""
    if declared is None or len(declared) != len(params):
        return tuple(params)
    return tuple(
        param._replace(type=_machine_type(name, param), declared=name)
        for param, name in zip(params, declared, strict=True)
    )


def _machine_type(declared: str, param: Param) -> str:
    bits = param.size * 8
    if (declared.endswith(("*", "&", "* restrict")) or "(*)" in declared) and param.size == 8:
        return "ptr"
    if declared in _SIGNED or declared in _UNSIGNED:
        return f"{'s' if declared in _SIGNED else 'u'}{bits}"
    known = {"float": "f32", "double": "f64", "bool": "bool", "char": "b8", "__half": "f16", "__nv_bfloat16": "bf16"}
    return known.get(declared, param.type)


def plain_name(symbol: str) -> str:
    """With its namespaces and template arguments, and without its parameters."""
    return split_signature(demangle(symbol).removeprefix("void "))[0]


def matches(symbol: str, globs: Iterable[str]) -> bool:
    """Whether a glob fits the symbol, its signature, or its name with or without template arguments."""
    spellings = symbol, demangle(symbol), plain_name(symbol), plain_name(symbol).partition("<")[0]
    return any(fnmatchcase(spelling, glob) for glob in globs for spelling in spellings)
