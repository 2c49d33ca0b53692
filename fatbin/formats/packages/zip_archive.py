"""Wheels and other zip files, through `zipfile`, which is imported when the first is met."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import Buffer, BufferFile, Window, starts_with
from fatbin.formats.packages.member import Member, UnpackBudget, Unpacking, Wanted, read_if_wanted

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

#: The second is an archive with no members.
_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")
#: Of the record that ends a zip file we need the magic number, and the size of the directory before it.
_END_RECORD = struct.Struct("<4s8xI6x")
#: A zip file that can be run, as zipapp and pex make it.
_AFTER_SHEBANG = re.compile(rb"#![^\n]{1,200}\nPK\x03\x04")
#: zipfile unpacks these with no bound on memory, whatever size the member claims.
_UNBOUNDED_METHODS = {12: "bzip2", 14: "LZMA"}
#: The ZIP64 end record starts with its magic number and its size. Only two short records and a comment follow it.
_ZIP64_END = b"PK\x06\x06" + (44).to_bytes(8, "little")
_ZIP64_END_REACH = (1 << 16) + 128
_ZIP64_COUNT_FIELD = slice(20, 28)


def is_zip(head: Buffer) -> bool:
    return starts_with(head, *_MAGICS)


def is_zipapp(head: Buffer) -> bool:
    return _AFTER_SHEBANG.match(head) is not None


def ends_with_zip(data: Buffer) -> bool:
    """Whether a zip file with no comment has been appended, as to a program that carries its own files."""
    end_record = bytes(data[-_END_RECORD.size :])
    if len(end_record) < _END_RECORD.size:
        return False
    magic, directory_size = _END_RECORD.unpack(end_record)
    directory = len(data) - _END_RECORD.size - directory_size
    return bool(magic == _MAGICS[1] and directory >= 0 and starts_with(data[directory:], b"PK\x01\x02"))


def members(data: Window, unpacking: Unpacking) -> Iterator[Member]:
    archive = open_zip(data.view, unpacking.budget)
    for info in archive.infolist():
        share = info.header_offset / len(data.view)
        yield Member(info.filename, partial(read_member, archive, info), share, deflated=bool(info.compress_type))


def open_zip(data: Buffer, budget: UnpackBudget) -> ZipFile:
    import zipfile

    # zipfile reads the whole directory at once, so a huge one has to be refused before that.
    UnpackBudget().take(_zip64_member_count(data), 0)
    with zip_errors():
        archive = zipfile.ZipFile(BufferFile(data))
    infos = archive.infolist()
    budget.take(len(infos), sum(info.file_size for info in infos))
    return archive


def read_member(archive: ZipFile, info: ZipInfo, wanted: Wanted) -> Window | None:
    if method := _UNBOUNDED_METHODS.get(info.compress_type):
        raise FormatError(f"it is packed with {method}; unzip it first, or zip it with deflate, as wheels are")
    with zip_errors(), archive.open(info) as file:
        return read_if_wanted(file, wanted)


@contextmanager
def zip_errors() -> Iterator[None]:
    """zipfile lets the errors of every layer below it through."""
    import zipfile
    import zlib

    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError) as error:
        raise FormatError(f"the zip file is damaged or cut short ({error})") from None
    except (NotImplementedError, RuntimeError) as error:
        raise FormatError(f"the zip file is encrypted, or packed in a way that Python cannot read ({error})") from None
    except OSError as error:
        raise FormatError(f"cannot unpack it: {error.strerror or error}") from None


def _zip64_member_count(data: Buffer) -> int:
    _, found, record = bytes(data[-_ZIP64_END_REACH:]).rpartition(_ZIP64_END)
    return int.from_bytes(record[_ZIP64_COUNT_FIELD], "little") if found else 0
