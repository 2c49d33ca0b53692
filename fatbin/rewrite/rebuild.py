"""Containers made of other containers' entries, whose payloads are carried over without a copy."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fatbin.formats.buffers import Buffer, pad
from fatbin.formats.device.container import Container
from fatbin.formats.device.entry import CONTAINER, ENTRY, KIND_GROUP, MAGIC, EntryHeader
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.integrity import check_recorded
from fatbin.formats.device.manifest import write_manifest
from fatbin.formats.device.offload_binary import OffloadBinary
from fatbin.formats.device.packing import with_spare, write_entry, write_group
from fatbin.formats.device.pruning_note import write_note
from fatbin.rewrite.patchwork import Pieces, zeros
from fatbin.targets.target import Target


class PackedEntry(NamedTuple):
    """An entry of a fatbin, or one of an OpenMP program's offload binaries."""

    header: Buffer
    payload: Buffer
    #: One image, the members of a group, or a cubin and the PTX after it.
    images: list[StoredImage]

    @classmethod
    def split(cls, whole: Buffer, images: list[StoredImage]) -> PackedEntry:
        view = memoryview(whole)
        header_size = EntryHeader.read(view).header_size
        return cls(view[:header_size], view[header_size:], images)

    @classmethod
    def of_binary(cls, binary: OffloadBinary, images: list[StoredImage]) -> PackedEntry:
        return cls(b"", pad(bytes(binary.data)), images)

    @property
    def size(self) -> int:
        return len(self.header) + len(self.payload)

    @property
    def is_group(self) -> bool:
        return EntryHeader.read(self.header).kind == KIND_GROUP


#: The body of a container.
Entries = list[PackedEntry]
NewContents = Mapping[Container, Entries]


def entries_of(container: Container) -> Entries:
    found: dict[int, PackedEntry] = {}
    for image in container.images:
        if id(image.entry) not in found:
            found[id(image.entry)] = PackedEntry.split(image.entry, [])
        found[id(image.entry)].images.append(image)
    return list(found.values())


def rebuild(
    container: Container,
    kept: Collection[StoredImage],
    added: Sequence[PackedEntry] = (),
    repacked: Mapping[StoredImage, PackedEntry] | None = None,
) -> Entries:
    """The entries that hold `added` and then `kept`, with the manifest brought up to date if there is one.

    `repacked` has new entries for some of the kept images.
    """
    if container.format == "llvm-offload":
        return [*added, *_binaries_that_hold(container, kept)]
    entries = list(added)
    for entry in entries_of(container):
        members = [image for image in entry.images if image in kept]
        if not members:
            continue
        can_regroup = all(image.loadable for image in members)
        if repacked and all(image in repacked for image in members):
            entries += [repacked[image] for image in members]
        elif can_regroup and len(members) < len(entry.images):
            entries.append(PackedEntry.split(write_group(members), members))
        else:
            entries.append(entry)
    return entries if container.records is None else _with_manifest(entries)


def _binaries_that_hold(container: Container, kept: Collection[StoredImage]) -> Entries:
    """An offload binary is kept whole, and so keeps its producer, its triple and its kind."""
    held: dict[OffloadBinary, list[StoredImage]] = {}
    for image in container.images:
        assert image.offload_binary
        held.setdefault(image.offload_binary, []).append(image)
    return [PackedEntry.of_binary(binary, images) for binary, images in held.items() if set(images) & set(kept)]


def with_note(entries: Entries, dropped: Collection[Target]) -> Entries:
    """For a container that has no manifest. A group has no room for the note, so groups alone go without."""
    return _with_spare_in_first(entries, write_note(dropped))


def _with_manifest(entries: Entries) -> Entries:
    if all(entry.is_group for entry in entries):
        entries = [*_split_off_first(entries[0]), *entries[1:]]
    images = [image for entry in entries for image in entry.images]
    check_recorded(images)
    return _with_spare_in_first(entries, write_manifest([image.record for image in images if image.record]))


def _with_spare_in_first(entries: Entries, spare: bytes) -> Entries:
    """The first entry that is no group gets these spare header bytes, and the others lose theirs."""
    written = []
    for entry in entries:
        if entry.is_group:
            written.append(entry)
        else:
            written.append(entry._replace(header=with_spare(entry.header, spare)))
            spare = b""
    return written


def _split_off_first(group: PackedEntry) -> Entries:
    first, *rest = group.images
    alone = PackedEntry.split(write_entry(first, "zstd"), [first])
    return [alone, PackedEntry.split(write_group(rest), rest)] if rest else [alone]


def container_size(entries: Entries) -> int:
    return CONTAINER.size + sum(entry.size for entry in entries)


def growth(container: Container, entries: Entries) -> int:
    """By how many bytes `entries` would make it larger."""
    header_size = 0 if container.format == "llvm-offload" else CONTAINER.size
    return header_size + sum(entry.size for entry in entries) - container.size


def as_container(entries: Entries, size: int | None = None) -> Pieces:
    """With `size`, zeros are added to the last entry's payload to fill it: cuobjdump aborts on any other gap."""
    body_size = container_size(entries) - CONTAINER.size
    slack = 0 if size is None else size - container_size(entries)
    if slack and entries:
        *others, last = entries
        header = EntryHeader.read(last.header)
        widened = header._replace(payload_size=header.payload_size + slack)
        entries = [*others, last._replace(header=widened.pack() + last.header[ENTRY.size :])]
        body_size += slack
    body = (part for entry in entries for part in (entry.header, entry.payload))
    return [CONTAINER.pack(MAGIC, body_size), *body, *zeros(slack)]
