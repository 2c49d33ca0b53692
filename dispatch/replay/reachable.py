"""The memory that a launch can reach: the arrays made while recording, the module's variables, and its arguments."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from dispatch.arrays import DeviceArray
from dispatch.device_memory import DeviceMemory
from dispatch.foreign import ArrayView
from dispatch.hook import PendingLaunch
from dispatch.pointees import pointee
from dispatch.replay.contents import variables
from dispatch.replay.element_types import flat_memory, numpy_type, typed_memory
from fatbin.formats.buffers import align
from fatbin.formats.device.kernel_info import Param
from fatbin.formats.recording import TYPE_SIZES, Field, Memory, as_bytes

_POINTER_SIZE = 8


class Reachable:
    """`memory` has the buffers and variables, which do not overlap; `notes`, what whoever replays them should know."""

    def __init__(self, launch: PendingLaunch, arrays: list[DeviceMemory]) -> None:
        self._launch = launch
        self.notes: list[str] = []
        self.memory = [
            typed_memory(f"buffer at {array.pointer:#x}", "fixed", array.pointer, array.shape, array.dtype)
            for array in arrays
        ]
        #: The addresses of those that no argument has yet given its name to.
        self._unnamed = {array.pointer for array in arrays}
        self.memory += variables(launch.module)
        names = [f"argument {number}" for number in range(1, len(launch.params) + 1)]
        for name, param, view in zip(names, launch.params, launch.views, strict=True):
            if view is None:
                self._follow_addresses(name, param)
            elif view.nbytes:
                self._add_array(name, view)
        if moved := [memory.name for memory in self.memory if memory.kind == "moved"]:
            self.notes.append(
                f"{', '.join(moved)}: not allocated by dispatch while recording, so a replay moves this memory, and "
                "pointers inside it are not followed"
            )
        self.memory.sort(key=lambda memory: (memory.name not in names, len(memory.name), memory.name))

    def _add_array(self, name: str, view: ArrayView) -> None:
        if home := self._holding(view.pointer, view.nbytes):
            self._give_name(home, name)
        else:
            self._merge(_borrowed(name, view))

    def _follow_addresses(self, name: str, param: Param) -> None:
        for address in _possible_addresses(self._launch.arguments, param):
            if home := self._holding(address, 1):
                if param.type == "ptr":
                    self._give_name(home, name)
            elif allocation := self._allocation_at(name, address, param):
                self._merge(allocation)
            elif param.type == "ptr":
                self.notes.append(f"{name} points at memory that the driver does not know, which was not recorded")

    def _holding(self, address: int, size: int) -> Memory | None:
        return next((memory for memory in self.memory if memory.address <= address <= memory.end - size), None)

    def _give_name(self, memory: Memory, name: str) -> None:
        if memory.address in self._unnamed:
            self._unnamed.remove(memory.address)
            memory.name = name

    def _allocation_at(self, name: str, address: int, param: Param) -> Memory | None:
        """For a bare address, all of the allocation that it lies in."""
        status, start, size = self._launch.module.context.driver.function("cuMemGetAddressRange")(address)
        if status:
            return None
        return flat_memory(name, "moved", int(start), size, numpy_type(pointee(param) or "uint8", 1))

    def _merge(self, new: Memory) -> None:
        """Views that overlap become one buffer. Where `new` overlaps memory that we know better, that stands."""
        overlapped = [old for old in self.memory if old.address < new.end and new.address < old.end]
        if not overlapped:
            self.memory.append(new)
        elif all(old.kind == "moved" for old in overlapped):
            self.memory = [old for old in self.memory if old not in overlapped]
            self.memory.append(_union([*overlapped, new]))


def _union(parts: list[Memory]) -> Memory:
    """It keeps the name of the first, and its type too if all have that type and their elements line up."""
    first = parts[0]
    start = min(part.address for part in parts)
    size = max(part.end for part in parts) - start
    if all(part.fields == first.fields and (part.address - start) % first.itemsize == 0 for part in parts):
        return replace(first, address=start, shape=(size // first.itemsize,))
    return as_bytes(first.name, "moved", start, size)


def _possible_addresses(arguments: bytes, param: Param) -> Iterator[int]:
    """Each aligned word of a parameter, which may be a struct, that is not zero."""
    last = param.offset + param.size - _POINTER_SIZE
    for start in range(align(param.offset, _POINTER_SIZE), last + 1, _POINTER_SIZE):
        if word := int.from_bytes(arguments[start : start + _POINTER_SIZE], "little"):
            yield word


def _borrowed(name: str, view: ArrayView) -> Memory:
    if view.element == "bfloat16":
        return Memory(name, "moved", view.pointer, view.shape, TYPE_SIZES["bf2"], (Field("", 0, "bf2"),))
    if isinstance(view.owner, DeviceArray):
        dtype = view.owner.dtype
    else:
        dtype = numpy_type(view.element, view.nbytes // math.prod(view.shape))
    return typed_memory(name, "moved", view.pointer, view.shape, dtype)
