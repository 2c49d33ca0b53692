"""A Windows program or DLL, as lief reads it. lief is slow to import, so that waits until such a file is met."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, starts_with, text, unpack
from fatbin.formats.host.host_file import FATBINS, PRELINK_FATBINS, WRAPPERS, HostFile, Region

if TYPE_CHECKING:
    import lief

DOS_MAGIC = b"MZ"

_PE_MAGIC = b"PE\0\0"
#: Where the DOS header keeps the offset of the PE header.
_PE_OFFSET_FIELD = slice(0x3C, 0x40)
_OPTIONAL_HEADER_OFFSET = 24
_CHECKSUM_OFFSET = _OPTIONAL_HEADER_OFFSET + 64
#: Those of PE32 and PE32+.
_OPTIONAL_HEADER_MAGICS = (b"\x0b\x01", b"\x0b\x02")
#: Room for the PE header and 1,500 sections.
_HEADERS_SIZE = 1 << 16
#: PE cuts the names of sections to eight letters.
_FULL_NAMES = {name[:8]: name for name in (FATBINS, PRELINK_FATBINS, WRAPPERS)}
_PROCESSORS = {0x8664: "x86_64", 0xAA64: "aarch64"}
_EXECUTABLE = 0x20000000
#: Of an entry in the table of imported DLLs we need one field: the address of the name.
_IMPORT = struct.Struct("<12xI4x")
_MOST_IMPORTS = 4096
_LONGEST_NAME = 260


class PeHost(HostFile):
    """lief would need a copy of the whole file to list its imports, so that table is read here."""

    def __init__(
        self, data: Buffer, regions: list[Region], machine: int, base: int, imports: int, is_signed: bool
    ) -> None:
        super().__init__(data, regions)
        self._machine = machine
        self._base = base
        self._imports = imports
        self.is_signed = is_signed

    @property
    def checksum_offset(self) -> int:
        return _header_offset(self.data) + _CHECKSUM_OFFSET

    @property
    def processor(self) -> str:
        return f"Windows {_PROCESSORS.get(self._machine, '')}".strip()

    def needed_libraries(self, containing: str) -> list[str]:
        return [name for name in self._imported() if containing in name.lower()]

    def _imported(self) -> Iterator[str]:
        table = self.offset_of(self._base + self._imports) if self._imports else None
        if table is None:
            return
        for index in range(_MOST_IMPORTS):
            (address,) = unpack(_IMPORT, self.data, table + index * _IMPORT.size, "the table of imports")
            name = self.offset_of(self._base + address) if address else None
            if name is None:
                return
            yield text(bytes(self.data[name : name + _LONGEST_NAME]).partition(b"\0")[0])


def is_pe(data: Buffer) -> bool:
    return starts_with(data, DOS_MAGIC) and starts_with(memoryview(data)[_header_offset(data) :], _PE_MAGIC)


def read_pe(data: Buffer) -> HostFile:
    import lief

    # lief would copy every section, so it is given the headers alone.
    headers = bytes(data[: _header_offset(data) + _HEADERS_SIZE])
    file = _parse(headers)
    if file is None or len(file.sections) != file.header.numberof_sections or not _has_known_magic(headers):
        raise FormatError("the PE header is damaged or cut short")
    regions = []
    for section in file.sections:
        if section.sizeof_raw_data:
            name = section.name if isinstance(section.name, str) else text(section.name)
            address = file.imagebase + section.virtual_address
            is_data = not section.characteristics & _EXECUTABLE
            full_name = _FULL_NAMES.get(name, name)
            regions.append(Region(full_name, section.offset, section.sizeof_raw_data, address, is_data))
    imports = file.data_directory(lief.PE.DataDirectory.TYPES.IMPORT_TABLE)
    machine = int.from_bytes(headers[_header_offset(headers) + len(_PE_MAGIC) :][:2], "little")
    certificates = file.data_directory(lief.PE.DataDirectory.TYPES.CERTIFICATE_TABLE)
    is_signed = certificates is not None and certificates.size > 0
    return PeHost(data, regions, machine, file.imagebase, imports.rva if imports else 0, is_signed)


def checksum_of(path: str) -> int:
    """The checksum that the header of this file should have."""
    file = _parse(path)
    if file is None:
        raise FormatError("lief cannot read the result")
    return file.compute_checksum()


def _parse(source: bytes | str) -> lief.PE.Binary | None:
    """Read the headers and sections, from bytes or a path. lief is kept from complaining of what it is not given."""
    import lief

    lief.disable_leak_warning()  # It takes objects that are not collected at exit for a leak, and lists them all.
    config = lief.PE.ParserConfig()
    config.parse_exports = config.parse_imports = config.parse_reloc = False
    config.parse_rsrc = config.parse_signature = False
    with lief.logging.level_scope(lief.logging.LEVEL.OFF):
        return lief.PE.parse(source, config)


def _has_known_magic(headers: bytes) -> bool:
    """lief takes any other for one of the two, and would then misread the image's base address."""
    return headers[_header_offset(headers) + _OPTIONAL_HEADER_OFFSET :].startswith(_OPTIONAL_HEADER_MAGICS)


def _header_offset(data: Buffer) -> int:
    return int.from_bytes(data[_PE_OFFSET_FIELD], "little")
