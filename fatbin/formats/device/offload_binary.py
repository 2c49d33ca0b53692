"""The layout of LLVM's OffloadBinary: a header, then images that each have a producer and some strings."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import MAX_ENTRIES, Buffer, align, cut, pad, text, unpack

MAGIC = b"\x10\xff\x10\xad"
PRODUCER_OPENMP = 1

_HEADER = struct.Struct("<4sIQQQ")  # magic, version, size, entries' offset, their size (1) or count (2)
_ENTRY = struct.Struct("<HHIQQQQ")  # image kind, producer, flags, strings' offset and count, image's offset and size
_STRING = {1: struct.Struct("<QQ"), 2: struct.Struct("<QQQ")}
_NO_IMAGE = 1
#: Real entries have two or three short strings.
_MAX_STRINGS = 64
_MAX_STRING_SIZE = 256


class OffloadLabel(NamedTuple):
    """What an entry says of its image."""

    #: It follows the name of the file that the image was made from, so it does not tell what the image is.
    image_kind: int
    producer: int
    flags: int
    #: Such as "triple" and "arch".
    strings: Mapping[str, str]


class OffloadEntry(NamedTuple):
    label: OffloadLabel
    #: From the start of the binary.
    offset: int
    content: memoryview


@dataclass(frozen=True, eq=False)
class OffloadBinary:
    #: In the data that it was read from.
    offset: int
    data: memoryview
    #: Those that have an image. In version 1, that is always one.
    entries: tuple[OffloadEntry, ...]


def has_plausible_header(data: Buffer) -> bool:
    """Whether the magic number is followed by a small version and the usual offset of the entries."""
    if len(data) < _HEADER.size:
        return False
    _, version, _, entries_offset, _ = _HEADER.unpack_from(data)
    return bool(version < 256 and entries_offset == _HEADER.size)


def read_binaries(data: Buffer, offset: int = 0) -> Iterator[OffloadBinary]:
    """Those that follow one another from `offset`."""
    total = 0
    while data[offset : offset + len(MAGIC)] == MAGIC:
        _, version, size, start, extent = unpack(_HEADER, data, offset, "an offload binary's header")
        if version not in _STRING:
            raise FormatError(f"an LLVM offload binary has version {version}; fatbin reads 1 and 2")
        count = 1 if version == 1 else extent
        total += count
        if size < _HEADER.size or total > MAX_ENTRIES:
            raise FormatError(f"an LLVM offload binary is damaged, or has more than {MAX_ENTRIES:,} images")
        binary = cut(data, offset, size, "an offload binary")
        yield OffloadBinary(offset, binary, tuple(_entries(binary, version, start, count)))
        offset += align(size)


def _entries(binary: memoryview, version: int, start: int, count: int) -> Iterator[OffloadEntry]:
    for index in range(count):
        fields = unpack(_ENTRY, binary, start + index * _ENTRY.size, "an offload entry")
        image_kind, producer, flags, strings_offset, string_count, offset, size = fields
        strings = _strings(binary, _STRING[version], strings_offset, string_count)
        if version == 1 or not flags & _NO_IMAGE:
            label = OffloadLabel(image_kind, producer, flags, strings)
            yield OffloadEntry(label, offset, cut(binary, offset, size, "an offload image"))


def _strings(binary: memoryview, layout: struct.Struct, offset: int, count: int) -> dict[str, str]:
    table = cut(binary, offset, min(count, _MAX_STRINGS) * layout.size, "an offload entry's strings")
    return {_string_at(binary, key): _string_at(binary, value) for key, value, *_ in layout.iter_unpack(table)}


def _string_at(binary: memoryview, offset: int) -> str:
    return text(bytes(binary[offset : offset + _MAX_STRING_SIZE]).partition(b"\0")[0])


def write_binary(label: OffloadLabel, content: bytes, *, closing_nul: bool = False) -> bytes:
    """A binary of version 1. A closing NUL follows the image, and is no part of its size."""
    words = [word.encode() + b"\0" for pair in label.strings.items() for word in pair]
    table = _HEADER.size + _ENTRY.size
    offsets = []
    position = table + len(label.strings) * _STRING[1].size
    for word in words:
        offsets.append(position)
        position += len(word)
    metadata = pad(struct.pack(f"<{len(words)}Q", *offsets) + b"".join(words))
    stored = pad(content + b"\0" if closing_nul else content)
    start = table + len(metadata)
    header = _HEADER.pack(MAGIC, 1, start + len(stored), _HEADER.size, _ENTRY.size)
    entry = _ENTRY.pack(label.image_kind, label.producer, label.flags, table, len(label.strings), start, len(content))
    return header + entry + metadata + stored
