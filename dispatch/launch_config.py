"""The shape and kind of a launch, and handing one to the driver."""

from __future__ import annotations

import ctypes
import operator
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

from dispatch.errors import ArgumentError

if TYPE_CHECKING:
    from dispatch.driver.session import Session

#: No dimension of a grid or a block can be this large.
TOO_MANY = 1 << 31

#: CUlaunchConfig: the grid, the block, shared memory, the stream, and the address and number of the attributes.
_CONFIG = struct.Struct("<3I3II4xQQI4x")
#: CUlaunchAttribute: its id, and a union of which we use up to three integers.
_ATTRIBUTE = struct.Struct("<I4x3I52x")
_COOPERATIVE = 2
_CLUSTER_DIMENSIONS = 4


class LaunchConfig(NamedTuple):
    grid: tuple[int, ...]
    block: tuple[int, ...]
    #: Bytes of dynamic shared memory.
    shared: int
    #: The blocks of a cluster.
    cluster: tuple[int, ...] | None = None
    #: None if the caller did not say. That launches as False does, but is checked against what the kernel needs.
    cooperative: bool | None = None

    def __str__(self) -> str:
        text = f"grid {self.grid}, block {self.block}, shared {self.shared}"
        if self.cluster:
            text += f", cluster {self.cluster}"
        if self.cooperative:
            text += ", cooperative"
        return text


def dimensions(name: str, shape: Any) -> tuple[int, ...]:
    """The x, y and z of a grid, a block or a cluster."""
    if type(shape) is int and 0 < shape < TOO_MANY:
        return shape, 1, 1
    try:
        sizes = tuple(map(operator.index, shape)) if hasattr(shape, "__len__") else (operator.index(shape),)
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1 or max(sizes) >= TOO_MANY:
        raise ArgumentError(f"{name}={shape!r}: give one to three positive integers")
    return (*sizes, 1, 1)[:3]


def start_launch(driver: Session, function: object, config: LaunchConfig, stream: int, arguments: int) -> int:
    """Launch through the oldest call that can, and return its status. `arguments` is as cuLaunchKernel takes it."""
    shape = (*config.grid, *config.block, config.shared)
    if config.cluster:
        attributes = [_ATTRIBUTE.pack(_CLUSTER_DIMENSIONS, *config.cluster)]
        if config.cooperative:
            attributes.append(_ATTRIBUTE.pack(_COOPERATIVE, True, 0, 0))
        array = ctypes.create_string_buffer(b"".join(attributes))
        packed = ctypes.create_string_buffer(_CONFIG.pack(*shape, stream, ctypes.addressof(array), len(attributes)))
        (status,) = driver.function("cuLaunchKernelEx")(ctypes.addressof(packed), function, arguments, 0)
    elif config.cooperative:
        (status,) = driver.function("cuLaunchCooperativeKernel")(function, *shape, stream, arguments)
    else:
        (status,) = driver.function("cuLaunchKernel")(function, *shape, stream, arguments, 0)
    return int(status)
