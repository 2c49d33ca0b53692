"""Containers made of other containers' entries, which are carried over byte for byte."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from fatbin.formats.buffers import Buffer
from fatbin.formats.device import entry
from fatbin.formats.device.container import Container
from fatbin.formats.device.entry import CONTAINER, ENTRY, EntryHeader
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.manifest import write_manifest
from fatbin.formats.device.packing import with_spare, write_entry, write_group
from fatbin.formats.verify import read_named
from fatbin.rewrite.patchwork import Pieces, size_of, zeros

Entries = list[Buffer]


class Entry(NamedTuple):
    whole: Buffer
    #: One image, or the members of a group.
    images: list[StoredImage]

    @property
    def is_group(self) -> bool:
        return EntryHeader.read(self.whole).kind == entry.KIND_GROUP


def entries_of(container: Container) -> list[Entry]:
    found: dict[int, Entry] = {}
    for image in container.images:
        found.setdefault(id(image.entry), Entry(image.entry, [])).images.append(image)
    return list(found.values())


def rebuilt(container: Container, kept: Collection[StoredImage], added: Sequence[Entry] = ()) -> Entries:
    """The entries that hold `added` and then `kept`, with the manifest brought up to date if there is one."""
    chosen = list(added)
    for item in entries_of(container):
        members = [image for image in item.images if image in kept]
        if len(members) == len(item.images) or (members and any(i.kind not in ("cubin", "ptx") for i in members)):
            chosen.append(item)
        elif members:
            chosen.append(Entry(write_group(members), members))
    if container.manifest is None:
        return [item.whole for item in chosen]
    if all(item.is_group for item in chosen):  # A group cannot carry the manifest.
        first, *rest = chosen[0].images
        chosen[:1] = [Entry(write_entry(first, "zstd"), [first]), *([Entry(write_group(rest), rest)] if rest else [])]
    described = [image for item in chosen for image in item.images if image.record]
    for image in described:
        read_named(image)
    manifest = write_manifest([image.record for image in described if image.record])
    carrier = next(item for item in chosen if not item.is_group)
    return [item.whole if item.is_group else with_spare(item.whole, manifest * (item is carrier)) for item in chosen]


def container_size(entries: Entries) -> int:
    return CONTAINER.size + size_of(entries)


def as_container(entries: Entries, size: int | None = None) -> Pieces:
    """With `size`, zeros are added to the last entry's payload to fill it: cuobjdump aborts on any other gap."""
    slack = 0 if size is None else size - container_size(entries)
    pieces: Pieces = [CONTAINER.pack(entry.MAGIC, size_of(entries) + slack), *entries]
    if not slack or not entries:
        return [CONTAINER.pack(entry.MAGIC, size_of(entries)), *entries, *zeros(slack)]
    header = EntryHeader.read(last := pieces.pop())
    widened = header._replace(payload_size=header.payload_size + slack)
    return [*pieces, widened.pack(), memoryview(last)[ENTRY.size :], *zeros(slack)]
