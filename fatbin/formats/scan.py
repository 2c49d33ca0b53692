"""Walking whatever a user points at, folders and archives included. Kinds are told by content, never by name."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import MAX_UNPACKED_IN_ALL, Window
from fatbin.formats.device.image import name_foreign
from fatbin.formats.host import host_file as host
from fatbin.formats.locate import HEAD_SIZE, Binary, locate, reader_for
from fatbin.formats.packages import zip_archive as archives
from fatbin.formats.packages.zip_archive import Allowance
from fatbin.support.files import StrPath, map_file

if TYPE_CHECKING:
    from fatbin.formats.bundle import Bundle

_UNOPENED = {
    b"\x1f\x8b": "compressed with gzip",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    archives.THIN_AR_MAGIC: "a thin archive, which only names its members",
}


def scan(path: StrPath | Bundle) -> Iterator[Binary]:
    """Each binary under `path` that has device code or is damaged, one at a time, so that memory stays flat.

    If there is none, the result is one `Binary` for `path` itself, with no containers.
    """
    if not isinstance(path, str | os.PathLike):
        yield from scan_content(Window(bytes(path)), path.name)
        return
    name, found = os.fspath(path), False
    for binary in _scan_folder(name) if os.path.isdir(name) else _scan_file(name):
        if binary.containers or binary.errors:
            found = True
            yield binary
    if not found:
        yield Binary(name)


def may_hold_device_code(head: bytes) -> bool:
    """Inside a folder or an archive, only these kinds of file are read to their end."""
    archive = head.startswith((archives.AR_MAGIC, *archives.ZIP_MAGICS))
    return archive or host.is_host_file(head) or bool(reader_for(head)) or name_foreign(head) == "bitcode"


def refuse_unopened(data: Window, path: str) -> None:
    for magic, what in _UNOPENED.items():
        if data.view[: len(magic)] == magic:
            raise InputError(f"{path} is {what}; give fatbin the files that are in it")


def _scan_file(path: str) -> Iterator[Binary]:
    try:
        data = Window(map_file(path))
        refuse_unopened(data, path)
    except InputError as error:
        yield Binary(path, errors=[str(error)])
    else:
        yield from scan_content(data, path)


def _scan_folder(folder: str) -> Iterator[Binary]:
    """Links to folders are not followed, and a file with several names is read once, by its own name if it has
    one here.
    """
    failures: list[OSError] = []
    paths = [
        os.path.join(parent, name) for parent, _, names in os.walk(folder, onerror=failures.append) for name in names
    ]
    unique = {os.path.realpath(path): path for path in sorted(paths, key=lambda path: (not os.path.islink(path), path))}
    for path in sorted(filter(os.path.isfile, unique.values())):
        try:
            with open(path, "rb") as file:
                head = file.read(HEAD_SIZE)
        except OSError as error:
            failures.append(error)
            continue
        if may_hold_device_code(head):
            yield from _scan_file(path)
    for failure in failures:
        yield Binary(str(failure.filename), errors=[f"cannot read {failure.filename}: {failure.strerror}"])


def scan_content(data: Window, path: str, depth: int = 0, allowance: Allowance | None = None) -> Iterator[Binary]:
    head, allowance = bytes(data.view[:8]), allowance or Allowance()
    try:
        if head.startswith((archives.AR_MAGIC, *archives.ZIP_MAGICS)) and depth >= archives.MAX_NESTING:
            raise FormatError(f"archives are nested more than {archives.MAX_NESTING} deep, which is the limit")
        if head.startswith(archives.ZIP_MAGICS):
            yield from _scan_zip(data, path, depth, allowance)
        elif head == archives.AR_MAGIC:
            yield _within_limit(_scan_library(data, path, depth, allowance))
        else:
            yield _within_limit(_linked_up(locate(data, path)))
    except FormatError as error:
        yield Binary(path, errors=[f"{path}: {error}"])


def _scan_zip(data: Window, path: str, depth: int, allowance: Allowance) -> Iterator[Binary]:
    archive = archives.open_zip(data.view, allowance)
    for member in archive.infolist():
        name = archives.member_path(path, member.filename)
        try:
            with archives.open_member(archive, member) as file:
                head = file.read(HEAD_SIZE)
                if not may_hold_device_code(head):
                    continue
                content = archives.read_member(file, head, member.file_size)
        except FormatError as error:
            yield Binary(name, errors=[f"{name}: {error}"])
        else:
            yield from scan_content(Window(content), name, depth + 1, allowance)


def _scan_library(data: Window, path: str, depth: int, allowance: Allowance) -> Binary:
    library = Binary(path)
    try:
        for member in archives.ar_members(data.view):
            if member.name[:1] != "/":
                name = archives.member_path(path, member.name)
                for found in scan_content(data.part(member.offset, member.size), name, depth + 1, allowance):
                    library.containers += found.containers
                    library.errors += found.errors
                    library._links |= found._links
    except FormatError as error:
        library.errors.append(f"{path}: {error}")
    return _linked_up(library)


def _linked_up(binary: Binary) -> Binary:
    """Where a device link's inputs cannot be traced, as between objects, all the pre-link containers stand for them."""
    prelinked = tuple(container for container in binary.containers if container.section == host.PRELINK_FATBINS)
    return replace(binary, _links={linked: parts or prelinked for linked, parts in binary._links.items()})


def _within_limit(binary: Binary) -> Binary:
    images = [image for container in binary.containers for image in container.images]
    streams = {image._stream for image in images}
    total = sum(stream.size for stream in streams) + sum(image._span[1] for image in images if image._span)
    if total > MAX_UNPACKED_IN_ALL:
        raise FormatError(f"its images claim to unpack to {total:,} bytes; the limit is {MAX_UNPACKED_IN_ALL:,}")
    return binary
