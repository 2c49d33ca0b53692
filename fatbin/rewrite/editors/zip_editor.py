"""Writing a wheel, or any zip file, again with some of its members replaced."""

from __future__ import annotations

import base64
import copy
import csv
import hashlib
import io
import re
import struct
from collections.abc import Mapping
from typing import IO, NamedTuple
from zipfile import ZipFile, ZipInfo

from fatbin.errors import FormatError, reading
from fatbin.formats.buffers import Buffer, BufferFile, cut, unpack
from fatbin.formats.packages import zip_archive
from fatbin.formats.packages.member import UnpackBudget
from fatbin.formats.packages.registry import ZIP, format_of, why_unsupported
from fatbin.formats.scan import may_hold_device_code
from fatbin.rewrite.editors.editor import Editor, InputFile, RewriteContext
from fatbin.rewrite.patchwork import UnsafeError

_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")
_RECORD_SIGNATURE = re.compile(_RECORD.pattern + r"\.(jws|p7s)")
#: Of a member's local header we need the last two fields: the sizes of its name and its extra fields.
_LOCAL_HEADER = struct.Struct("<26xHH")
_EXTRA_HEADER = struct.Struct("<HH")
_ZIP64_EXTRA = 1
_SIZES_FOLLOW = 0x8
_WRITE_SIZE = 1 << 20


class _RecordRow(NamedTuple):
    """What a wheel's RECORD says of a member."""

    digest: str
    size: int


class ZipEditor(Editor):
    """Members keep their order, dates and modes, and those that do not change are not even unpacked.

    A wheel's RECORD goes last, with the new hashes and sizes.
    """

    def __init__(self, source: InputFile, context: RewriteContext) -> None:
        super().__init__(source, context)
        self._names: list[str] = []
        self._replaced: dict[str, _RecordRow] = {}

    @staticmethod
    def matches(head: Buffer) -> bool:
        return format_of(head) is ZIP

    def write(self, output: IO[bytes]) -> bool:
        if self.source.parent is not None:
            raise UnsafeError("it is an archive inside an archive; rewrite it by itself")
        with reading(self.source.path):
            self._write_members(output)
        return True

    def check(self, written: InputFile) -> None:
        with reading(written.path), zip_archive.zip_errors(), ZipFile(BufferFile(written.data.view)) as archive:
            if damaged := archive.testzip():
                raise FormatError(f"its member {damaged} is damaged")
            sizes = {info.filename: info.file_size for info in archive.infolist()}
        if list(sizes) != self._names or any(sizes[name] != row.size for name, row in self._replaced.items()):
            raise UnsafeError("the result does not have the members that it should")

    def _write_members(self, output: IO[bytes]) -> None:
        data = self.source.data.view
        old = zip_archive.open_zip(data, UnpackBudget())
        infos = sorted(old.infolist(), key=_is_record)
        self._names = [info.filename for info in infos]
        if len(set(self._names)) < len(self._names):
            raise UnsafeError("it has two members of one name")
        with ZipFile(output, "w") as new:
            new.comment = old.comment
            for info in infos:
                content = self._new_content(old, info)
                if content is None:
                    _copy_packed(data, info, new, output)
                else:
                    _pack(content, info, new)
                    self._replaced[info.filename] = _RecordRow(_digest(content), len(content))
        if self._replaced and any(map(_RECORD_SIGNATURE.fullmatch, self._names)):
            raise UnsafeError("it is signed, and the signature would no longer hold")

    def _new_content(self, archive: ZipFile, info: ZipInfo) -> Buffer | None:
        """One member that cannot be changed does not stop the others."""
        is_stale_record = _is_record(info) and bool(self._replaced)
        content = zip_archive.read_member(archive, info, lambda head: is_stale_record or may_hold_device_code(head))
        if content is None:
            return None
        if is_stale_record:
            return _updated_record(bytes(content.view), self._replaced)
        member = self.source.member(content, info.filename)
        if cause := why_unsupported(content.view):
            self.context.note(f"{member.path} was left as it was: {cause}")
            return None
        try:
            return self.context.rewrite_member(member)
        except UnsafeError as error:
            self.context.skip_member(member, error)
            return None


def _is_record(info: ZipInfo) -> bool:
    return _RECORD.fullmatch(info.filename) is not None


def _digest(data: Buffer) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def _updated_record(record: bytes, replaced: Mapping[str, _RecordRow]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n" if b"\r\n" in record else "\n")
    try:
        for row in csv.reader(io.StringIO(record.decode(), newline="")):
            if row and row[0] in replaced:
                row = [row[0], *map(str, replaced[row[0]])]
            writer.writerow(row)
    except (UnicodeDecodeError, csv.Error) as error:
        raise FormatError(f"its RECORD is damaged ({error})") from None
    return text.getvalue().encode()


def _info_for_copy(info: ZipInfo) -> ZipInfo:
    """A copy, without what describes the member's old place: zipfile adds its own ZIP64 field."""
    new = copy.copy(info)
    new.flag_bits &= ~_SIZES_FOLLOW
    new.extra = b""
    position = 0
    while position + _EXTRA_HEADER.size <= len(info.extra):
        kind, size = _EXTRA_HEADER.unpack_from(info.extra, position)
        end = position + _EXTRA_HEADER.size + size
        if kind != _ZIP64_EXTRA:
            new.extra += info.extra[position:end]
        position = end
    return new


def _pack(content: Buffer, info: ZipInfo, archive: ZipFile) -> None:
    new = _info_for_copy(info)
    new.file_size = len(content)
    with archive.open(new, "w") as member:
        for start in range(0, len(content), _WRITE_SIZE):
            member.write(content[start : start + _WRITE_SIZE])


def _copy_packed(data: Buffer, info: ZipInfo, archive: ZipFile, output: IO[bytes]) -> None:
    """zipfile has no call for this, and packing a gigabyte again would take a minute."""
    name_size, extra_size = unpack(_LOCAL_HEADER, data, info.header_offset, "a zip member's header")
    start = info.header_offset + _LOCAL_HEADER.size + name_size + extra_size
    new = _info_for_copy(info)
    new.header_offset = output.tell()
    output.write(new.FileHeader())
    output.write(cut(data, start, info.compress_size, "a zip member"))
    archive.filelist.append(new)
    archive.start_dir = output.tell()
