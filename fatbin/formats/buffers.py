"""Checked access to bytes that came from a file, and the limits on what a file may ask of us."""

from __future__ import annotations

import mmap
import struct
from typing import Any

from fatbin.errors import FormatError

#: The largest image, or group of images, that we unpack. The largest that NVIDIA ships are near a tenth of this.
MAX_UNPACKED = 1 << 30
#: What all the images of one file may unpack to. Without it, a few megabytes could cost hours.
MAX_UNPACKED_IN_ALL = 64 << 30
#: The most images in one container, or in one LLVM offload file.
MAX_ENTRIES = 65536

#: Here, so that telling a file's kind need not import what reads a recording.
RECORDING_MAGIC = b"FATBINRC"

Buffer = bytes | memoryview


class Window:
    """A file's content, or a part of it, that can be searched without a copy. A memoryview alone cannot."""

    def __init__(self, whole: bytes | mmap.mmap, start: int = 0, size: int | None = None) -> None:
        self._whole, self._start = whole, start
        self.view = memoryview(whole)[start:][:size]

    def part(self, start: int, size: int) -> Window:
        return Window(self._whole, self._start + start, size)

    def find(self, pattern: bytes, start: int = 0, end: int | None = None) -> int:
        found = self._whole.find(pattern, self._start + start, self._start + (len(self.view) if end is None else end))
        return found - self._start if found >= 0 else -1


def unpack(layout: struct.Struct, data: Buffer, offset: int, what: str) -> tuple[Any, ...]:
    if offset < 0 or offset + layout.size > len(data):
        raise FormatError(f"{what} is cut short")
    return layout.unpack_from(data, offset)


def cut(data: Buffer, offset: int, size: int, what: str) -> memoryview:
    if offset + size > len(data):
        raise FormatError(f"{what} is cut short: it needs {offset + size:,} bytes, and there are {len(data):,}")
    return memoryview(data)[offset : offset + size]


def text(data: Buffer) -> str:
    return str(data, "utf-8", "replace")


def c_string(table: bytes, offset: int) -> str:
    end = table.find(b"\0", offset) if offset < len(table) else -1
    if end < 0:
        raise FormatError("a name lies outside its string table")
    return table[offset:end].decode("utf-8", "replace")


def align(size: int, alignment: int = 8) -> int:
    return -(-size // alignment) * alignment


def pad(data: bytes, alignment: int = 8) -> bytes:
    return data.ljust(align(len(data), alignment), b"\0")
