"""What `clang-offload-bundler` writes, in its binary, compressed and text forms."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator

from fatbin.errors import FormatError
from fatbin.formats import codecs
from fatbin.formats.buffers import MAX_ENTRIES, Buffer, cut, text, unpack
from fatbin.formats.device.container import Container, is_container, read_container
from fatbin.formats.device.image import identify

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
TEXT_START = MAGIC + b"__START__ "

_COUNT = struct.Struct("<24sQ")
_ENTRY = struct.Struct("<QQQ")
_COMPRESSED = struct.Struct("<4sHH")
#: After that: the size with the header (not in version 1), the unpacked size, and a hash.
_COMPRESSED_SIZES = {1: struct.Struct("<I8x"), 2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}


def read_clang_bundle(data: Buffer, offset: int = 0, path: str = "", section: str = "") -> list[Container]:
    """The bundle at `offset`, then any fatbins that it holds."""
    view = memoryview(data)[offset:]
    if view[:4] == COMPRESSED_MAGIC:
        size, unpacked = _decompress(view)
        entries = list(_binary_entries(memoryview(unpacked)))
    elif view[: len(MAGIC)] == MAGIC:
        entries = list(_binary_entries(view))
        size = max((end for _, _, end in entries), default=_COUNT.size)
    else:
        entries, size = list(_text_entries(bytes(view))), len(view)
    return from_entries(
        ((name, content) for name, content, _ in entries), Container((), path, offset, size, "clang-bundle", section)
    )


def from_entries(entries: Iterable[tuple[str, Buffer]], place: Container) -> list[Container]:
    """Entries are named like `openmp-nvptx64-nvidia-cuda--sm_80`. The host's is no device code."""
    images, nested = [], []
    for name, content in entries:
        if is_container(content):
            nested.append(place._holding(read_container(content).images))
        elif len(content) and not name.startswith("host-"):
            images.append(identify(content, name.rpartition("-")[2]))
    return [place._holding(images), *nested]


def _decompress(data: memoryview) -> tuple[int, bytes]:
    _, version, method = unpack(_COMPRESSED, data, 0, "a compressed bundle's header")
    if version not in _COMPRESSED_SIZES or method > 1:
        raise FormatError(
            f"a compressed clang bundle has version {version} and method {method}, which fatbin cannot read"
        )
    *total, unpacked = unpack(_COMPRESSED_SIZES[version], data, _COMPRESSED.size, "a compressed bundle's header")
    whole = cut(data, 0, total[0] if total else len(data), "a compressed bundle")
    stored = whole[_COMPRESSED.size + _COMPRESSED_SIZES[version].size :]
    return len(whole), codecs.decompress(stored, ("zlib", "zstd")[method], unpacked)


def _binary_entries(data: memoryview) -> Iterator[tuple[str, Buffer, int]]:
    magic, count = unpack(_COUNT, data, 0, "a clang bundle's header")
    if magic != MAGIC or count > MAX_ENTRIES:
        raise FormatError("a clang bundle's header is damaged")
    position = _COUNT.size
    for _ in range(count):
        offset, size, length = unpack(_ENTRY, data, position, "a clang bundle's table")
        name = cut(data, position + _ENTRY.size, length, "a clang bundle's table")
        position += _ENTRY.size + length
        yield text(name), cut(data, offset, size, "an image of a clang bundle"), max(position, offset + size)


def _text_entries(data: bytes) -> Iterator[tuple[str, Buffer, int]]:
    for piece in data.split(TEXT_START)[1:]:
        name, _, rest = piece.partition(b"\n")
        body, end, _ = rest.partition(MAGIC + b"__END__")
        if not end:
            raise FormatError("a clang bundle is cut short")
        yield text(name).strip(), body.rpartition(b"\n")[0], 0
