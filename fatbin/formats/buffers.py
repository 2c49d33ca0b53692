"""Checked access to bytes that came from a file, and the limits on what a file may ask of us."""

from __future__ import annotations

import mmap
import os
import struct
from typing import Any

from fatbin.errors import FormatError

#: The largest image, or group of images, that we unpack. The largest that NVIDIA ships are near a tenth of this.
MAX_UNPACKED = 1 << 30
#: What all the images of one file may unpack to. Without this limit, a few megabytes could cost hours.
MAX_UNPACKED_IN_ALL = 64 << 30
#: The most images in one container, or in one LLVM offload file.
MAX_ENTRIES = 65536

#: Enough of a file to tell its kind, though PTX may start with a long licence.
HEAD_SIZE = 1 << 16
#: It is defined here so that telling a file's kind need not import `recording.py`.
RECORDING_MAGIC = b"FATBINRC"

_LONGEST_MAGIC = 64
#: A search goes this far before it pays for a call through ctypes.
_NEAR = 1 << 16

Buffer = bytes | memoryview


class Window:
    """A file's content, or a part of it, that can be searched without a copy. A memoryview alone cannot."""

    def __init__(self, whole: bytes | mmap.mmap, start: int = 0, size: int | None = None) -> None:
        self._whole = whole
        self._start = start
        self.view = memoryview(whole)[start:][:size]

    def part(self, start: int, size: int) -> Window:
        return Window(self._whole, self._start + start, size)

    def find(self, pattern: bytes, start: int = 0, end: int | None = None) -> int:
        if end is None:
            end = len(self.view)
        near_end = min(end, start + _NEAR)
        found = self._whole.find(pattern, self._start + start, self._start + near_end)
        if found >= 0 or near_end == end:
            return found - self._start if found >= 0 else -1
        from fatbin.support import memmem

        rest = near_end - len(pattern)
        found = memmem.find(self.view[rest:end], pattern)
        return rest + found if found >= 0 else -1


class BufferFile:
    """A read-only file over a buffer, without the copy that BytesIO makes."""

    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        self._position = 0

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: len(self._data)}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        rest = self._data[self._position :]
        block = bytes(rest if size < 0 else rest[:size])
        self._position += len(block)
        return block


def starts_with(data: Buffer, *magics: bytes) -> bool:
    return bytes(data[:_LONGEST_MAGIC]).startswith(magics)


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
    end = table.find(0, offset)
    if end < 0:
        raise FormatError("a name lies outside its string table")
    return table[offset:end].decode("utf-8", "replace")


def divide_up(size: int, unit: int) -> int:
    """How many `unit`s it takes to hold `size`."""
    return (size + unit - 1) // unit


def align(size: int, alignment: int = 8) -> int:
    """Round up to a multiple of `alignment`."""
    return (size + alignment - 1) // alignment * alignment


def align_down(size: int, alignment: int) -> int:
    return size // alignment * alignment


def pad(data: bytes, alignment: int = 8) -> bytes:
    return data.ljust(align(len(data), alignment), b"\0")
