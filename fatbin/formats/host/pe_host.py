"""A Windows program or DLL, as lief reads it. lief is slow to import, so that waits until such a file is met."""

from __future__ import annotations

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, starts_with, text
from fatbin.formats.host.host_file import FATBINS, PRELINK_FATBINS, WRAPPERS, HostFile, Region

DOS_MAGIC = b"MZ"

_PE_MAGIC = b"PE\0\0"
#: Where the DOS header keeps the offset of the PE header.
_PE_OFFSET_FIELD = slice(0x3C, 0x40)
_OPTIONAL_HEADER_OFFSET = 24
#: Those of PE32 and PE32+.
_OPTIONAL_HEADER_MAGICS = (b"\x0b\x01", b"\x0b\x02")
#: Room for the PE header and 1,500 sections.
_HEADERS_SIZE = 1 << 16
#: PE cuts the names of sections to eight letters.
_FULL_NAMES = {name[:8]: name for name in (FATBINS, PRELINK_FATBINS, WRAPPERS)}


def is_pe(data: Buffer) -> bool:
    return starts_with(data, DOS_MAGIC) and starts_with(memoryview(data)[_header_offset(data) :], _PE_MAGIC)


def read_pe(data: Buffer) -> HostFile:
    import lief

    lief.disable_leak_warning()  # It takes objects that are not collected at exit for a leak, and lists them all.
    # lief would copy every section. It is given the headers alone, and kept from complaining of the rest.
    headers = bytes(data[: _header_offset(data) + _HEADERS_SIZE])
    config = lief.PE.ParserConfig()
    config.parse_exports = config.parse_imports = config.parse_reloc = False
    config.parse_rsrc = config.parse_signature = False
    with lief.logging.level_scope(lief.logging.LEVEL.OFF):
        file = lief.PE.parse(headers, config)
    if file is None or len(file.sections) != file.header.numberof_sections or not _has_known_magic(headers):
        raise FormatError("the PE header is damaged or cut short")
    regions = []
    for section in file.sections:
        if section.sizeof_raw_data:
            name = section.name if isinstance(section.name, str) else text(section.name)
            address = file.imagebase + section.virtual_address
            regions.append(Region(_FULL_NAMES.get(name, name), section.offset, section.sizeof_raw_data, address))
    return HostFile(data, regions)


def _has_known_magic(headers: bytes) -> bool:
    """lief takes any other for one of the two, and would then misread the image's base address."""
    return headers[_header_offset(headers) + _OPTIONAL_HEADER_OFFSET :].startswith(_OPTIONAL_HEADER_MAGICS)


def _header_offset(data: Buffer) -> int:
    return int.from_bytes(data[_PE_OFFSET_FIELD], "little")
