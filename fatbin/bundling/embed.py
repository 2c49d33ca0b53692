"""A bundle as something that a linker takes: an ELF object, or C source."""

from __future__ import annotations

import os
import re
import struct

from fatbin.errors import InputError, reading
from fatbin.formats import elf
from fatbin.formats.buffers import pad
from fatbin.formats.bundle import BundleLike, as_bundle
from fatbin.formats.device.packing import write_container
from fatbin.formats.host import host_file as host
from fatbin.formats.verify import check_recorded
from fatbin.support.files import StrPath, refuse_overwriting, write_file

#: `e_machine`, and the GNU property that says an object suits control-flow protection. A linker turns that
#: protection off for the whole program if one object lacks it.
MACHINES = {"x86_64": (elf.EM_X86_64, 0xC0000002), "aarch64": (elf.EM_AARCH64, 0xC0000000)}

_GLOBAL_OBJECT = 0x11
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
    suffix, machine = os.path.splitext(output)[1], machine or os.uname().machine
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", symbol):
        raise InputError(f"--symbol {symbol!r} is not a C identifier; use letters, digits and underscores")
    if suffix not in (".o", ".c", ".cc", ".cpp"):
        raise InputError(f"cannot tell what to write to {os.fspath(output)}; end its name with .o or .c")
    if suffix == ".o" and machine not in MACHINES:
        raise InputError(f"cannot write an object for {machine}; choose from {', '.join(MACHINES)}, or write a .c file")
    read = as_bundle(bundle)
    refuse_overwriting(output, [read.name])
    with reading(read.name):
        check_recorded(read.images)
    found = read._container
    data = write_container(read.images) if found.format == "bare" else bytes(read)
    # cuobjdump looks in NVIDIA's section alone, and aborts if that holds anything but containers.
    pure = found.format == "bare" or (found.format == "fatbin" and found.size == len(data))
    section = host.FATBINS if pure else ".rodata.fatbin"
    write_file(output, _object(data, symbol, section, machine) if suffix == ".o" else _source(data, symbol, section))


def _source(data: bytes, symbol: str, section: str) -> bytes:
    rows = ("0x" + data[start : start + 24].hex(",").replace(",", ",0x") for start in range(0, len(data), 24))
    return _SOURCE.format(symbol=symbol, section=section, rows=",\n".join(rows)).encode()


def _object(data: bytes, symbol: str, section: str, machine: str) -> bytes:
    """It has no code and no relocation, so it is position-independent as it stands."""
    number, protection = MACHINES[machine]
    symbols = [
        elf.Symbol(0, 0, 0, 0, 0, 0),
        elf.Symbol(1, _GLOBAL_OBJECT, 0, 1, 0, len(data)),
        elf.Symbol(len(symbol) + 2, _GLOBAL_OBJECT, 0, 2, 0, 8),
    ]
    note = struct.pack("<III4sIII4x", 4, 16, 5, b"GNU", protection, 4, 3)
    parts = [
        (section, elf.SHT_PROGBITS, elf.SHF_ALLOC, data),
        (".rodata", elf.SHT_PROGBITS, elf.SHF_ALLOC, len(data).to_bytes(8, "little")),
        (".note.GNU-stack", elf.SHT_PROGBITS, 0, b""),
        (".note.gnu.property", elf.SHT_NOTE, elf.SHF_ALLOC, note),
        (".symtab", elf.SHT_SYMTAB, 0, b"".join(elf.SYMBOL.pack(*item) for item in symbols)),
    ]
    strings = "\0".join(["", symbol, f"{symbol}_size", *(part[0] for part in parts), ".strtab", ""]).encode()
    parts.append((".strtab", elf.SHT_STRTAB, 0, strings))
    table, offset = bytes(elf.SECTION.size), elf.HEADER.size
    for name, kind, flags, content in parts:
        link, first_global, entry_size = (len(parts), 1, elf.SYMBOL.size) if kind == elf.SHT_SYMTAB else (0, 0, 0)
        place = strings.index(f"\0{name}\0".encode()) + 1
        table += elf.SECTION.pack(place, kind, flags, 0, offset, len(content), link, first_global, 8, entry_size)
        offset += len(pad(content))
    sizes = elf.HEADER.size, 0, 0, elf.SECTION.size
    header = elf.HEADER.pack(
        elf.MAGIC + b"\2\1\1", elf.ET_REL, number, 1, 0, 0, offset, 0, *sizes, len(parts) + 1, len(parts)
    )
    return b"".join((header, *(pad(part[3]) for part in parts), table))
