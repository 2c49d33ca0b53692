"""Reading NVIDIA's fatbin container."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from fatbin.errors import FormatError
from fatbin.formats.buffers import MAX_ENTRIES, Buffer, cut, text, unpack
from fatbin.formats.device import entry, manifest
from fatbin.formats.device.entry import CONTAINER, ENTRY, PAIR, EntryHeader, Extension, read_extension
from fatbin.formats.device.image import Image, Stream
from fatbin.targets.target import Target, Version


@dataclass(frozen=True, eq=False)
class Container:
    """Images that stand for one another: a loader takes one of them.

    `path` names the file, or `outer.whl!member`; `offset` and `size` say where in that file the container lies.
    """

    images: tuple[Image, ...]
    path: str = ""
    offset: int = 0
    size: int = 0
    #: "fatbin"; "bare" for a lone cubin or PTX file; "llvm-offload"; "clang-bundle"; "recording".
    format: str = "fatbin"
    #: The section of the host file that holds it, if any.
    section: str = ""
    _manifest: tuple[manifest.Record, ...] | None = field(default=None, repr=False)

    def _holding(self, images: Iterable[Image]) -> Container:
        return replace(self, images=tuple(images))


def is_container(data: Buffer) -> bool:
    return data[:4] == entry.MAGIC[:4]


def read_container(data: Buffer, offset: int = 0, path: str = "", section: str = "") -> Container:
    """The container at `offset`. Only headers are read; bytes after the container are left alone."""
    magic, length = unpack(CONTAINER, data, offset, "the container's header")
    if magic != entry.MAGIC:
        raise FormatError("the container's header is damaged, or of a version that fatbin does not know")
    images: list[Image] = []
    records = None
    for header, whole in entries(cut(data, offset + CONTAINER.size, length, "the container")):
        if header.kind == entry.KIND_GROUP:
            images += _members(header, whole)
        else:
            extension = read_extension(header, whole[: header.header_size])
            images.append(_image(header, extension, _stream(header, whole), whole, header.payload_size))
            spare = whole[extension.end : header.header_size]
            if spare[: len(manifest.MAGIC)] == manifest.MAGIC:
                records = tuple(manifest.read_manifest(spare))
        if len(images) > MAX_ENTRIES:
            raise FormatError(f"a container has more than {MAX_ENTRIES:,} images, which is the limit")
    if records is not None:
        images = _match_records(images, records)
    return Container(tuple(images), path, offset, CONTAINER.size + length, "fatbin", section, records)


def entries(body: memoryview) -> Iterator[tuple[EntryHeader, memoryview]]:
    """Each entry of a container's body: its header, and all of its bytes."""
    position = 0
    while position < len(body):
        header = EntryHeader.read(body, position)
        if header.header_size < ENTRY.size:
            raise FormatError(f"the header of the entry at byte {position + CONTAINER.size:,} is damaged")
        whole = cut(body, position, header.header_size + header.payload_size, "an entry")
        yield header, whole
        position += len(whole)


def _stream(header: EntryHeader, whole: memoryview) -> Stream:
    payload = whole[header.header_size :]
    if header.codec == "none" or header.flags & entry.FLAG_OBFUSCATED:
        return Stream(payload)
    return Stream(cut(payload, 0, header.compressed_size, "a compressed image"), header.codec, header.unpacked_size)


def _image(
    header: EntryHeader,
    extension: Extension,
    stream: Stream,
    whole: memoryview,
    stored_size: int,
    span: tuple[int, int] | None = None,
) -> Image:
    kind = entry.KIND_NAMES.get(header.kind, f"unknown-{header.kind:#x}")
    labelled = 0 < header.arch < 1000
    if kind in ("cubin", "ptx") and (header.flags & entry.FLAG_OBFUSCATED or not labelled):
        kind = f"{'obfuscated' if labelled else 'unlabelled'}-{kind}"
    return Image(
        kind,
        Target(header.kind != entry.KIND_CUBIN, header.arch, header.suffix) if labelled else None,
        stored_size,
        Version(header.major, header.minor) if kind == "ptx" else None,
        stream,
        span,
        options=text(extension.options) if header.kind != entry.KIND_CUBIN else "",
        identifier=text(extension.identifier),
        debug=bool(header.flags & entry.FLAG_DEBUG),
        _entry=whole,
    )


def _members(group: EntryHeader, whole: memoryview) -> Iterator[Image]:
    count, size = unpack(PAIR, whole[: group.header_size], group.options_offset, "a group's table")
    table = cut(whole[: group.header_size], group.options_offset, size, "a group's table")[PAIR.size :]
    stream = _stream(group, whole)
    total = stream.size or len(stream.stored)
    for _ in range(min(count, MAX_ENTRIES + 1)):
        header = EntryHeader.read(table)
        extension = read_extension(header, table)
        if header.header_size + header.payload_size > total:
            raise FormatError("a member lies outside its group")
        share = group.payload_size * header.payload_size // max(total, 1)
        yield _image(header, extension, stream, whole, share, (header.header_size, header.payload_size))
        table = table[extension.end :]


def _match_records(images: list[Image], records: tuple[manifest.Record, ...]) -> list[Image]:
    """Give each image the next record of its target. Other tools may have dropped or added images."""
    waiting: dict[Target | None, list[manifest.Record]] = {}
    for record in reversed(records):
        waiting.setdefault(record.target, []).append(record)
    return [
        replace(image, _record=waiting[image.target].pop())
        if image.kind in ("cubin", "ptx") and waiting.get(image.target)
        else image
        for image in images
    ]
