"""Finding the containers in one file that is no archive. `scan` calls this for each file that it comes to."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from fatbin.errors import FormatError
from fatbin.formats import codecs, elf
from fatbin.formats.buffers import HEAD_SIZE, RECORDING_MAGIC, Buffer, Window, starts_with
from fatbin.formats.device import clang_bundle, entry, offload, offload_binary, ptx
from fatbin.formats.device.container import Container, is_container, read_container
from fatbin.formats.device.image import StoredImage, foreign_kind, identify
from fatbin.formats.device.loose import find_loose, gaps_in
from fatbin.formats.host.detect import is_host_file, open_host_file
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.host_file import CONTAINER_SECTIONS, FATBINS, HostFile, Region
from fatbin.formats.host.offload_runtimes import OPENMP_IMAGES, SYCL_IMAGES, with_runtimes

if TYPE_CHECKING:
    from fatbin.formats.packages.registry import PackageFormat

#: Takes the data, an offset in it, and the path and section to note in the containers that it returns.
_Reader = Callable[[Buffer, int, str, str], list[Container]]

_HIP_SECTION = ".hip_fatbin"
_CLANG_SECTION_PREFIX = clang_bundle.MAGIC.decode()
_CLANG_BUNDLE_START = re.compile(clang_bundle.MAGIC + b"|" + clang_bundle.COMPRESSED_MAGIC)
#: The search of a file stops after this many damaged containers.
_MAX_FAILURES = 10
#: A smaller gap between containers is padding.
_SMALLEST_IMAGE = 40


class ReadFailure(NamedTuple):
    #: A sentence that names the file.
    message: str
    #: False if the file could not even be opened, so that nothing is known of its content.
    opened: bool = True


@dataclass(eq=False)
class ScannedFile:
    """One file's device code. Users see it through `fatbin.Binary`."""

    path: str
    containers: list[Container] = field(default_factory=list)
    failures: list[ReadFailure] = field(default_factory=list)
    #: Each device-linked container, with the pre-link containers that it was linked from.
    links: dict[Container, tuple[Container, ...]] = field(default_factory=dict)
    #: The program, library or object, if it is one. For a static library, the first member that has device code.
    host: HostFile | None = None
    #: The members of a static library that have device code.
    members: list[ScannedFile] = field(default_factory=list)
    #: The formats of the archives around it, outermost first.
    enclosure: tuple[PackageFormat, ...] = ()
    #: That of the whole file, unpacked.
    size: int = 0
    #: Whether it lies deflated in a zip file, such as a wheel.
    deflated: bool = False
    #: Its path inside the folder that the user named, or from the name of the file that they did.
    name: str = ""

    @classmethod
    def damaged(cls, path: str, error: FormatError, *, opened: bool = True) -> ScannedFile:
        return cls(path, failures=[ReadFailure(f"{path}: {error}", opened)])

    def note_damage(self, cause: str) -> None:
        self.failures.append(ReadFailure(f"{self.path}: {cause}"))

    def add_member(self, member: ScannedFile) -> None:
        self.failures += member.failures
        if member.containers:
            self.containers += member.containers
            self.links |= member.links
            self.host = self.host or member.host
            self.members.append(member)

    @property
    def images(self) -> list[StoredImage]:
        return [image for container in self.containers for image in container.images]

    @cached_property
    def registered(self) -> set[Container]:
        """The containers that the host code hands to the CUDA runtime."""
        found = set()
        for part in self.members or [self]:
            offsets = {wrapper.container for wrapper in part.host.wrappers()} if part.host else set()
            found |= {container for container in part.containers if container.offset in offsets}
        return found

    @property
    def prelinked(self) -> set[Container]:
        """The containers that some device-linked one was linked from."""
        return {container for inputs in self.links.values() for container in inputs}


def locate(data: Window, path: str) -> ScannedFile:
    found = ScannedFile(path)
    try:
        if reader := _reader_for_whole_file(data):
            found.containers += reader(data.view, 0, path, "")
            if is_container(data.view):  # Several may follow one another, as in a section that was dumped to a file.
                _Search(data, found).everywhere(start=found.containers[0].size)
        elif is_host_file(data.view):
            _search_host_file(data, found)
        else:
            _Search(data, found).everywhere()
            # Source code and its bytecode quote PTX that never reaches a GPU, so only a program's strings count.
            _add_loose(data, found, [Region("", 0, len(data.view), None)], with_ptx=False)
    except FormatError as error:
        found.note_damage(str(error))
    found.containers = [container for container in found.containers if container.images or container.format == "fatbin"]
    return found


def may_be_device_code(head: bytes) -> bool:
    """Whether a file that starts like this may be device code and nothing else."""
    return _reader_for_head(head) is not None or foreign_kind(head) == "bitcode"


def _reader_for_head(head: bytes) -> _Reader | None:
    if is_container(head):
        return _read_fatbin
    if head.startswith(RECORDING_MAGIC):
        return _read_recording
    if head.startswith(offload_binary.MAGIC):
        return offload.read_offload
    if clang_bundle.is_clang_bundle(head):
        return clang_bundle.read_clang_bundle
    if elf.machine_of(head) in (elf.EM_CUDA, elf.EM_AMDGPU) or ptx.is_ptx_file(head) or foreign_kind(head) == "spir-v":
        return _read_bare
    return None


def _reader_for_whole_file(data: Window) -> _Reader | None:
    # Bitcode for the host is no device code, and its triple is all that tells the two apart.
    if foreign_kind(data.view) == "bitcode" and data.find(b"nvptx") >= 0:
        return _read_bare
    return _reader_for_head(bytes(data.view[:HEAD_SIZE]))


def _read_fatbin(data: Buffer, offset: int, path: str, section: str) -> list[Container]:
    return [read_container(data, offset, path, section)]


def _read_bare(data: Buffer, offset: int, path: str, section: str) -> list[Container]:
    image = identify(data)
    if image.kind == "ptx":
        ptx.check_whole(image.read())
    return [Container((image,), path, offset, len(data), "bare")]


def _read_recording(data: Buffer, offset: int, path: str, section: str) -> list[Container]:
    from fatbin.formats.recording import Recording

    return [replace(Recording(data).bundle("its bundle").container, path=path, format="recording")]


def _search_host_file(data: Window, found: ScannedFile) -> None:
    host = found.host = open_host_file(data.view)
    _Search(data, found, host).everywhere()

    def inside(region: Region) -> list[Container]:
        return [container for container in found.containers if region.holds(container.offset)]

    for region in host.regions:
        if region.name in (*CONTAINER_SECTIONS, OPENMP_IMAGES):
            if isinstance(host, ElfHost) and not found.failures:
                _check_covered(data.view, region, inside(region))
        elif region.name == _HIP_SECTION:
            found.containers += _read_hip_section(data.view, region, found.path)
        elif region.name.startswith(SYCL_IMAGES) and starts_with(data.view[region.offset :], codecs.ZSTD_MAGIC):
            continue  # DPC++'s --offload-compress puts each fatbin in a frame, which the search for loose images finds.
        elif region.name.startswith(_CLANG_SECTION_PREFIX) and not inside(region):
            found.containers += _read_clang_section(data.view, region, found.path)
    by_offset: dict[int | None, Container] = {container.offset: container for container in found.containers}
    for wrapper in host.wrappers(device_linked_only=True):
        if linked := by_offset.get(wrapper.container):
            found.links[linked] = tuple(by_offset[offset] for offset in wrapper.prelinked or () if offset in by_offset)
    regions = host.regions or [Region("", 0, len(data.view), None)]
    _add_loose(data, found, [region for region in regions if region.is_data], with_ptx=True)
    found.containers = with_runtimes(host, found.containers)


def _add_loose(data: Window, found: ScannedFile, regions: list[Region], *, with_ptx: bool) -> None:
    """Search the parts of these regions that no container covers. A damaged container's images are not loose ones."""
    if found.failures:
        return
    found.containers.sort(key=lambda container: container.offset)
    taken = [range(container.offset, container.offset + container.size) for container in found.containers]
    searched_to = 0
    for region in sorted(regions, key=lambda region: region.offset):
        for gap in gaps_in(range(max(region.offset, searched_to), region.end), taken):
            if len(gap) >= _SMALLEST_IMAGE:
                found.containers += [
                    Container(item.images, found.path, item.offset, item.size, "loose", region.name)
                    for item in find_loose(data, gap, with_ptx=with_ptx)
                ]
        searched_to = max(searched_to, region.end)
    found.containers.sort(key=lambda container: container.offset)


def _check_covered(data: memoryview, region: Region, containers: list[Container]) -> None:
    """These sections hold containers and padding alone, so anything else is a container with a damaged header."""

    def check_padding(start: int, end: int) -> None:
        if stray := re.search(rb"[^\0]", data[start:end]):
            raise FormatError(f"section {region.name} is damaged at byte {start + stray.start():,}")

    covered = region.offset
    for container in sorted(containers, key=lambda container: container.offset):
        check_padding(covered, container.offset)
        covered = max(covered, container.offset + container.size)
    check_padding(covered, region.end)


def _read_hip_section(data: memoryview, region: Region, path: str) -> Iterator[Container]:
    up_to_its_end = data[: region.end]
    position = region.offset
    while match := _CLANG_BUNDLE_START.search(up_to_its_end, position):
        containers = clang_bundle.read_clang_bundle(up_to_its_end, match.start(), path, region.name)
        yield from containers
        position = match.start() + max(containers[0].size, 1)


def _read_clang_section(data: memoryview, region: Region, path: str) -> list[Container]:
    """In an object file, clang's bundler gives each entry a section, and puts the entry's name in the section's."""
    only = clang_bundle.BundleEntry(region.name.removeprefix(_CLANG_SECTION_PREFIX), data[region.offset : region.end])
    place = Container((), path, region.offset, region.size, "clang-bundle", region.name)
    return clang_bundle.from_entries([only], place)


class _Search:
    """A search for magic numbers. NVIDIA's own libraries keep containers in `.data`, with no wrapper to lead there."""

    def __init__(self, data: Window, found: ScannedFile, host: HostFile | None = None) -> None:
        self._data = data
        self._found = found
        self._host = host

    def everywhere(self, start: int = 0) -> None:
        end = len(self._data.view)
        regions = self._host.regions if self._host else []
        if any(region.name == FATBINS for region in regions):
            # A second pass over a large CUDA library would cost more than all the rest of `inspect`.
            for region in regions:
                if region.name.startswith(OPENMP_IMAGES):
                    self._between(region.offset, region.end, offload_binary.MAGIC, offload.read_offload)
        else:
            self._between(start, end, offload_binary.MAGIC, offload.read_offload)
        self._between(start, end, entry.MAGIC, _read_fatbin)
        self._found.containers.sort(key=lambda container: container.offset)

    def _between(self, start: int, end: int, magic: bytes, reader: _Reader) -> None:
        already_read = [range(found.offset, found.offset + found.size) for found in self._found.containers]
        position = self._data.find(magic, start, end)
        while position >= 0 and len(self._found.failures) < _MAX_FAILURES:
            if around := next((span for span in already_read if position in span), None):
                after = around.stop
            else:
                after = position + (self._read_at(position, reader) or len(magic))
            position = self._data.find(magic, after, end)

    def _read_at(self, offset: int, reader: _Reader) -> int:
        """Return the size of what was read, or 0 if there was nothing."""
        region = self._host.region_at(offset) if self._host else None
        section = region.name if region else ""
        # Code that handles these formats holds their magic numbers too, with no header after them.
        head = self._data.view[offset:]
        if is_container(head):
            is_header = section in CONTAINER_SECTIONS or entry.has_plausible_entry(head)
        else:
            is_header = offload_binary.has_plausible_header(head)
        if not is_header:
            return 0
        try:
            containers = reader(self._data.view, offset, self._found.path, section)
        except FormatError as error:
            self._found.note_damage(f"at byte {offset:,}, {error}")
            return 0
        self._found.containers += containers
        return containers[0].size
