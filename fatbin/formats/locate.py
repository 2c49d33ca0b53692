"""Finding the containers in one file that is no archive."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from fatbin.errors import FormatError
from fatbin.formats import elf
from fatbin.formats.buffers import RECORDING_MAGIC, Buffer, Window
from fatbin.formats.device import clang_bundle, entry, offload, ptx
from fatbin.formats.device.container import Container, is_container, read_container
from fatbin.formats.device.image import as_ptx_text, identify, name_foreign
from fatbin.formats.host import host_file as host

_Reader = Callable[[Buffer, int, str, str], list[Container]]

#: Enough of a file to tell its kind, though PTX may start with a long licence.
HEAD_SIZE = 1 << 16
_OFFLOAD_SECTION = ".llvm.offloading"


@dataclass(eq=False)
class Binary:
    """One file's device code. A static library counts as one file; each member of a wheel or folder is its own.

    `errors` says what could not be read, a sentence each.
    """

    path: str
    containers: list[Container] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    #: Each device-linked container, with those that it was linked from.
    _links: dict[Container, tuple[Container, ...]] = field(default_factory=dict, repr=False)


def _fatbin(data: Buffer, offset: int, path: str, section: str) -> list[Container]:
    return [read_container(data, offset, path, section)]


def _bare(data: Buffer, offset: int, path: str, section: str) -> list[Container]:
    if (image := identify(data)).kind == "ptx":
        ptx.check_whole(image.read())
    return [Container((image,), path, offset, len(data), "bare")]


def _recorded(data: Buffer, offset: int, path: str, section: str) -> list[Container]:
    from fatbin.formats.recording import Recording

    return [replace(Recording(data).bundle("its bundle")._container, path=path, format="recording")]


def reader_for(head: bytes) -> _Reader | None:
    """For a file that is nothing but device code."""
    if is_container(head):
        return _fatbin
    if head.startswith(RECORDING_MAGIC):
        return _recorded
    if head.startswith(offload.MAGIC):
        return offload.read_offload
    if head.startswith((clang_bundle.MAGIC, clang_bundle.COMPRESSED_MAGIC)) or clang_bundle.TEXT_START in head[:64]:
        return clang_bundle.read_clang_bundle
    if elf.machine_of(head) in (elf.EM_CUDA, elf.EM_AMDGPU) or ptx.is_ptx(as_ptx_text(head)):
        return _bare
    return _bare if name_foreign(head) == "spir-v" else None


def locate(data: Window, path: str) -> Binary:
    binary, view = Binary(path), data.view
    try:
        reader = reader_for(bytes(view[:HEAD_SIZE]))
        # Bitcode for the host is no device code, and its triple is all that tells them apart.
        if not reader and name_foreign(view) == "bitcode" and data.find(b"nvptx") >= 0:
            reader = _bare
        if reader:
            binary.containers += reader(view, 0, path, "")
            if reader is _fatbin:  # Several may follow one another, as in a section that was dumped to a file.
                _search(data, binary.containers[0].size, binary, None)
        elif host.is_host_file(view):
            _search_host(data, binary)
        else:
            _search(data, 0, binary, None)
    except FormatError as error:
        binary.errors.append(f"{path}: {error}")
    binary.containers = [c for c in binary.containers if c.images or c.format == "fatbin"]
    return binary


def _search_host(data: Window, binary: Binary) -> None:
    file = host.HostFile(data.view)
    _search(data, 0, binary, file)
    for region in file.regions:
        inside = [found for found in binary.containers if 0 <= found.offset - region.offset < region.size]
        content = file.data[region.offset : region.offset + region.size]
        if region.name in (*host.CONTAINER_SECTIONS, _OFFLOAD_SECTION) and file.elf and not binary.errors:
            _check_covered(file, region, inside)
        elif region.name == ".hip_fatbin":
            binary.containers += _hip_bundles(data, region, binary.path)
        elif region.name.startswith(clang_bundle.MAGIC.decode()) and not inside:
            place = Container((), binary.path, region.offset, region.size, "clang-bundle", region.name)
            binary.containers += clang_bundle.from_entries([(region.name[len(clang_bundle.MAGIC) :], content)], place)
    by_offset = {container.offset: container for container in binary.containers}
    for wrapper in file.wrappers(device_linked_only=True):
        if wrapper.container in by_offset and wrapper.container is not None:
            parts = tuple(by_offset[offset] for offset in wrapper.prelinked or () if offset in by_offset)
            binary._links[by_offset[wrapper.container]] = parts


def _check_covered(file: host.HostFile, region: host.Region, containers: list[Container]) -> None:
    """These sections hold containers and padding alone, so anything else is a container with a damaged header."""
    position = region.offset
    for start, end in [*sorted((c.offset, c.offset + c.size) for c in containers), (region.offset + region.size, 0)]:
        if stray := re.search(rb"[^\0]", file.data[position:start]):
            raise FormatError(f"section {region.name} is damaged at byte {position + stray.start():,}")
        position = max(position, end)


def _hip_bundles(data: Window, region: host.Region, path: str) -> Iterator[Container]:
    position, end = region.offset, region.offset + region.size
    view = data.view[:end]
    while start := re.compile(clang_bundle.MAGIC + b"|" + clang_bundle.COMPRESSED_MAGIC).search(view, position):
        found = clang_bundle.read_clang_bundle(view, start.start(), path, region.name)
        yield from found
        position = start.start() + max(found[0].size, 1)


def _search(data: Window, position: int, binary: Binary, file: host.HostFile | None) -> None:
    """Look for magic numbers everywhere: NVIDIA's own libraries keep containers in `.data`, with no wrapper."""
    searches: list[tuple[bytes, _Reader, int, int]] = [(entry.MAGIC, _fatbin, position, len(data.view))]
    # A second pass over a large CUDA library costs more than all the rest of `inspect`.
    if file and any(region.name == host.FATBINS for region in file.regions):
        places = [(r.offset, r.offset + r.size) for r in file.regions if r.name == _OFFLOAD_SECTION]
    else:
        places = [(position, len(data.view))]
    searches[:0] = [(offload.MAGIC, offload.read_offload, *place) for place in places]
    for magic, reader, start, end in searches:
        taken = [range(found.offset, found.offset + found.size) for found in binary.containers]
        while (start := data.find(magic, start, end)) >= 0 and len(binary.errors) < 10:
            inside = next((span for span in taken if start in span), None)
            start = inside.stop if inside else _read_at(data.view, start, reader, binary, file)
    binary.containers.sort(key=lambda container: container.offset)


def _read_at(view: memoryview, offset: int, reader: _Reader, binary: Binary, file: host.HostFile | None) -> int:
    """Returns where to go on.

    Code that handles these formats holds their magic numbers too, with nothing after them.
    """
    region = file.region_at(offset) if file else None
    section = region.name if region else ""
    head = bytes(view[offset : offset + 24])
    if reader is _fatbin:
        genuine = head[18:20] == b"\x01\x01" or section in host.CONTAINER_SECTIONS
    else:
        genuine = head[5:8] == bytes(3) and head[16:] == (32).to_bytes(8, "little")
    if not genuine:
        return offset + 4
    try:
        found = reader(view, offset, binary.path, section)
    except FormatError as error:
        binary.errors.append(f"{binary.path}: at byte {offset:,}, {error}")
        return offset + 4
    binary.containers += found
    return offset + found[0].size
