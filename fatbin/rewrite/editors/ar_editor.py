"""Writing a static library again, with some of its objects replaced."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import IO

from fatbin.formats.buffers import Buffer, align, cut
from fatbin.formats.host.detect import is_host_file
from fatbin.formats.packages import ar_archive
from fatbin.formats.packages.ar_archive import HEADER, HEADER_END, ArEntry
from fatbin.formats.packages.registry import STATIC_LIBRARY, format_of
from fatbin.rewrite.editors.editor import Editor
from fatbin.rewrite.patchwork import UnsafeError

#: The two forms of GNU's symbol index, by name, with the width of their numbers.
_INDEX_WIDTHS = {"/": 4, "/SYM64/": 8}
_BSD_INDEX = b"__.SYMDEF"


class ArEditor(Editor):
    @staticmethod
    def matches(head: Buffer) -> bool:
        return format_of(head) is STATIC_LIBRARY

    def write(self, output: IO[bytes]) -> bool:
        self.context.prepare(self.source)
        data = self.source.data.view
        entries = list(ar_archive.read_entries(data))
        replaced = {entry: new for entry in entries if (new := self._rewrite_object(entry)) is not None}
        if not replaced:
            return False
        contents = {entry: replaced.get(entry, data[entry.offset :][: entry.size]) for entry in entries}
        moved = _new_offsets(entries, contents)
        output.write(ar_archive.MAGIC)
        for entry, content in contents.items():
            name, attributes, _, end = HEADER.unpack_from(data, entry.offset - HEADER.size)
            if end != HEADER_END or name.startswith(_BSD_INDEX):
                raise UnsafeError("it is an archive in BSD's format, and fatbin rewrites only GNU's")
            if entry.name in _INDEX_WIDTHS:
                content = _reindexed(content, _INDEX_WIDTHS[entry.name], moved)
            output.write(HEADER.pack(name, attributes, b"%-10d" % len(content), HEADER_END))
            output.write(content)
            if len(content) % 2:
                output.write(b"\n")
        return True

    def _rewrite_object(self, entry: ArEntry) -> Buffer | None:
        content = self.source.data.part(entry.offset, entry.size)
        if not entry.is_file:
            return None
        member = self.source.member(content, entry.name)
        if not is_host_file(content.view):
            if any(container.path == member.path for container in self.source.scanned.containers):
                self.context.note(f"{member.path} was left as it was: it is not an object file")
            return None
        new = self.context.rewrite_member(member)
        # A copy, since a large library has more objects than a process may have files mapped.
        return None if new is None else bytes(new)


def _new_offsets(entries: Sequence[ArEntry], contents: Mapping[ArEntry, Buffer]) -> dict[int, int]:
    """Where each member's header goes, by where it was."""
    moved = {}
    position = len(ar_archive.MAGIC)
    for entry in entries:
        moved[entry.offset - HEADER.size] = position
        position += HEADER.size + align(len(contents[entry]), 2)
    return moved


def _reindexed(index: Buffer, width: int, moved: Mapping[int, int]) -> bytes:
    """An index has a count, the offset of each symbol's member, and the symbols' names."""
    count = int.from_bytes(index[:width], "big")
    table = cut(index, width, count * width, "the archive's index")
    old_offsets = [int.from_bytes(table[start : start + width], "big") for start in range(0, len(table), width)]
    try:
        new_table = b"".join(moved[offset].to_bytes(width, "big") for offset in old_offsets)
    except (KeyError, OverflowError):
        raise UnsafeError("its index is damaged, or it would outgrow its index; run ranlib on it") from None
    return b"".join((index[:width], new_table, index[width + len(table) :]))
