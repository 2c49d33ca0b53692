"""From NumPy's types to the fields by which a recording compares a buffer's elements."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from fatbin.formats.recording import CHUNK, TYPE_SIZES, Field, Memory, MemoryKind, as_bytes, fields_size


def numpy_type(element: str, itemsize: int) -> np.dtype[Any]:
    """The type with that name; or `itemsize` bytes, if NumPy has no such number."""
    is_number = element in np.sctypeDict and np.dtype(element).kind in "biufc"
    if is_number:
        return np.dtype(element)
    return np.dtype("u1" if itemsize == 1 else f"V{itemsize}")


def typed_memory(name: str, kind: MemoryKind, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Memory:
    """A union, or a type as odd, is recorded as bytes."""
    memory = Memory(name, kind, address, shape, dtype.itemsize, tuple(_fields(dtype, "", 0, 1)))
    if 0 < fields_size(memory.fields) <= memory.itemsize <= CHUNK:
        return memory
    return as_bytes(name, kind, address, memory.size)


def flat_memory(name: str, kind: MemoryKind, address: int, size: int, dtype: np.dtype[Any]) -> Memory:
    """`size` bytes as an array of `dtype`; or as bytes, if they are no whole number of those."""
    count, rest = divmod(size, dtype.itemsize)
    return as_bytes(name, kind, address, size) if rest else typed_memory(name, kind, address, (count,), dtype)


def _fields(dtype: np.dtype[Any], name: str, offset: int, length: int) -> Iterator[Field]:
    """The fields of `length` values of `dtype` that lie at `offset` in an element."""
    if not length * dtype.itemsize:
        return
    if dtype.subdtype:
        yield from _fields(dtype.base, name, offset, length * dtype.itemsize // dtype.base.itemsize)
    elif dtype.fields and dtype.names:
        for index in range(length):
            struct_name = f"{name}[{index}]" if length > 1 else name
            struct_offset = offset + index * dtype.itemsize
            for member in dtype.names:
                member_type, member_offset = dtype.fields[member][:2]
                yield from _fields(member_type, f"{struct_name}.{member}", struct_offset + member_offset, 1)
    else:
        code = "bf2" if dtype.name == "bfloat16" else dtype.str[1:]
        if code in TYPE_SIZES:
            yield Field(name, offset, code, length)
        else:
            yield Field(name, offset, "u1", length * dtype.itemsize)
