"""Kernels and their parameters, whichever kind of image they were read from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Param(NamedTuple):
    """One parameter.

    `type` is how the bytes are read: "s32", "u8", "f64" and the like; "b32" for an integer of unknown sign; "bool";
    "ptr"; "bytes" for a struct; "unknown" where only the size is known. `declared` is the C++ type, if known.
    """

    offset: int
    size: int
    type: str = "unknown"
    declared: str = ""

    def __str__(self) -> str:
        if self.declared:
            return self.declared
        return f"{self.size} bytes" if self.type in ("unknown", "bytes") else self.type


def sizes_of(params: Iterable[Param]) -> list[int]:
    """What every image of one kernel agrees on. The offset of a struct aligned beyond 16 bytes depends on the GPU."""
    return [param.size for param in params]


def with_types(params: tuple[Param, ...], typed: tuple[Param, ...] | None) -> tuple[Param, ...] | None:
    """Return `params` at their own offsets, with the types of `typed`; or None if those are other parameters."""
    if not typed or sizes_of(typed) != sizes_of(params):
        return None
    return tuple(known._replace(offset=param.offset) for param, known in zip(params, typed, strict=True))


def type_family(param: Param) -> str:
    """Its type without the width: "s" for "s32", and "bf" for "bf16"."""
    return param.type.rstrip("0123456789")


class KernelInfo(NamedTuple):
    """A kernel, by its symbol name. Sizes are in bytes; resources are None in PTX, where they are not settled yet."""

    name: str
    params: tuple[Param, ...] = ()
    registers: int | None = None
    shared: int | None = None
    local: int | None = None
    constant: int | None = None
    code_size: int | None = None
    #: For an OpenMP kernel: "spmd", "generic" or "generic-spmd".
    mode: str | None = None


#: The values of `ExecMode`, the third byte of an OpenMP kernel's environment.
OPENMP_MODES = {1: "generic", 2: "spmd", 3: "generic-spmd"}
