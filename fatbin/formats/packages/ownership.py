"""Which package a file belongs to, from the metadata that a scan comes across before or after the file."""

from __future__ import annotations

import csv
import json
import posixpath
import re
from contextlib import suppress
from typing import NamedTuple

from fatbin.formats.buffers import Buffer, text
from fatbin.formats.packages.member import base_name, holder_of
from fatbin.formats.packages.wrapped_tar import DEB_METADATA

_METADATA = re.compile(
    rf"(?P<conda>^info/index\.json)$|(?P<deb>^{DEB_METADATA}control)$"
    r"|(?P<installed_conda>(?:^|/)conda-meta/[^/]+\.json)$"
    r"|(?:^|/)[^/]+\.dist-info/(?:(?P<record>RECORD)|(?P<python>METADATA))$"
)
_WHEEL_NAME = re.compile(r"(?P<name>[^-]+)(?:-(?P<version>[^-]+))?.*\.whl")
_LARGEST_METADATA = 64 << 20


class PackageId(NamedTuple):
    name: str
    version: str
    #: The path of the package, or of its metadata where it is installed. Two packages may share a name.
    location: str


def is_metadata(name: str) -> bool:
    return _METADATA.search(name) is not None


class Ownership:
    """Paths are those that a scan gives, with ! before the name of a member."""

    def __init__(self) -> None:
        #: The location of the package that lists each file, or that is that file.
        self._locations: dict[str, str] = {}
        self._packages: dict[str, PackageId] = {}

    def add_archive(self, path: str) -> None:
        """A wheel's name says what it is, until its metadata does."""
        if wheel := _WHEEL_NAME.fullmatch(base_name(path)):
            self._add(PackageId(wheel["name"], wheel["version"] or "", path), [path])

    def add_folder(self, package: PackageId) -> None:
        """For a package that is all of the folder at its location."""
        self._add(package, [package.location])

    def add_metadata(self, root: str, name: str, content: Buffer) -> None:
        """`root` and then `name` make the metadata's path. What is damaged leaves its files with no package."""
        kind = _METADATA.search(name)
        if not kind or len(content) > _LARGEST_METADATA:
            return
        archive = root.removesuffix("!")
        folder = posixpath.dirname(name)
        with suppress(ValueError, KeyError, TypeError, RecursionError, csv.Error):
            document = text(content)
            if kind["conda"]:
                index = json.loads(document)
                self._add(PackageId(str(index["name"]), str(index["version"]), archive), [archive.rstrip("/")])
            elif kind["deb"]:
                self._add(PackageId(_field(document, "Package"), _field(document, "Version"), archive), [archive])
            elif kind["installed_conda"]:
                index = json.loads(document)
                files = [_beside(root, folder, file) for file in index["files"]]
                self._add(PackageId(str(index["name"]), str(index["version"]), root + name), files)
            else:
                is_of_the_wheel = archive in self._packages and archive.endswith(".whl") and "/" not in folder
                location = archive if is_of_the_wheel else root + folder
                if kind["python"]:
                    self._add(PackageId(_field(document, "Name"), _field(document, "Version"), location), [])
                elif not is_of_the_wheel:
                    self._add_record(location, [_beside(root, folder, file) for file in recorded_files(document)])

    def owner(self, path: str) -> PackageId | None:
        """The innermost package that holds the file."""
        while path:
            if path in self._locations:
                return self._packages[self._locations[path]]
            path = holder_of(path)
        return None

    def is_package(self, path: str) -> bool:
        """Whether the file is a whole wheel, or conda or Debian package."""
        return self._locations.get(path) == path

    def _add(self, package: PackageId, files: list[str]) -> None:
        self._packages[package.location] = package
        self._locations.update(dict.fromkeys(files, package.location))

    def _add_record(self, location: str, files: list[str]) -> None:
        name, _, version = base_name(location).removesuffix(".dist-info").partition("-")
        self._add(self._packages.get(location, PackageId(name, version, location)), files)


def recorded_files(record: str) -> list[str]:
    return [row[0] for row in csv.reader(record.splitlines()) if row]


def _beside(root: str, metadata_folder: str, file: str) -> str:
    """A package lists its files from the folder above that of its metadata."""
    return root + posixpath.normpath(posixpath.join(posixpath.dirname(metadata_folder), file))


def _field(headers: str, name: str) -> str:
    match = re.search(rf"^{name}:[ \t]*(\S+)", headers, re.MULTILINE)
    if not match:
        raise KeyError(name)
    return match[1]
