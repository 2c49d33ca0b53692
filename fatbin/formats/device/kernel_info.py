"""Kernels and their parameters, whichever kind of image they were read from."""

from __future__ import annotations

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
        return self.declared or (f"{self.size} bytes" if self.type in ("unknown", "bytes") else self.type)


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
