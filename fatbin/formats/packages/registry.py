"""The package formats that `scan` opens, and those that it can only name.

To add one, write a module beside this with a test of a file's first bytes and a `members` generator, as
`zip_archive.py` has, and give it a row in `FORMATS`. `inspect`, `check` and `extract` then read it, at any depth.
`prune` and `retarget` report it as left unchanged, until it has an editor in `fatbin/rewrite/editors`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fatbin.formats import elf
from fatbin.formats.buffers import HEAD_SIZE, Buffer, Window, starts_with
from fatbin.formats.packages import ar_archive, tar_archive, wrapped_tar, zip_archive
from fatbin.formats.packages.member import Member, Unpacking


class PackageFormat(NamedTuple):
    matches: Callable[[Buffer], bool]
    members: Callable[[Window, Unpacking], Iterator[Member]]
    #: Whether its members are linked together, and so get one verdict between them.
    is_one_binary: bool = False


ZIP = PackageFormat(zip_archive.is_zip, zip_archive.members)
#: A zip file behind a script's first line, or behind a whole program, which `scan` finds by its end.
APPENDED_ZIP = PackageFormat(zip_archive.is_zipapp, zip_archive.members)
STATIC_LIBRARY = PackageFormat(ar_archive.is_ar, ar_archive.members, is_one_binary=True)
#: The first that matches is taken.
FORMATS = (
    PackageFormat(wrapped_tar.is_conda, wrapped_tar.conda_members),
    PackageFormat(wrapped_tar.is_deb, wrapped_tar.deb_members),
    ZIP,
    APPENDED_ZIP,
    STATIC_LIBRARY,
    PackageFormat(tar_archive.is_tar_or_compressed, tar_archive.members),
)

_UNPACK_IT = "which fatbin cannot open; unpack it first"
#: What could hold device code, and is known by its magic number alone.
_UNSUPPORTED = {
    b"\xed\xab\xee\xdb": f"an RPM package, {_UNPACK_IT}",
    b"7z\xbc\xaf\x27\x1c": f"a 7-Zip archive, {_UNPACK_IT}",
    b"Rar!\x1a\x07": f"a RAR archive, {_UNPACK_IT}",
    b"hsqs": f"a SquashFS image, {_UNPACK_IT}",
    b"MSCF\0\0\0\0": f"a cabinet file, {_UNPACK_IT}",
    b"07070100": f"a cpio archive, {_UNPACK_IT}",
    b"LZIP\x01": f"an lzip file, {_UNPACK_IT}",
    b"\x1f\x9d\x90": f"a file of Unix compress, {_UNPACK_IT}",
    ar_archive.THIN_MAGIC: "a thin archive, which only names its members; give fatbin those",
    b"version https://git-lfs": "a Git LFS pointer, and not the file; run git lfs pull",
}
_LZMA = re.compile(rb"\x5d\0\0..\xff{8}", re.DOTALL)
_APPIMAGE = re.compile(rb"\x7fELF....AI[\1\2]", re.DOTALL)
#: The record that ends its archive: a magic number, four numbers, and the name of Python's library.
_PYINSTALLER = re.compile(rb"MEI\x0c\x0b\x0a\x0b\x0e.{16}(lib)?[Pp]ython", re.DOTALL)


def format_of(head: Buffer) -> PackageFormat | None:
    return next((package for package in FORMATS if package.matches(head)), None)


def why_unsupported(data: Buffer) -> str | None:
    """If this is a package that no row of `FORMATS` takes, a clause that says so, and what to do."""
    for magic, what in _UNSUPPORTED.items():
        if starts_with(data, magic):
            return f"it is {what}"
    if _LZMA.match(data):
        return f"it is an LZMA file, {_UNPACK_IT}"
    if starts_with(data, b"#!") and re.search(b"\0", data) and not format_of(data):
        return f"it is a script with a payload, such as an installer or an Apptainer image, {_UNPACK_IT}"
    if _APPIMAGE.match(data):
        return f"it is an AppImage, {_UNPACK_IT}"
    if starts_with(data, elf.MAGIC, b"MZ") and _PYINSTALLER.search(data[-HEAD_SIZE:]):
        return "it is a PyInstaller program, whose archive fatbin cannot open; check the files that it was made from"
    return None
