"""Containers made of other containers' entries, which are carried over byte for byte."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fatbin.formats.buffers import Buffer
from fatbin.formats.device.container import Container
from fatbin.formats.device.entry import CONTAINER, ENTRY, KIND_GROUP, MAGIC, EntryHeader
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.integrity import check_recorded
from fatbin.formats.device.manifest import write_manifest
from fatbin.formats.device.packing import with_spare, write_entry, write_group
from fatbin.rewrite.patchwork import Pieces, size_of, zeros

#: The body of a container: each of its entries, whole.
Entries = list[Buffer]
NewContents = Mapping[Container, Entries]


class PackedEntry(NamedTuple):
    whole: Buffer
    #: One image, or the members of a group.
    images: list[StoredImage]

    @property
    def is_group(self) -> bool:
        return EntryHeader.read(self.whole).kind == KIND_GROUP


def entries_of(container: Container) -> list[PackedEntry]:
    found: dict[int, PackedEntry] = {}
    for image in container.images:
        found.setdefault(id(image.entry), PackedEntry(image.entry, [])).images.append(image)
    return list(found.values())


def rebuild(container: Container, kept: Collection[StoredImage], added: Sequence[PackedEntry] = ()) -> Entries:
    """The entries that hold `added` and then `kept`, with the manifest brought up to date if there is one."""
    entries = list(added)
    for entry in entries_of(container):
        members = [image for image in entry.images if image in kept]
        if not members:
            continue
        can_regroup = all(image.loadable for image in members)
        if can_regroup and len(members) < len(entry.images):
            entry = PackedEntry(write_group(members), members)
        entries.append(entry)
    if container.records is None:
        return [entry.whole for entry in entries]
    return _with_manifest(entries)


def _with_manifest(entries: list[PackedEntry]) -> Entries:
    """The first entry that is no group carries it, since a group cannot."""
    if all(entry.is_group for entry in entries):
        entries = [*_split_off_first(entries[0]), *entries[1:]]
    images = [image for entry in entries for image in entry.images]
    check_recorded(images)
    manifest = write_manifest([image.record for image in images if image.record])
    written: Entries = []
    for entry in entries:
        if entry.is_group:
            written.append(entry.whole)
        else:
            written.append(with_spare(entry.whole, manifest))
            manifest = b""
    return written


def _split_off_first(group: PackedEntry) -> list[PackedEntry]:
    first, *rest = group.images
    alone = PackedEntry(write_entry(first, "zstd"), [first])
    return [alone, PackedEntry(write_group(rest), rest)] if rest else [alone]


def container_size(entries: Entries) -> int:
    return CONTAINER.size + size_of(entries)


def as_container(entries: Entries, size: int | None = None) -> Pieces:
    """With `size`, zeros are added to the last entry's payload to fill it: cuobjdump aborts on any other gap."""
    slack = 0 if size is None else size - container_size(entries)
    if not slack or not entries:
        return [CONTAINER.pack(MAGIC, size_of(entries)), *entries, *zeros(slack)]
    *others, last = entries
    header = EntryHeader.read(last)
    widened = header._replace(payload_size=header.payload_size + slack)
    container_header = CONTAINER.pack(MAGIC, size_of(entries) + slack)
    return [container_header, *others, widened.pack(), memoryview(last)[ENTRY.size :], *zeros(slack)]
