"""Writing a static library or a wheel again, with some of its members replaced."""

from __future__ import annotations

import base64
import copy
import csv
import hashlib
import io
import re
import struct
import zipfile
from collections.abc import Callable
from typing import IO

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, Window, cut, unpack
from fatbin.formats.locate import HEAD_SIZE
from fatbin.formats.packages import zip_archive as archives
from fatbin.formats.packages.zip_archive import AR_HEADER_SIZE
from fatbin.formats.scan import may_hold_device_code
from fatbin.rewrite.patchwork import Pieces, UnsafeError

#: Takes a member's content and name, and returns its new content, or None to leave it.
Replace = Callable[[Window, str], Buffer | None]

_INDEX_WIDTHS = {"/": 4, "/SYM64/": 8}
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_EXTRA = struct.Struct("<HH")
_ZIP64_EXTRA = 1
_SIZES_FOLLOW = 0x8


def rewrite_library(data: Window, replace: Replace) -> Pieces | None:
    """None if no member changes. The index gives each symbol's member by its offset, so it is brought up to date."""
    members = list(archives.ar_members(data.view))
    new = {m: replace(data.part(m.offset, m.size), m.name) for m in members if not m.name.startswith("/")}
    if not any(new.values()):
        return None
    headers = [bytes(data.view[member.offset - AR_HEADER_SIZE : member.offset]) for member in members]
    if any(header[58:] != b"`\n" or header[:9] == b"__.SYMDEF" for header in headers):
        raise UnsafeError("it is an archive in BSD's format, and fatbin rewrites only GNU's")
    contents = [new.get(member) or data.view[member.offset : member.offset + member.size] for member in members]
    moved, position = {}, len(archives.AR_MAGIC)
    for member, content in zip(members, contents, strict=True):
        moved[member.offset - AR_HEADER_SIZE] = position
        position += AR_HEADER_SIZE + len(content) + len(content) % 2
    pieces: Pieces = [archives.AR_MAGIC]
    for member, header, content in zip(members, headers, contents, strict=True):
        if member.name in _INDEX_WIDTHS:
            content = _reindexed(content, _INDEX_WIDTHS[member.name], moved)
        pieces += (header[:48], b"%-10d`\n" % len(content), content, b"\n" * (len(content) % 2))
    return pieces


def _reindexed(index: Buffer, width: int, moved: dict[int, int]) -> bytes:
    table = cut(index, width, int.from_bytes(index[:width], "big") * width, "the archive's index")
    try:
        offsets = [
            moved[int.from_bytes(table[n : n + width], "big")].to_bytes(width, "big")
            for n in range(0, len(table), width)
        ]
    except (KeyError, OverflowError):
        raise UnsafeError("its index is damaged, or it would outgrow its index; run ranlib on it") from None
    return b"".join((index[:width], *offsets, index[width + len(table) :]))


def rewrite_zip(data: Buffer, replace: Replace, output: IO[bytes]) -> None:
    """Members keep their order, dates and modes, and those that do not change are not even unpacked.

    A wheel's RECORD goes last, with the new hashes and sizes.
    """
    source = archives.open_zip(data)
    digests: dict[str, tuple[str, int]] = {}
    members = sorted(source.infolist(), key=lambda member: bool(_RECORD.fullmatch(member.filename)))
    if len({member.filename for member in members}) < len(members):
        raise UnsafeError("it has two members of one name")
    with zipfile.ZipFile(output, "w") as written:
        written.comment = source.comment
        for member in members:
            is_record = bool(digests and _RECORD.fullmatch(member.filename))
            with archives.open_member(source, member) as file:
                head = file.read(HEAD_SIZE)
                content = (
                    archives.read_member(file, head, member.file_size)
                    if is_record or may_hold_device_code(head)
                    else b""
                )
            new = (
                _updated_record(bytes(content), digests)
                if is_record
                else replace(Window(content), member.filename)
                if content
                else None
            )
            if new is None:
                _copy_packed(data, member, written, output)
                continue
            digests[member.filename] = _digest(new), len(new)
            described = _described(member)
            described.file_size = len(new)
            with written.open(described, "w") as target:
                for start in range(0, len(new), 1 << 20):
                    target.write(new[start : start + (1 << 20)])
    if digests and any(
        _RECORD.fullmatch(m.filename.removesuffix(".jws").removesuffix(".p7s")) and m.filename not in digests
        for m in members
    ):
        raise UnsafeError("it is signed, and the signature would no longer hold")
    output.flush()
    _read_back(output, [member.filename for member in members], digests)


def _digest(data: Buffer) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def _updated_record(record: bytes, digests: dict[str, tuple[str, int]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n" if b"\r\n" in record else "\n")
    try:
        for row in csv.reader(io.StringIO(record.decode(), newline="")):
            writer.writerow([row[0], *digests[row[0]]] if row and row[0] in digests else row)
    except (UnicodeDecodeError, csv.Error) as error:
        raise FormatError(f"its RECORD is damaged ({error})") from None
    return text.getvalue().encode()


def _described(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    """A copy, without what describes the member's old place: zipfile adds its own ZIP64 field."""
    described, position = copy.copy(member), 0
    described.flag_bits &= ~_SIZES_FOLLOW
    described.extra = b""
    while position + _EXTRA.size <= len(member.extra):
        kind, size = _EXTRA.unpack_from(member.extra, position)
        described.extra += member.extra[position : position + _EXTRA.size + size] * (kind != _ZIP64_EXTRA)
        position += _EXTRA.size + size
    return described


def _copy_packed(data: Buffer, member: zipfile.ZipInfo, written: zipfile.ZipFile, output: IO[bytes]) -> None:
    """zipfile has no call for this, and packing a gigabyte again would take a minute."""
    _, name_size, extra_size = unpack(_LOCAL_HEADER, data, member.header_offset, "a zip member's header")
    start = member.header_offset + _LOCAL_HEADER.size + name_size + extra_size
    described = _described(member)
    described.header_offset = output.tell()
    output.write(described.FileHeader())
    output.write(cut(data, start, member.compress_size, "a zip member"))
    written.filelist.append(described)
    written.start_dir = output.tell()


def _read_back(output: IO[bytes], names: list[str], digests: dict[str, tuple[str, int]]) -> None:
    with archives.zip_errors(), zipfile.ZipFile(output) as written:
        if damaged := written.testzip():
            raise FormatError(f"its member {damaged} is damaged")
        if written.namelist() != names or any(written.getinfo(n).file_size != size for n, (_, size) in digests.items()):
            raise UnsafeError("the result does not have the members that it should")
