"""The package formats that `scan` opens.

To add one, write a module beside this with a test of a file's first bytes and a `members` generator, as
`zip_archive.py` has, and give it a row in `FORMATS`. `inspect`, `check` and `extract` then read it, at any depth.
`prune` and `retarget` report it as left unchanged, until it has an editor in `fatbin/rewrite/editors`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.formats.buffers import Buffer, Window, starts_with
from fatbin.formats.packages import ar_archive, zip_archive
from fatbin.formats.packages.member import Member, UnpackBudget, Wanted


class PackageFormat(NamedTuple):
    matches: Callable[[Buffer], bool]
    members: Callable[[Window, UnpackBudget, Wanted], Iterator[Member]]
    #: Whether its members are linked together, and so get one verdict between them.
    is_one_binary: bool


FORMATS = (
    PackageFormat(zip_archive.is_zip, zip_archive.members, is_one_binary=False),
    PackageFormat(ar_archive.is_ar, ar_archive.members, is_one_binary=True),
)

#: What we know by its magic number, to explain a file that no row of `FORMATS` takes.
_UNSUPPORTED = {
    b"\x1f\x8b": "compressed with gzip",
    b"\xfd7zXZ": "compressed with xz",
    b"BZh": "compressed with bzip2",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    ar_archive.THIN_MAGIC: "a thin archive, which only names its members",
}


def format_of(head: Buffer) -> PackageFormat | None:
    return next((package for package in FORMATS if package.matches(head)), None)


def refuse_unsupported(head: Buffer, path: str) -> None:
    if format_of(head):
        return
    for magic, what in _UNSUPPORTED.items():
        if starts_with(head, magic):
            raise InputError(f"{path} is {what}; give fatbin the files that are in it")
