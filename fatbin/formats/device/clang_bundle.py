"""What `clang-offload-bundler` writes, in its binary, compressed and text forms."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats import codecs
from fatbin.formats.buffers import MAX_ENTRIES, Buffer, cut, starts_with, text, unpack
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
_METHODS = {0: "zlib", 1: "zstd"}


class BundleEntry(NamedTuple):
    #: Such as `openmp-nvptx64-nvidia-cuda--sm_80`.
    name: str
    content: Buffer


def is_clang_bundle(head: bytes) -> bool:
    return head.startswith((MAGIC, COMPRESSED_MAGIC)) or TEXT_START in head[:64]


def read_clang_bundle(data: Buffer, offset: int = 0, path: str = "", section: str = "") -> list[Container]:
    """The bundle at `offset`, then any fatbins that it holds."""
    view = memoryview(data)[offset:]
    if starts_with(view, COMPRESSED_MAGIC):
        unpacked, size = _decompress(view)
        entries, _ = _binary_entries(memoryview(unpacked))
    elif starts_with(view, MAGIC):
        entries, size = _binary_entries(view)
    else:
        entries = list(_text_entries(bytes(view)))
        size = len(view)
    return from_entries(entries, Container((), path, offset, size, "clang-bundle", section))


def from_entries(entries: Iterable[BundleEntry], place: Container) -> list[Container]:
    """`place` is an empty container that says where they lie. The host's entry is no device code."""
    images = []
    nested = []
    for name, content in entries:
        if is_container(content):
            nested.append(place.with_images(read_container(content).images))
        elif len(content) and not name.startswith("host-"):
            images.append(identify(content, arch=name.rpartition("-")[2], triple=name))
    return [place.with_images(images), *nested]


def _decompress(data: memoryview) -> tuple[bytes, int]:
    """Return the unpacked bundle, and the size of the compressed one."""
    _, version, method = unpack(_COMPRESSED, data, 0, "a compressed bundle's header")
    if version not in _COMPRESSED_SIZES or method not in _METHODS:
        raise FormatError(
            f"a compressed clang bundle has version {version} and method {method}, which fatbin cannot read"
        )
    layout = _COMPRESSED_SIZES[version]
    sizes = unpack(layout, data, _COMPRESSED.size, "a compressed bundle's header")
    stored_size, unpacked_size = (len(data), sizes[0]) if version == 1 else sizes
    stored = cut(data, 0, stored_size, "a compressed bundle")[_COMPRESSED.size + layout.size :]
    return codecs.decompress(stored, _METHODS[method], unpacked_size), stored_size


def _binary_entries(data: memoryview) -> tuple[list[BundleEntry], int]:
    """Return the entries, and where the last of them ends."""
    magic, count = unpack(_COUNT, data, 0, "a clang bundle's header")
    if magic != MAGIC or count > MAX_ENTRIES:
        raise FormatError("a clang bundle's header is damaged")
    entries = []
    position = end = _COUNT.size
    for _ in range(count):
        offset, size, name_size = unpack(_ENTRY, data, position, "a clang bundle's table")
        name = cut(data, position + _ENTRY.size, name_size, "a clang bundle's table")
        entries.append(BundleEntry(text(name), cut(data, offset, size, "an image of a clang bundle")))
        position += _ENTRY.size + name_size
        end = max(end, position, offset + size)
    return entries, end


def _text_entries(data: bytes) -> Iterator[BundleEntry]:
    for piece in data.split(TEXT_START)[1:]:
        name, _, rest = piece.partition(b"\n")
        body, end_mark, _ = rest.partition(MAGIC + b"__END__")
        if not end_mark:
            raise FormatError("a clang bundle is cut short")
        yield BundleEntry(text(name).strip(), body.rpartition(b"\n")[0])
