"""Reading what is on the device, and what a module's variables are. Recording and replaying both need these."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from dispatch.driver.session import Session
from dispatch.loaded_module import LoadedModule
from dispatch.replay.element_types import flat_memory
from fatbin.errors import FormatError
from fatbin.formats.recording import Memory

_SCALAR_VARIABLE = rb"\.(?:global|const)\s+(?:\.align\s+\d+\s+)?\.(?P<family>[fsub])(?P<bits>16|32|64)\s+%s\b"


def read_device(driver: Session, memory: Memory, address: int) -> Iterator[bytes]:
    """The chunks of `memory`, which now lies at `address`."""
    for offset, size in memory.spans():
        chunk = ctypes.create_string_buffer(size)
        driver.call("cuMemcpyDtoH", ctypes.addressof(chunk), address + offset, size)
        yield chunk.raw


def variables(module: LoadedModule) -> list[Memory]:
    """Those that the driver will give the address of."""
    found = []
    ptx = cache(partial(_first_ptx, module))
    for name in module.initial_values:
        status, address, size = module.context.driver.function("cuModuleGetGlobal")(module.handle, name.encode())
        if not status and size:
            dtype = module.variable_types[name] if name in module.variable_types else _declared_type(ptx(), name)
            found.append(flat_memory(name, "variable", int(address), size, dtype))
    return found


def padded_slice(data: bytes, offset: int, size: int) -> bytes:
    """Part of an initial value, which is zeros past its end."""
    return data[offset : offset + size].ljust(size, b"\0")


def _first_ptx(module: LoadedModule) -> bytes:
    try:
        return next((image.read() for image in module.bundle.images if image.kind == "ptx"), b"")
    except FormatError:
        return b""


def _declared_type(ptx: bytes, name: str) -> np.dtype[Any]:
    """PTX gives the type of a scalar. Every array is bytes there."""
    match = re.search(_SCALAR_VARIABLE % re.escape(name.encode()), ptx)
    if not match:
        return np.dtype("u1")
    kind = "f" if match["family"] == b"f" else "i"
    return np.dtype(f"{kind}{int(match['bits']) // 8}")
