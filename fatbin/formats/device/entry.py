"""The layout of NVIDIA's container and of its entries, shared by the reader and the writer."""

from __future__ import annotations

import struct
from typing import NamedTuple

from fatbin.formats.buffers import Buffer, align, cut, unpack

#: The magic number, version 1 and a header of 16 bytes. The length of the entries follows.
MAGIC = bytes.fromhex("50ed55ba01001000")
CONTAINER = struct.Struct("<8sQ")
ENTRY = struct.Struct("<HHIQIIHHIIIQQQ")
#: The offset and size of an entry's options; or the count and size of a group's table.
PAIR = struct.Struct("<II")
#: The second field of every entry.
MARK = 0x0101

KIND_PTX = 0x1
KIND_CUBIN = 0x2
KIND_GROUP = 0x100
KIND_NAMES = {
    KIND_PTX: "ptx",
    KIND_CUBIN: "cubin",
    0x4: "legacy-cubin",
    0x8: "lto-ir",
    0x10: "mercury",
    0x20: "index",
    0x40: "relocatable-ptx",
    0x80: "tile-ir",
}

FLAGS_64_BIT_LINUX = 0x11
FLAG_DEBUG = 0x2
FLAG_OBFUSCATED = 0x10000
FLAG_SM100_CUBIN = 0x1000000
CODEC_FLAGS = {"zlib": 0x1000, "lz4": 0x2000, "zstd": 0x8000}
SUFFIX_FLAGS = {"a": 0x100000, "f": 0x200000}


class EntryHeader(NamedTuple):
    kind: int
    mark: int = MARK
    #: In the header of a group's member, this is instead the member's offset in the unpacked stream.
    header_size: int = ENTRY.size
    payload_size: int = 0
    compressed_size: int = 0
    options_offset: int = 0
    minor: int = 0
    major: int = 0
    arch: int = 0
    identifier_offset: int = 0
    identifier_size: int = 0
    flags: int = FLAGS_64_BIT_LINUX
    obfuscation: int = 0
    unpacked_size: int = 0

    @classmethod
    def read(cls, data: Buffer, offset: int = 0) -> EntryHeader:
        return cls._make(unpack(ENTRY, data, offset, "an entry's header"))

    def pack(self) -> bytes:
        return ENTRY.pack(*self)

    @property
    def codec(self) -> str:
        return next((codec for codec, flag in CODEC_FLAGS.items() if self.flags & flag), "none")

    @property
    def suffix(self) -> str:
        return next((suffix for suffix, flag in SUFFIX_FLAGS.items() if self.flags & flag), "")


def has_plausible_entry(container: Buffer) -> bool:
    """Whether a container's header is followed by the start of an entry."""
    mark = container[CONTAINER.size + 2 : CONTAINER.size + 4]
    return int.from_bytes(mark, "little") == MARK


class Extension(NamedTuple):
    """What follows the fixed header. Whatever lies between `end` and the payload is spare."""

    identifier: Buffer
    options: Buffer
    end: int


def read_extension(header: EntryHeader, data: Buffer) -> Extension:
    """`data` starts with the entry. Toolkits order the fields differently, so the offsets are followed."""
    identifier: Buffer = b""
    options: Buffer = b""
    end = ENTRY.size
    if header.identifier_offset:
        identifier = cut(data, header.identifier_offset, header.identifier_size, "an entry's identifier")
        end = max(end, header.identifier_offset + align(header.identifier_size + 1))
    if header.options_offset:
        start, size = unpack(PAIR, data, header.options_offset, "an entry's options")
        end = max(end, header.options_offset + PAIR.size)
        if start:
            options = cut(data, start, size, "an entry's options")
            end = max(end, start + align(size + 1))
    return Extension(identifier, options, end)
