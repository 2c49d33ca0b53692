"""The memory behind an array. Users see it through `DeviceArray`."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dispatch.context import Context

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True, eq=False)
class DeviceMemory:
    """Whoever makes one attaches a finaliser that frees the memory, or names an `owner` that has one."""

    context: Context
    pointer: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object = None


def byte_size(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return math.prod(shape) * dtype.itemsize


def allocate_from_driver(context: Context, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceMemory:
    """`context` is current."""
    pointer = context.driver.get("cuMemAlloc", byte_size(shape, dtype))
    memory = DeviceMemory(context, pointer, shape, dtype)
    weakref.finalize(memory, context.release, "cuMemFree", pointer).atexit = False
    return memory
