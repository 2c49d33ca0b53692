"""What ELF and PE files have in common: sections, and the wrappers through which a program registers its containers."""

from __future__ import annotations

import struct
from typing import NamedTuple

from fatbin.formats.buffers import Buffer, cut, unpack

FATBINS = ".nv_fatbin"
PRELINK_FATBINS = "__nv_relfatbin"
#: Where `retarget` leaves the containers that cannot move with the rest of FATBINS.
FIXED_FATBINS = ".nv_fatbin.fixed"
CONTAINER_SECTIONS = (FATBINS, PRELINK_FATBINS, FIXED_FATBINS)
WRAPPERS = ".nvFatBinSegment"

_POINTER = struct.Struct("<Q")
#: A wrapper has a magic number, a version, a pointer to its container, and one to a list of pre-link containers.
_WRAPPER = struct.Struct("<4sI16x")
_WRAPPER_MAGIC = (0x466243B1).to_bytes(4, "little")
_CONTAINER_FIELD = 8
_PRELINKED_FIELD = 16
_DEVICE_LINKED_VERSION = 2


class Region(NamedTuple):
    """A section that has bytes in the file. `address` is None if it is not loaded, or not placed yet."""

    name: str
    offset: int
    size: int
    address: int | None
    #: Whether it may hold the program's own data, as against code, symbols or debugging information.
    is_data: bool = True

    @property
    def end(self) -> int:
        return self.offset + self.size

    def holds(self, offset: int) -> bool:
        return self.offset <= offset < self.end


class Wrapper(NamedTuple):
    """What a program registers with the CUDA runtime. Its fields are offsets in the file."""

    #: Where its pointer to the container lies.
    pointer: int
    container: int | None
    #: For device-linked code, the containers that it was linked from: empty if they cannot be traced. Else None.
    prelinked: tuple[int, ...] | None


class HostFile:
    """As it stands, it takes a pointer for what the file stores there. That is right for PE; ELF adds relocations."""

    def __init__(self, data: Buffer, regions: list[Region]) -> None:
        self.data = data
        self.regions = regions
        self._last_region: Region | None = None
        for region in regions:
            cut(data, region.offset, region.size, f"section {region.name}")

    @property
    def processor(self) -> str:
        """As `uname -m` names it, after "Windows " for a PE file. It is empty if it is not known."""
        return ""

    @property
    def is_object(self) -> bool:
        """Whether it has yet to be linked."""
        return False

    def needed_libraries(self, containing: str) -> list[str]:
        """The shared libraries that it cannot load without, of those whose names contain this."""
        return []

    def region_at(self, offset: int) -> Region | None:
        """A search asks this of thousands of containers in one section, so the last answer is tried first."""
        if not (self._last_region and self._last_region.holds(offset)):
            self._last_region = next((region for region in self.regions if region.holds(offset)), None)
        return self._last_region

    def offset_of(self, address: int) -> int | None:
        for region in self.regions:
            if region.address is not None and region.address <= address < region.address + region.size:
                return region.offset + address - region.address
        return None

    def follow(self, offset: int) -> int | None:
        """The offset that the pointer at `offset` leads to, once the file is loaded."""
        (address,) = unpack(_POINTER, self.data, offset, "a pointer")
        return self.offset_of(address) if address else None

    def wrappers(self, *, device_linked_only: bool = False) -> list[Wrapper]:
        found = []
        for region in self.regions:
            if region.name != WRAPPERS:
                continue
            for offset in range(region.offset, region.end - _WRAPPER.size + 1, _POINTER.size):
                magic, version = _WRAPPER.unpack_from(self.data, offset)
                device_linked = version == _DEVICE_LINKED_VERSION
                if magic != _WRAPPER_MAGIC or (device_linked_only and not device_linked):
                    continue
                pointer = offset + _CONTAINER_FIELD
                prelinked = self._prelinked(offset + _PRELINKED_FIELD) if device_linked else None
                found.append(Wrapper(pointer, self.follow(pointer), prelinked))
        return found

    def _prelinked(self, pointer: int) -> tuple[int, ...]:
        """Read a list that ends with a null pointer. Each item points at a container, or at its wrapper."""
        position = self.follow(pointer)
        if position is None:
            return ()
        containers = []
        while (item := self.follow(position)) is not None:
            is_wrapper = self.data[item : item + len(_WRAPPER_MAGIC)] == _WRAPPER_MAGIC
            container = self.follow(item + _CONTAINER_FIELD) if is_wrapper else item
            if container is None:
                return ()
            containers.append(container)
            position += _POINTER.size
        return tuple(containers)
