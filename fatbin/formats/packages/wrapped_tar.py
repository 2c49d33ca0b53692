"""conda and Debian packages. Each wraps a tar file of content and one of metadata, whose members are given as its own.

They go through our tar reader, and not conda's library, so that they keep to the limits and no damage ends them early.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, Window, starts_with
from fatbin.formats.packages import ar_archive, tar_archive, zip_archive
from fatbin.formats.packages.member import Member, Unpacking, whole

#: The folder that dpkg-deb unpacks a package's metadata to.
DEB_METADATA = "DEBIAN/"

_CONDA_PART = re.compile(r"(pkg|info)-[^/]*\.tar\.zst")
#: The first member of the zip file is one of those parts, or else the second is, after a short metadata.json.
_CONDA_START = re.compile(
    rb"(PK\x03\x04.{26}metadata\.json.{0,1024}?)?PK\x03\x04.{26}(pkg|info)-[\w.+!-]*\.tar\.zst", re.DOTALL
)


def is_conda(head: Buffer) -> bool:
    return _CONDA_START.match(head) is not None


def is_deb(head: Buffer) -> bool:
    return starts_with(head, ar_archive.MAGIC + b"debian-binary")


def conda_members(data: Window, unpacking: Unpacking) -> Iterator[Member]:
    for part in zip_archive.members(data, unpacking):
        yield from _inner_members(part, unpacking) if _CONDA_PART.fullmatch(part.name) else [part]


def deb_members(data: Window, unpacking: Unpacking) -> Iterator[Member]:
    has_content = False
    for part in ar_archive.members(data, unpacking):
        if part.name.startswith("control.tar"):
            yield from (member._replace(name=DEB_METADATA + member.name) for member in _inner_members(part, unpacking))
        elif part.name.startswith("data.tar"):
            has_content = True
            yield from _inner_members(part, unpacking)
    if not has_content:
        raise FormatError("the package is cut short: it has no data.tar")


def _inner_members(part: Member, unpacking: Unpacking) -> Iterable[Member]:
    content = part.read(whole)
    assert content
    return tar_archive.visible_members(content, unpacking, lambda entry: True)
