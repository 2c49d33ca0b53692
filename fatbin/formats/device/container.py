"""Reading NVIDIA's fatbin container."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from fatbin.errors import FormatError
from fatbin.formats.buffers import MAX_ENTRIES, Buffer, cut, text, unpack
from fatbin.formats.device import entry, manifest, pruning_note
from fatbin.formats.device.entry import CONTAINER, ENTRY, PAIR, EntryHeader, Extension, read_extension
from fatbin.formats.device.image import Span, StoredImage, Stream
from fatbin.formats.device.manifest import ManifestRecord
from fatbin.targets.judgement import LOADABLE_KINDS
from fatbin.targets.target import Target, Version


class OffloadRuntime(Enum):
    #: LLVM's libomptarget. It chooses a cubin itself, and has no use for PTX.
    OPENMP = auto()
    #: DPC++'s libsycl. It gives a fatbin to the driver whole.
    SYCL = auto()


@dataclass(frozen=True, eq=False)
class Container:
    """Images that stand for one another: a loader takes one of them. `ContainerInfo` documents the fields."""

    images: tuple[StoredImage, ...]
    path: str = ""
    offset: int = 0
    size: int = 0
    format: str = "fatbin"
    section: str = ""
    #: The manifest's records, or None if it has no manifest.
    records: tuple[ManifestRecord, ...] | None = field(default=None, repr=False)
    #: The targets that `prune` has noted that it took out.
    dropped: frozenset[Target] = frozenset()
    #: What its program registers it with, if that is not CUDA's runtime.
    runtime: OffloadRuntime | None = None

    def with_images(self, images: Iterable[StoredImage]) -> Container:
        return replace(self, images=tuple(images))


def is_container(data: Buffer) -> bool:
    return data[:4] == entry.MAGIC[:4]


def read_container(data: Buffer, offset: int = 0, path: str = "", section: str = "") -> Container:
    """The container at `offset`. Only headers are read; bytes after the container are left alone."""
    magic, length = unpack(CONTAINER, data, offset, "the container's header")
    if magic != entry.MAGIC:
        raise FormatError("the container's header is damaged, or of a version that fatbin does not know")
    images: list[StoredImage] = []
    records = None
    dropped: frozenset[Target] = frozenset()
    for header, whole in entries(cut(data, offset + CONTAINER.size, length, "the container")):
        if header.kind == entry.KIND_GROUP:
            images += _members(header, whole)
        else:
            extension = read_extension(header, whole[: header.header_size])
            images.append(_image(header, extension, _stream(header, whole), whole, header.payload_size))
            spare = whole[extension.end : header.header_size]
            if spare[: len(manifest.MAGIC)] == manifest.MAGIC:
                records = tuple(manifest.read_manifest(spare))
            elif spare[: len(pruning_note.MAGIC)] == pruning_note.MAGIC:
                dropped |= pruning_note.read_note(spare)
        if len(images) > MAX_ENTRIES:
            raise FormatError(f"a container has more than {MAX_ENTRIES:,} images, which is the limit")
    if records is not None:
        images = _match_records(images, records)
    return Container(tuple(images), path, offset, CONTAINER.size + length, "fatbin", section, records, dropped)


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
    span: Span | None = None,
) -> StoredImage:
    is_cubin = header.kind == entry.KIND_CUBIN
    target = Target(not is_cubin, header.arch, header.suffix) if 0 < header.arch < 1000 else None
    kind = entry.KIND_NAMES.get(header.kind, f"unknown-{header.kind:#x}")
    if kind in LOADABLE_KINDS and not target:
        kind = f"unlabelled-{kind}"
    elif kind in LOADABLE_KINDS and header.flags & entry.FLAG_OBFUSCATED:
        kind = f"obfuscated-{kind}"
    return StoredImage(
        kind,
        target,
        stored_size,
        stream,
        ptx_isa=Version(header.major, header.minor) if kind == "ptx" else None,
        span=span,
        options="" if is_cubin else text(extension.options),
        identifier=text(extension.identifier),
        debug=bool(header.flags & entry.FLAG_DEBUG),
        entry=whole,
    )


def _members(group: EntryHeader, whole: memoryview) -> Iterator[StoredImage]:
    count, size = unpack(PAIR, whole[: group.header_size], group.options_offset, "a group's table")
    table = cut(whole[: group.header_size], group.options_offset, size, "a group's table")[PAIR.size :]
    stream = _stream(group, whole)
    total = stream.unpacked_size or len(stream.stored)
    for _ in range(min(count, MAX_ENTRIES + 1)):
        header = EntryHeader.read(table)
        extension = read_extension(header, table)
        span = Span(offset=header.header_size, size=header.payload_size)
        if span.offset + span.size > total:
            raise FormatError("a member lies outside its group")
        stored_share = group.payload_size * span.size // max(total, 1)
        yield _image(header, extension, stream, whole, stored_share, span)
        table = table[extension.end :]


def _match_records(images: list[StoredImage], records: tuple[ManifestRecord, ...]) -> list[StoredImage]:
    """Give each image the next record of its target. Other tools may have dropped or added images."""
    unclaimed: dict[Target | None, list[ManifestRecord]] = {}
    for record in reversed(records):
        unclaimed.setdefault(record.target, []).append(record)
    matched = []
    for image in images:
        if image.loadable and unclaimed.get(image.target):
            image = replace(image, record=unclaimed[image.target].pop())
        matched.append(image)
    return matched
