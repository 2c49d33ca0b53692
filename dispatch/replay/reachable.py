"""The memory that a launch can reach, and the type of what is in it."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dispatch.arguments import pointee
from dispatch.arrays import DeviceArray
from dispatch.foreign import View
from dispatch.replay.arena import arena
from fatbin.errors import FormatError
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.recording import CHUNK, TYPE_SIZES, Field, Memory, as_bytes

if TYPE_CHECKING:
    from dispatch.kernel import Kernel
    from dispatch.module import Module


def survey(kernel: Kernel, arguments: bytes, views: Sequence[View | None]) -> tuple[list[Memory], list[str]]:
    """The buffers and variables, which do not overlap; and what whoever replays them should know."""
    module, notes = kernel.module, []
    found = [
        _typed(Memory(f"buffer at {a.pointer:#x}", "fixed", a.pointer, a.shape, a.dtype.itemsize, ()), a.dtype)
        for a in arena.arrays_on(module.device.ordinal)
    ]
    found += variables(module)
    for number, (param, view) in enumerate(zip(kernel.params, views, strict=True), 1):
        name = f"argument {number}"
        for address in [view.pointer] * bool(view.nbytes) if view else _words(arguments, param.offset, param.size):
            if home := _holding(found, address, view.nbytes if view else 1):
                if home.name.startswith("buffer") and (view or param.type == "ptr"):
                    home.name = name
            elif lent := _lent(name, view) if view else _allocation(name, module, address, pointee(param)):
                found = _merged(found, lent)
            elif param.type == "ptr":
                notes.append(f"{name} points at memory that the driver does not know, which was not recorded")
    if moved := [item.name for item in found if item.kind == "moved"]:
        notes.append(
            f"{', '.join(moved)}: not allocated by dispatch while recording, so a replay moves this memory, and "
            "pointers inside it are not followed"
        )
    return sorted(found, key=lambda item: (not item.name.startswith("argument"), len(item.name), item.name)), notes


def variables(module: Module) -> list[Memory]:
    """Those that the driver will give the address of."""
    found, text = [], cache(partial(_first_ptx, module))
    for name in Cubin(module._cubin).variables():
        status, address, size = module._context.driver.function("cuModuleGetGlobal")(module.handle, name.encode())
        if not status and size:
            whole, element = (
                as_bytes(name, "variable", int(address), size),
                module._variable_types.get(name) or _declared(text(), name),
            )
            found.append(
                _typed(replace(whole, shape=(size // element.itemsize,), itemsize=element.itemsize), element)
                if size % element.itemsize == 0
                else whole
            )
    return found


def initial_value(module: Module, name: str) -> bytes:
    """As the cubin has it, before the loader fills in addresses. It is empty for one that starts as zeros."""
    cubin = Cubin(module._cubin)
    symbol = cubin.named_symbols[name]
    return bytes(cubin.content(cubin.section(symbol.section))[symbol.value :][: symbol.size])


def _first_ptx(module: Module) -> bytes:
    with suppress(FormatError):
        return next((image.read() for image in module.bundle.images if image.kind == "ptx"), b"")
    return b""


def _declared(ptx: bytes, name: str) -> np.dtype[Any]:
    """PTX gives the type of a scalar. Every array is bytes there."""
    pattern = rb"\.(?:global|const)\s+(?:\.align\s+\d+\s+)?\.([fsub])(16|32|64)\s+" + re.escape(name.encode()) + rb"\b"
    if match := re.search(pattern, ptx):
        return np.dtype(f"{'f' if match[1] == b'f' else 'i'}{int(match[2]) // 8}")
    return np.dtype("u1")


def _words(arguments: bytes, offset: int, size: int) -> list[int]:
    """Whatever could be an address, in a parameter that may be a struct."""
    return [
        word
        for start in range(offset + -offset % 8, offset + size - 7, 8)
        if (word := struct.unpack_from("<Q", arguments, start)[0])
    ]


def _holding(found: Sequence[Memory], address: int, size: int) -> Memory | None:
    return next(
        (item for item in found if item.address <= address and address + size <= item.address + item.size), None
    )


def _lent(name: str, view: View) -> Memory:
    memory = Memory(name, "moved", view.pointer, view.shape, view.nbytes // int(np.prod(view.shape)), ())
    if view.typestr == "bfloat16":
        return replace(memory, fields=(Field("", 0, "bf2"),))
    return _typed(memory, view.owner.dtype if isinstance(view.owner, DeviceArray) else np.dtype(view.typestr))


def _allocation(name: str, module: Module, address: int, element: str | None) -> Memory | None:
    """For a bare address, all of the allocation that it lies in."""
    status, start, size = module._context.driver.function("cuMemGetAddressRange")(address)
    if status:
        return None
    dtype = np.dtype(element if element and size % TYPE_SIZES[element] == 0 else "u1")
    return _typed(Memory(name, "moved", int(start), (size // dtype.itemsize,), dtype.itemsize, ()), dtype)


def _merged(found: list[Memory], new: Memory) -> list[Memory]:
    """Views that overlap become one buffer. Where `new` overlaps memory that we know better, that stands."""
    touched = [
        item for item in found if item.address < new.address + new.size and new.address < item.address + item.size
    ]
    if not touched:
        return [*found, new]
    if any(item.kind != "moved" for item in touched):
        return found
    start, end = (
        min(item.address for item in (new, *touched)),
        max(item.address + item.size for item in (new, *touched)),
    )
    alike = all(item.fields == new.fields and (item.address - start) % new.itemsize == 0 for item in (new, *touched))
    whole = (
        replace(touched[0], address=start, shape=((end - start) // new.itemsize,))
        if alike
        else as_bytes(touched[0].name, "moved", start, end - start)
    )
    return [*(item for item in found if item not in touched), whole]


def _typed(memory: Memory, dtype: np.dtype[Any]) -> Memory:
    fields = tuple(_fields(dtype, "", 0, 1))
    if not 0 < sum(TYPE_SIZES[field.type] * field.length for field in fields) <= memory.itemsize <= CHUNK:
        return as_bytes(memory.name, memory.kind, memory.address, memory.size)  # A union, or something as odd.
    return replace(memory, fields=fields)


def _fields(dtype: np.dtype[Any], name: str, offset: int, length: int) -> Iterator[Field]:
    if dtype.subdtype:
        yield from _fields(dtype.base, name, offset, length * dtype.itemsize // max(dtype.base.itemsize, 1))
    elif dtype.fields and dtype.names:
        for index in range(length):
            for member in dtype.names:
                inner, start = dtype.fields[member][:2]
                label = f"{name}{f'[{index}]' * (length > 1)}.{member}"
                yield from _fields(inner, label, offset + index * dtype.itemsize + start, 1)
    elif (code := "bf2" if dtype.name == "bfloat16" else dtype.str[1:]) in TYPE_SIZES and length:
        yield Field(name, offset, code, length)
    elif length * dtype.itemsize:
        yield Field(name, offset, "u1", length * dtype.itemsize)
