"""A bundle as something that a linker takes: an ELF object, or C source."""

from __future__ import annotations

import os
import re
import struct
from typing import NamedTuple

from fatbin.errors import InputError, reading
from fatbin.formats import elf
from fatbin.formats.buffers import pad
from fatbin.formats.bundle import BundleLike, open_bundle
from fatbin.formats.device.integrity import check_recorded
from fatbin.formats.device.packing import write_container
from fatbin.formats.host.host_file import FATBINS
from fatbin.support.files import StrPath, refuse_overwriting, write_file


class _Processor(NamedTuple):
    elf_machine: int
    #: The GNU property that says an object suits control-flow protection. A linker turns that protection off for
    #: the whole program if one object lacks it.
    protection_property: int


class _NewSection(NamedTuple):
    name: str
    type: int
    flags: int
    content: bytes


MACHINES = {"x86_64": _Processor(elf.EM_X86_64, 0xC0000002), "aarch64": _Processor(elf.EM_AARCH64, 0xC0000000)}

_NT_GNU_PROPERTY_TYPE_0 = 5
#: IBT and SHSTK on x86-64; BTI and PAC on AArch64.
_BOTH_PROTECTIONS = 3
_GLOBAL_OBJECT = 0x11
_ELF_VERSION = 1
_BYTES_PER_ROW = 24
_SOURCE = """\
/* Written by `fatbin embed`. */
#include <stddef.h>

#ifdef __cplusplus
extern "C" {{
#endif
extern const unsigned char {symbol}[];
extern const size_t {symbol}_size;
#ifdef __cplusplus
}}
#endif

#if defined(__GNUC__) && defined(__ELF__)
__attribute__((section("{section}"), aligned(8)))
#endif
const unsigned char {symbol}[] = {{
{rows}
}};
const size_t {symbol}_size = sizeof {symbol};
"""


def embed(bundle: BundleLike, output: StrPath, *, symbol: str, machine: str | None = None) -> None:
    """Write a .o or .c file that defines `symbol[]` and `size_t symbol_size`.

    `machine` is "x86_64" or "aarch64". A bare cubin or PTX is put in a container, so that tools can find it again.
    """
    suffix = os.path.splitext(output)[1]
    machine = machine or os.uname().machine
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", symbol):
        raise InputError(f"--symbol {symbol!r} is not a C identifier; use letters, digits and underscores")
    if suffix not in (".o", ".c", ".cc", ".cpp"):
        raise InputError(f"cannot tell what to write to {os.fspath(output)}; end its name with .o or .c")
    if suffix == ".o" and machine not in MACHINES:
        raise InputError(f"cannot write an object for {machine}; choose from {', '.join(MACHINES)}, or write a .c file")
    file = open_bundle(bundle)
    refuse_overwriting(output, [file.name])
    with reading(file.name):
        check_recorded(file.images)
    container = file.container
    is_bare = container.format == "bare"
    data = write_container(file.images) if is_bare else file.data
    # cuobjdump looks in NVIDIA's section alone, and aborts if that holds anything but containers.
    is_one_fatbin = is_bare or (container.format == "fatbin" and container.size == len(data))
    section = FATBINS if is_one_fatbin else ".rodata.fatbin"
    if suffix == ".o":
        write_file(output, _object(data, symbol, section, MACHINES[machine]))
    else:
        write_file(output, _source(data, symbol, section))


def _source(data: bytes, symbol: str, section: str) -> bytes:
    chunks = (data[start : start + _BYTES_PER_ROW] for start in range(0, len(data), _BYTES_PER_ROW))
    rows = ("0x" + chunk.hex(",").replace(",", ",0x") for chunk in chunks)
    return _SOURCE.format(symbol=symbol, section=section, rows=",\n".join(rows)).encode()


def _object(data: bytes, symbol: str, section: str, processor: _Processor) -> bytes:
    """It has no code and no relocation, so it is position-independent as it stands."""
    size = len(data).to_bytes(8, "little")
    symbols = [
        elf.Symbol(name_offset=0, info=0, other=0, section=0, value=0, size=0),
        elf.Symbol(name_offset=1, info=_GLOBAL_OBJECT, other=0, section=1, value=0, size=len(data)),
        elf.Symbol(name_offset=len(symbol) + 2, info=_GLOBAL_OBJECT, other=0, section=2, value=0, size=len(size)),
    ]
    sections = [
        _NewSection(section, elf.SHT_PROGBITS, elf.SHF_ALLOC, data),
        _NewSection(".rodata", elf.SHT_PROGBITS, elf.SHF_ALLOC, size),
        _NewSection(".note.GNU-stack", elf.SHT_PROGBITS, 0, b""),
        _NewSection(".note.gnu.property", elf.SHT_NOTE, elf.SHF_ALLOC, _protection_note(processor)),
        _NewSection(".symtab", elf.SHT_SYMTAB, 0, b"".join(elf.SYMBOL.pack(*fields) for fields in symbols)),
    ]
    names = [symbol, f"{symbol}_size", *(new.name for new in sections), ".strtab"]
    strings = b"\0" + b"".join(name.encode() + b"\0" for name in names)
    sections.append(_NewSection(".strtab", elf.SHT_STRTAB, 0, strings))
    return _lay_out(sections, processor)


def _protection_note(processor: _Processor) -> bytes:
    owner = b"GNU\0"
    description = pad(struct.pack("<III", processor.protection_property, 4, _BOTH_PROTECTIONS))
    return struct.pack("<III", len(owner), len(description), _NT_GNU_PROPERTY_TYPE_0) + owner + description


def _lay_out(sections: list[_NewSection], processor: _Processor) -> bytes:
    """The header, each section's content, and the section table. The last section names symbols and sections alike."""
    strings = sections[-1].content
    strings_index = len(sections)
    table = bytes(elf.SECTION.size)
    offset = elf.HEADER.size
    for new in sections:
        name_offset = strings.index(f"\0{new.name}\0".encode()) + 1
        row = elf.Section(name_offset, new.type, new.flags, 0, offset, len(new.content), 0, 0, 8, 0)
        if new.type == elf.SHT_SYMTAB:  # `info` is the index of the first global symbol.
            row = row._replace(link=strings_index, info=1, entry_size=elf.SYMBOL.size)
        table += elf.SECTION.pack(*row)
        offset += len(pad(new.content))
    header = elf.ElfHeader(
        ident=elf.MAGIC_64_BIT_LITTLE_ENDIAN + bytes([_ELF_VERSION]),
        type=elf.ET_REL,
        machine=processor.elf_machine,
        version=_ELF_VERSION,
        entry=0,
        phoff=0,
        shoff=offset,
        flags=0,
        ehsize=elf.HEADER.size,
        phentsize=0,
        phnum=0,
        shentsize=elf.SECTION.size,
        shnum=len(sections) + 1,
        shstrndx=strings_index,
    )
    return b"".join((elf.HEADER.pack(*header), *(pad(new.content) for new in sections), table))
