"""The symbols and relocations of a host ELF file, as pyelftools reads them.

A large library has a million of them, and pyelftools takes 7 to 35 microseconds over each. We need a few dozen.
So each search looks down one column of the raw table to find its rows, and pyelftools decodes those rows.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, cast

from elftools.elf.elffile import ELFFile

from fatbin.errors import FormatError
from fatbin.formats import elf
from fatbin.formats.buffers import Buffer, BufferFile, align_down

#: Symbols and relocations are both this long.
_ROW_SIZE = 24
_INDEXED_BLOCK = 1 << 20
_SYMBOL_TABLES = (elf.SHT_SYMTAB, elf.SHT_DYNSYM)


class _Column(NamedTuple):
    offset: int
    #: As `struct` spells its type.
    code: Any


_SYMBOL_SECTION = _Column(6, "H")
_RELOCATION_PLACE = _Column(0, "Q")
_RELOCATION_SYMBOL = _Column(12, "I")
_RELOCATION_ADDEND = _Column(16, "q")


class HostSymbol(NamedTuple):
    #: The index of its table's section, its own index in that table, and its offset in the file.
    table: int
    row: int
    offset: int
    name: str
    #: The index of the section that defines it, if one does.
    section: int | None
    value: int
    size: int
    is_local: bool
    is_section: bool

    def patch(self, section: int, value: int, size: int) -> tuple[int, bytes]:
        """Where in the file to write what, to give the symbol these fields."""
        return self.offset + _SYMBOL_SECTION.offset, struct.pack("<HQQ", section, value, size)


class HostRelocation(NamedTuple):
    #: The index of its table's section, and its offset in the file.
    table: int
    offset: int
    #: What it fills in: an address, or in an object, an offset in the section that the table applies to.
    place: int
    type: int
    #: The row of its symbol, or 0 for none.
    symbol: int
    addend: int

    def patch(self, addend: int) -> tuple[int, bytes]:
        """Where in the file to write what, to give the relocation this addend."""
        return self.offset + _RELOCATION_ADDEND.offset, struct.pack("<q", addend)


@contextmanager
def elftools_errors() -> Iterator[None]:
    """On a damaged file, pyelftools lets the errors of every layer below it through."""
    try:
        yield
    except Exception as error:
        raise FormatError(f"its ELF tables are damaged ({error})") from None


def open_elf(data: Buffer) -> ELFFile:
    return ELFFile(cast("IO[bytes]", BufferFile(data)))


class ElfTables:
    """A table is named by the index of its section."""

    def __init__(self, file: elf.Elf) -> None:
        self._layout = file
        with elftools_errors():
            self._file = open_elf(file.data)
        self._opened: dict[int, Any] = {}
        #: By table and block of places.
        self._rows_by_place: dict[tuple[int, int], dict[int, int]] = {}

    def symbols_in(self, sections: Collection[int]) -> list[HostSymbol]:
        """The symbols, of every table, that these sections define."""
        return [
            self._symbol(table, row)
            for table, header in enumerate(self._layout.sections)
            if header.type in _SYMBOL_TABLES
            for row, section in enumerate(self._column(table, _SYMBOL_SECTION))
            if section in sections
        ]

    def dynamic_names(self, tag: str) -> list[str]:
        """The values of "DT_NEEDED" or "DT_SONAME"."""
        with elftools_errors():
            segments: list[Any] = list(self._file.iter_segments("PT_DYNAMIC"))
            # A file of separate debugging information keeps the segment, and none of its content.
            entries = [entry for segment in segments if segment["p_filesz"] for entry in segment.iter_tags(tag)]
            return [getattr(entry, tag.removeprefix("DT_").lower()) for entry in entries]

    def symbol_of(self, relocation: HostRelocation) -> HostSymbol:
        return self._symbol(self._layout.sections[relocation.table].link, relocation.symbol)

    def relocation_at(self, table: int, place: int) -> HostRelocation | None:
        """Only the places near those that are asked for are indexed: all of cuBLASLt's would take 120 MB."""
        start = align_down(place, _INDEXED_BLOCK)
        if (table, start) not in self._rows_by_place:
            end = start + _INDEXED_BLOCK
            places = enumerate(self._column(table, _RELOCATION_PLACE))
            self._rows_by_place[table, start] = {other: row for row, other in places if start <= other < end}
        row = self._rows_by_place[table, start].get(place)
        return None if row is None else self._relocation(table, row)

    def relocations_against(self, table: int, symbol_rows: Collection[int]) -> list[HostRelocation]:
        symbols = self._column(table, _RELOCATION_SYMBOL)
        return [self._relocation(table, row) for row, symbol in enumerate(symbols) if symbol in symbol_rows]

    def relocations_into(self, table: int, addresses: range) -> list[HostRelocation]:
        """Those that have no symbol, and whose addend is one of `addresses`."""
        addends = self._column(table, _RELOCATION_ADDEND)
        found = (self._relocation(table, row) for row, addend in enumerate(addends) if addend in addresses)
        return [relocation for relocation in found if not relocation.symbol]

    def _column(self, table: int, column: _Column) -> Sequence[int]:
        content = self._layout.content(self._layout.sections[table])
        whole_rows = content[: len(content) - len(content) % _ROW_SIZE]
        width = struct.calcsize(column.code)
        values: Sequence[int] = whole_rows.cast(column.code)[column.offset // width :: _ROW_SIZE // width]
        return values

    def _open(self, table: int) -> Any:
        if table not in self._opened:
            self._opened[table] = self._file.get_section(table)
        return self._opened[table]

    def _row_offset(self, table: int, row: int) -> int:
        header = self._layout.section(table)
        if header.entry_size != _ROW_SIZE or (row + 1) * _ROW_SIZE > header.size:
            raise FormatError("a table of symbols or relocations is damaged")
        return header.offset + row * _ROW_SIZE

    def _symbol(self, table: int, row: int) -> HostSymbol:
        offset = self._row_offset(table, row)
        with elftools_errors():
            symbol = self._open(table).get_symbol(row)
        section = symbol["st_shndx"]  # pyelftools gives a name, such as "SHN_UNDEF", for what is no section.
        is_defined = isinstance(section, int) and section < len(self._layout.sections)
        return HostSymbol(
            table,
            row,
            offset,
            name=symbol.name,
            section=section if is_defined else None,
            value=symbol["st_value"],
            size=symbol["st_size"],
            is_local=symbol["st_info"]["bind"] == "STB_LOCAL",
            is_section=symbol["st_info"]["type"] == "STT_SECTION",
        )

    def _relocation(self, table: int, row: int) -> HostRelocation:
        offset = self._row_offset(table, row)
        with elftools_errors():
            entry = self._open(table).get_relocation(row)
        return HostRelocation(
            table,
            offset,
            place=entry["r_offset"],
            type=entry["r_info_type"],
            symbol=entry["r_info_sym"],
            addend=entry["r_addend"],
        )
