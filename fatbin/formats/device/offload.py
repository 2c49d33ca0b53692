"""LLVM's OffloadBinary: what OpenMP objects and programs carry, and `clang-offload-packager` reads and writes."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import MAX_ENTRIES, Buffer, align, cut, pad, text, unpack
from fatbin.formats.device.container import Container, is_container, read_container
from fatbin.formats.device.image import StoredImage, identify

MAGIC = b"\x10\xff\x10\xad"

_HEADER = struct.Struct("<4sIQQQ")  # magic, version, size, entries' offset, their size (1) or count (2)
_ENTRY = struct.Struct("<HHIQQQQ")  # image kind, producer, flags, strings' offset and count, image's offset and size
_STRING = {1: struct.Struct("<QQ"), 2: struct.Struct("<QQQ")}
_NO_IMAGE = 1
_IMAGE_KINDS = {"bitcode": 2, "cubin": 3, "ptx": 5}
_PRODUCER_OPENMP = 1
#: Real entries have two or three short strings.
_MAX_STRINGS = 64
_MAX_STRING_SIZE = 64


def has_plausible_header(data: Buffer) -> bool:
    """Whether the magic number is followed by a small version and the usual offset of the entries."""
    if len(data) < _HEADER.size:
        return False
    _, version, _, entries_offset, _ = _HEADER.unpack_from(data)
    return bool(version < 256 and entries_offset == _HEADER.size)


def read_offload(data: Buffer, offset: int = 0, path: str = "", section: str = "") -> list[Container]:
    """The binaries that follow one another from `offset`, as one container; then any fatbins that they hold."""
    images: list[StoredImage] = []
    nested: list[Container] = []
    position = offset
    while data[position : position + 4] == MAGIC:
        _, version, size, start, extent = unpack(_HEADER, data, position, "an offload binary's header")
        if version not in _STRING:
            raise FormatError(f"an LLVM offload binary has version {version}; fatbin reads 1 and 2")
        count = 1 if version == 1 else extent
        if size < _HEADER.size or len(images) + len(nested) + count > MAX_ENTRIES:
            raise FormatError(f"an LLVM offload binary is damaged, or has more than {MAX_ENTRIES:,} images")
        binary = cut(data, position, size, "an offload binary")
        for image_offset, content, strings in _entries(binary, version, start, count):
            if is_container(content):
                up_to_its_end = memoryview(data)[: position + size]
                nested.append(read_container(up_to_its_end, position + image_offset, path, section))
            else:
                images.append(identify(content, strings.get("arch", ""), strings.get("triple", "")))
        position += align(size)
    end = min(position, len(data))
    return [Container(tuple(images), path, offset, end - offset, "llvm-offload", section), *nested]


def _entries(
    binary: memoryview, version: int, start: int, count: int
) -> Iterator[tuple[int, memoryview, dict[str, str]]]:
    """The offset, content and strings of each image.

    An entry's image kind follows the name of the file that it was made from, so it is not trusted.
    """
    for index in range(count):
        fields = unpack(_ENTRY, binary, start + index * _ENTRY.size, "an offload entry")
        _, _, flags, strings_offset, string_count, offset, size = fields
        strings = _strings(binary, _STRING[version], strings_offset, string_count)
        if version == 1 or not flags & _NO_IMAGE:
            yield offset, cut(binary, offset, size, "an offload image"), strings


def _strings(binary: memoryview, layout: struct.Struct, offset: int, count: int) -> dict[str, str]:
    table = cut(binary, offset, min(count, _MAX_STRINGS) * layout.size, "an offload entry's strings")
    return {_string_at(binary, key): _string_at(binary, value) for key, value, *_ in layout.iter_unpack(table)}


def _string_at(binary: memoryview, offset: int) -> str:
    return text(bytes(binary[offset : offset + _MAX_STRING_SIZE]).partition(b"\0")[0])


def write_offload(images: Sequence[StoredImage]) -> bytes:
    """One version 1 binary for each image. The format has no compression, and no room for a manifest."""
    return b"".join(map(_write_one, images))


def _write_one(image: StoredImage) -> bytes:
    if image.kind not in _IMAGE_KINDS or not image.target:
        raise InputError(f"an LLVM offload binary cannot take this {image.kind} image; leave it out")
    words = ["triple", "nvptx64-nvidia-cuda", "arch", str(image.target.as_cubin)]
    table = _HEADER.size + _ENTRY.size
    offsets = []
    strings = b""
    for word in words:
        offsets.append(table + 8 * len(words) + len(strings))
        strings += word.encode() + b"\0"
    metadata = pad(struct.pack(f"<{len(words)}Q", *offsets) + strings)
    content = image.read()
    closing_nul = b"\0" if image.kind == "ptx" else b""  # A loader may hand PTX to the driver where it lies.
    stored = pad(content + closing_nul)
    start = table + len(metadata)
    header = _HEADER.pack(MAGIC, 1, start + len(stored), _HEADER.size, _ENTRY.size)
    entry = _ENTRY.pack(_IMAGE_KINDS[image.kind], _PRODUCER_OPENMP, 0, table, len(words) // 2, start, len(content))
    return header + entry + metadata + stored
