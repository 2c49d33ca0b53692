"""Walking whatever a user points at, folders and archives included.

Kinds of file are told by content. Only the metadata of packages and the parts of container images are known by name.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import HEAD_SIZE, MAX_UNPACKED_IN_ALL, Window
from fatbin.formats.bundle import Bundle
from fatbin.formats.exclusions import Exclusions
from fatbin.formats.host.host_file import PRELINK_FATBINS
from fatbin.formats.locate import ReadFailure, ScannedFile, locate, may_be_device_code
from fatbin.formats.packages import folder
from fatbin.formats.packages.container_image import with_images_opened
from fatbin.formats.packages.member import MAX_NESTING, Member, UnpackBudget, Unpacking, member_path, whole
from fatbin.formats.packages.ownership import Ownership, is_metadata
from fatbin.formats.packages.registry import APPENDED_ZIP, PackageFormat, format_of, why_unsupported
from fatbin.formats.packages.zip_archive import ends_with_zip
from fatbin.support.files import StrPath, map_file


def scan(path: StrPath | Bundle) -> Iterator[ScannedFile]:
    """Each binary under `path` that has device code or cannot be read, one at a time, so that memory stays flat.

    If there is none, the result is one for `path` itself, with no containers.
    """
    found_any = False
    for file in Scanner().scan(path):
        if file.containers or file.failures:
            found_any = True
            yield file
    if not found_any:
        yield ScannedFile(path.name if isinstance(path, Bundle) else os.fspath(path))


def may_hold_device_code(head: bytes) -> bool:
    """Inside a folder or an archive, text is passed over unless it is PTX. All else is read to its end."""
    if b"\0" in head:
        return True
    may_be_installer = head.startswith(b"#!") and len(head) == HEAD_SIZE
    is_package = format_of(head) is not None or why_unsupported(head) is not None
    return may_be_installer or is_package or may_be_device_code(head)


@dataclass(frozen=True)
class _Place:
    """Where in an input some bytes lie."""

    #: The formats of the archives around them, outermost first.
    enclosure: tuple[PackageFormat, ...] = ()
    budget: UnpackBudget = field(default_factory=UnpackBudget)
    #: Whether the members of an archive here measure the progress through the input.
    is_input: bool = False
    deflated: bool = False
    #: The start of their path that lies above the input's files.
    folder: str = ""


@dataclass(frozen=True)
class Scanner:
    """Its methods give every file that they read, whether or not it has device code."""

    exclusions: Exclusions = field(default_factory=Exclusions)
    #: It is complete only once a scan has ended.
    ownership: Ownership = field(default_factory=Ownership)
    #: Hears how much of the input has been passed, from 0 to 1.
    on_progress: Callable[[float], None] = lambda share: None
    #: The size of each file on disk that it has come to, by its path.
    file_sizes: dict[str, int] = field(default_factory=dict)

    def scan(self, path: StrPath | Bundle) -> Iterator[ScannedFile]:
        if isinstance(path, Bundle):
            self.file_sizes[path.name] = len(bytes(path))
            return self.scan_content(Window(bytes(path)), path.name)
        name = os.fspath(path)
        if os.path.isdir(name):
            root = os.path.join(name, "")
            return self._scan_files(folder.members(name, self._unpacking(root, UnpackBudget())), root)
        try:
            data = Window(map_file(name))
        except InputError as error:
            return iter([ScannedFile(name, failures=[ReadFailure(str(error), opened=False)])])
        self.file_sizes[name] = len(data.view)
        return self._scan_content(data, name, _Place(is_input=True, folder=name.removesuffix(os.path.basename(name))))

    def scan_listed(self, root: str, names: Sequence[str]) -> Iterator[ScannedFile]:
        """Only these files of the folder `root`."""
        prefix = os.path.join(root, "")
        kept = [name for name in names if not self.exclusions.excludes(prefix + name, prefix)]
        return self._scan_files(folder.files_in(root, kept), prefix)

    def scan_content(self, data: Window, path: str) -> Iterator[ScannedFile]:
        """For bytes that are at hand already. `path` is what to call them."""
        return self._scan_content(data, path, _Place())

    def _scan_files(self, members: Iterable[Member], root: str) -> Iterator[ScannedFile]:
        """Each file on disk has a budget of its own."""
        try:
            for member in with_images_opened(self._measured(members, root), self._unpacking(root, UnpackBudget())):
                self.on_progress(member.share)
                yield from self._scan_member(member, root, root + member.name, _Place(folder=root))
        except FormatError as error:
            yield ScannedFile.damaged(root, error)

    def _measured(self, members: Iterable[Member], root: str) -> Iterator[Member]:
        for member in members:
            self.file_sizes[root + member.name] = member.size
            yield member

    def _scan_content(self, data: Window, path: str, place: _Place) -> Iterator[ScannedFile]:
        package = format_of(data.view)
        try:
            if package is None:
                if cause := why_unsupported(data.view):
                    raise FormatError(cause)
                yield _finish(locate(data, path), data, place)
                if not ends_with_zip(data.view):
                    return
                package = APPENDED_ZIP
            if len(place.enclosure) >= MAX_NESTING:
                raise FormatError(f"archives are nested more than {MAX_NESTING} deep, which is the limit")
            files = self._scan_archive(package, data, path, place)
            if package.is_one_binary:
                yield _finish(_as_one_binary(path, files), data, place)
            else:
                yield from files
        except FormatError as error:
            yield ScannedFile.damaged(path, error)

    def _scan_archive(self, package: PackageFormat, data: Window, path: str, place: _Place) -> Iterator[ScannedFile]:
        self.ownership.add_archive(path)
        root = path + "!"
        unpacking = self._unpacking(root, place.budget)
        inside = _Place((*place.enclosure, package), place.budget, folder=place.folder)
        for member in with_images_opened(package.members(data, unpacking), unpacking):
            if place.is_input:
                self.on_progress(member.share)
            yield from self._scan_member(member, root, member_path(path, member.name), inside)

    def _scan_member(self, member: Member, root: str, path: str, place: _Place) -> Iterator[ScannedFile]:
        if self.exclusions.excludes(path, root):
            return
        describes_a_package = is_metadata(member.name)
        try:
            content = member.read(whole if describes_a_package else may_hold_device_code)
        except FormatError as error:
            yield ScannedFile.damaged(path, error, opened=not isinstance(error, folder.UnopenedError))
            return
        if content and describes_a_package:
            self.ownership.add_metadata(root, member.name, content.view)
        elif content:
            yield from self._scan_content(content, path, replace(place, deflated=member.deflated))

    def _unpacking(self, root: str, budget: UnpackBudget) -> Unpacking:
        return Unpacking(budget, lambda name: self.exclusions.excludes(root + name, root))


def _as_one_binary(path: str, members: Iterator[ScannedFile]) -> ScannedFile:
    whole_library = ScannedFile(path)
    try:
        for member in members:
            whole_library.add_member(member)
    except FormatError as error:
        whole_library.note_damage(str(error))
    return whole_library


def _finish(file: ScannedFile, data: Window, place: _Place) -> ScannedFile:
    _check_unpacked_size(file)
    # Where a device link's inputs cannot be traced, as between objects, all the pre-link containers stand for them.
    prelinked = tuple(container for container in file.containers if container.section == PRELINK_FATBINS)
    links = {linked: inputs or prelinked for linked, inputs in file.links.items()}
    return replace(
        file,
        links=links,
        enclosure=place.enclosure,
        size=len(data.view),
        deflated=place.deflated,
        name=file.path.removeprefix(place.folder),
    )


def _check_unpacked_size(file: ScannedFile) -> None:
    images = file.images
    total = sum(stream.unpacked_size for stream in {image.stream for image in images})
    total += sum(image.span.size for image in images if image.span)  # Members of a group may overlap.
    if total > MAX_UNPACKED_IN_ALL:
        raise FormatError(f"its images claim to unpack to {total:,} bytes; the limit is {MAX_UNPACKED_IN_ALL:,}")
