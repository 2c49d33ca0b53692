"""Walking whatever a user points at, folders and archives included. Kinds are told by content, never by name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import HEAD_SIZE, MAX_UNPACKED_IN_ALL, Window
from fatbin.formats.bundle import Bundle
from fatbin.formats.host.detect import is_host_file
from fatbin.formats.host.host_file import PRELINK_FATBINS
from fatbin.formats.locate import ReadFailure, ScannedFile, locate, may_be_device_code
from fatbin.formats.packages.member import MAX_NESTING, UnpackBudget, member_path
from fatbin.formats.packages.registry import PackageFormat, format_of, refuse_unsupported
from fatbin.support.files import StrPath, map_file


def scan(path: StrPath | Bundle) -> Iterator[ScannedFile]:
    """Each binary under `path` that has device code or is damaged, one at a time, so that memory stays flat.

    If there is none, the result is one for `path` itself, with no containers.
    """
    if isinstance(path, Bundle):
        yield from scan_content(Window(bytes(path)), path.name)
        return
    name = os.fspath(path)
    found_any = False
    for file in _scan_folder(name) if os.path.isdir(name) else _scan_file(name):
        if file.containers or file.failures:
            found_any = True
            yield file
    if not found_any:
        yield ScannedFile(name)


def scan_content(data: Window, path: str, depth: int = 0, budget: UnpackBudget | None = None) -> Iterator[ScannedFile]:
    """As `scan`, for bytes that lie inside `depth` archives. Files with no device code are given too."""
    package = format_of(data.view)
    try:
        if package is None:
            yield _finish(locate(data, path))
            return
        if depth >= MAX_NESTING:
            raise FormatError(f"archives are nested more than {MAX_NESTING} deep, which is the limit")
        members = _scan_members(package, data, path, depth, budget or UnpackBudget())
        if package.is_one_binary:
            yield _finish(_as_one_binary(path, members))
        else:
            yield from members
    except FormatError as error:
        yield ScannedFile.damaged(path, error)


def may_hold_device_code(head: bytes) -> bool:
    """Inside a folder or an archive, only these kinds of file are read to their end."""
    return format_of(head) is not None or is_host_file(head) or may_be_device_code(head)


def _scan_file(path: str) -> Iterator[ScannedFile]:
    try:
        data = Window(map_file(path))
    except InputError as error:
        yield ScannedFile(path, failures=[ReadFailure(str(error), opened=False)])
        return
    try:
        refuse_unsupported(data.view, path)
    except InputError as error:
        yield ScannedFile(path, failures=[ReadFailure(str(error))])
        return
    yield from scan_content(data, path)


def _scan_folder(folder: str) -> Iterator[ScannedFile]:
    errors: list[OSError] = []
    for path in _distinct_files(folder, errors):
        try:
            with open(path, "rb") as file:
                head = file.read(HEAD_SIZE)
        except OSError as error:
            errors.append(error)
            continue
        if may_hold_device_code(head):
            yield from _scan_file(path)
    for failed in errors:
        failure = ReadFailure(f"cannot read {failed.filename}: {failed.strerror}", opened=False)
        yield ScannedFile(str(failed.filename), failures=[failure])


def _distinct_files(folder: str, errors: list[OSError]) -> list[str]:
    """A file with several names is listed once, by its own name and not a link's. Links to folders are not followed."""
    paths = []
    for parent, _, names in os.walk(folder, onerror=errors.append):
        paths += [os.path.join(parent, name) for name in names]
    by_file: dict[str, str] = {}
    for path in sorted(filter(os.path.isfile, paths)):
        file = os.path.realpath(path)
        if file not in by_file or os.path.islink(by_file[file]):
            by_file[file] = path
    return sorted(by_file.values())


def _scan_members(
    package: PackageFormat, data: Window, path: str, depth: int, budget: UnpackBudget
) -> Iterator[ScannedFile]:
    for member in package.members(data, budget, may_hold_device_code):
        name = member_path(path, member.name)
        try:
            content = member.read()
        except FormatError as error:
            yield ScannedFile.damaged(name, error)
            continue
        if content is not None:
            yield from scan_content(content, name, depth + 1, budget)


def _as_one_binary(path: str, members: Iterator[ScannedFile]) -> ScannedFile:
    whole = ScannedFile(path)
    try:
        for member in members:
            whole.containers += member.containers
            whole.failures += member.failures
            whole.links |= member.links
    except FormatError as error:
        whole.note_damage(str(error))
    return whole


def _finish(file: ScannedFile) -> ScannedFile:
    _check_unpacked_size(file)
    # Where a device link's inputs cannot be traced, as between objects, all the pre-link containers stand for them.
    prelinked = tuple(container for container in file.containers if container.section == PRELINK_FATBINS)
    return replace(file, links={linked: inputs or prelinked for linked, inputs in file.links.items()})


def _check_unpacked_size(file: ScannedFile) -> None:
    images = file.images
    total = sum(stream.unpacked_size for stream in {image.stream for image in images})
    total += sum(image.span.size for image in images if image.span)  # Members of a group may overlap.
    if total > MAX_UNPACKED_IN_ALL:
        raise FormatError(f"its images claim to unpack to {total:,} bytes; the limit is {MAX_UNPACKED_IN_ALL:,}")
