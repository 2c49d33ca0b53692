"""Writing a wheel, or any zip file, again with some of its members replaced."""

from __future__ import annotations

import copy
import re
import struct
from typing import IO
from zipfile import ZipFile, ZipInfo

from fatbin.errors import FormatError, reading
from fatbin.formats.buffers import Buffer, BufferFile, cut, unpack
from fatbin.formats.packages import zip_archive
from fatbin.formats.packages.member import UnpackBudget, whole
from fatbin.formats.packages.registry import ZIP, format_of, why_unsupported
from fatbin.formats.scan import may_hold_device_code
from fatbin.rewrite.dist_info import HISTORY, RecordRow, updated_history, updated_record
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


class ZipEditor(Editor):
    """Members keep their order, dates and modes, and those that do not change are not even unpacked.

    A wheel's RECORD goes last, with the new hashes and sizes, and our history of what was done goes just before it.
    """

    def __init__(self, source: InputFile, context: RewriteContext) -> None:
        super().__init__(source, context)
        self._names: list[str] = []
        self._replaced: dict[str, RecordRow] = {}

    @staticmethod
    def matches(head: Buffer) -> bool:
        return format_of(head) is ZIP

    def write(self, output: IO[bytes]) -> bool:
        if self.source.parent is not None:
            raise UnsafeError("it is an archive inside an archive; rewrite it by itself")
        with reading(self.source.path):
            self._write_members(output)
        return bool(self._replaced)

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
        names = old.namelist()
        if len(set(names)) < len(names):
            raise UnsafeError("it has two members of one name")
        records = [name for name in names if _RECORD.fullmatch(name)]
        metadata = {*records, *map(_history_beside, records)}
        with ZipFile(output, "w") as new:
            new.comment = old.comment
            for info in old.infolist():
                if info.filename in metadata:
                    continue
                content = self._new_content(old, info)
                if content is None:
                    _copy_packed(data, info, new, output)
                else:
                    self._replace(content, info, new)
                self._names.append(info.filename)
            for record in records if self._replaced else ():
                self._write_metadata(old, old.getinfo(record), new)
        if self._replaced and any(map(_RECORD_SIGNATURE.fullmatch, names)):
            raise UnsafeError("it is signed, and the signature would no longer hold")

    def _new_content(self, archive: ZipFile, info: ZipInfo) -> Buffer | None:
        """One member that cannot be changed does not stop the others."""
        content = zip_archive.read_member(archive, info, may_hold_device_code)
        if content is None:
            return None
        member = self.source.member(content, info.filename)
        if cause := why_unsupported(content.view):
            self.context.note(f"{member.path} was left as it was: {cause}")
            return None
        return self.context.try_member(member)

    def _write_metadata(self, old: ZipFile, record: ZipInfo, new: ZipFile) -> None:
        """The history gets the date and mode of the RECORD, so that one input always gives the same bytes."""
        history = copy.copy(record)
        history.filename = _history_beside(record.filename)
        earlier = _read(old, old.getinfo(history.filename)) if history.filename in old.NameToInfo else None
        self._replace(updated_history(earlier, self.context.job, self._replaced), history, new)
        self._replace(updated_record(_read(old, record), self._replaced, history.filename), record, new)
        self._names += [history.filename, record.filename]

    def _replace(self, content: Buffer, info: ZipInfo, archive: ZipFile) -> None:
        _pack(content, info, archive)
        self._replaced[info.filename] = RecordRow.of(content)


def _history_beside(record: str) -> str:
    return record.removesuffix("RECORD") + HISTORY


def _read(archive: ZipFile, info: ZipInfo) -> bytes:
    content = zip_archive.read_member(archive, info, whole)
    return bytes(content.view) if content else b""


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
