"""The objects that a link will see, loose and in static libraries, and what their records say."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from fatbin.errors import InputError, reading
from fatbin.formats import elf
from fatbin.formats.buffers import Buffer, cut, starts_with
from fatbin.formats.device.demangle import demangle
from fatbin.formats.host.host_file import FATBINS, PRELINK_FATBINS
from fatbin.formats.host.object_record import LINKED_PREFIX, SECTION, ObjectRecord, read_records
from fatbin.formats.packages import ar_archive
from fatbin.sdk.command_line import CommandLine, InputKind
from fatbin.support.files import map_file
from fatbin.targets.target import Version
from fatbin.toolchain.process import Runner

_RUNTIME_SYMBOL = re.compile(rb"\0(?:__)?cuda[A-Z]")
#: In a mangled name, `sr` starts a dependent name in an expression.
_MAY_HAVE_DEPENDENT_NAME = re.compile(rb"\b_Z\w*?sr\w+")
#: How the names start of the functions in LLVM's OpenMP library. clang calls them where GCC would call libgomp's.
_LLVM_OPENMP_SYMBOL = b"\0__kmpc_"


class LinkedObject(NamedTuple):
    #: Such as `main.o` or `libsolver.a(step.o)`.
    name: str
    #: There are none unless `fatbin nvcc` compiled it.
    records: tuple[ObjectRecord, ...]
    #: Its string table.
    symbol_names: bytes
    #: Whether it has relocatable device code from NVIDIA's nvcc, and is not in a library.
    needs_nvlink: bool
    #: Whether NVIDIA's nvcc -dlink made it.
    is_from_nvlink: bool

    @property
    def calls_the_runtime(self) -> bool:
        return _RUNTIME_SYMBOL.search(self.symbol_names) is not None

    @property
    def needs_llvm_openmp(self) -> bool:
        return _LLVM_OPENMP_SYMBOL in self.symbol_names


def objects_named_in(line: CommandLine) -> list[LinkedObject]:
    given_to_linker = [word for word in line.words("linker-options") if word.endswith((".a", ".o"))]
    paths = [*line.inputs(InputKind.LINKED), *filter(os.path.isfile, given_to_linker), *_static_libraries(line)]
    return [item for path in dict.fromkeys(paths) for item in objects_in(path)]


def objects_in(path: str, name: str | None = None) -> list[LinkedObject]:
    """Return the objects in a file; a shared library or a linker script gives none. Messages call it `name`."""
    data = memoryview(map_file(path))
    if starts_with(data, ar_archive.THIN_MAGIC):
        members = os.fsdecode(Runner().run(["ar", "t", path]).output).splitlines()
        return [item._replace(needs_nvlink=False) for member in members for item in objects_in(member)]
    if not ar_archive.is_ar(data):
        return list(_object(name or path, data, is_loose=True))
    with reading(path):
        entries = [entry for entry in ar_archive.read_entries(data) if entry.is_file]
    return [
        item
        for entry in entries
        for item in _object(f"{path}({entry.name})", cut(data, entry.offset, entry.size, "a member"), is_loose=False)
    ]


def runtime_of(objects: Iterable[LinkedObject]) -> tuple[Version, str] | None:
    """The runtime that they were compiled for, and the name of one that was. None if none says."""
    by_major: dict[int, tuple[Version, str]] = {}
    for item in objects:
        for record in item.records:
            if item.calls_the_runtime or record.relocatable:
                by_major.setdefault(record.runtime.major, (record.runtime, item.name))
    if len(by_major) > 1:
        (older, its_object), *_, (newer, other_object) = sorted(by_major.values())
        raise InputError(
            f"{its_object} was compiled for the runtime of CUDA {older} and {other_object} for that of {newer}, "
            f"and a program has only one. Compile both with --cuda {older}, or with the same targets"
        )
    return next(iter(by_major.values()), None)


def mangled_in_two_ways(objects: Iterable[LinkedObject]) -> list[str]:
    """The functions outside namespace std that the objects know by more than one symbol, demangled."""
    symbols = {name.decode() for item in objects for name in _MAY_HAVE_DEPENDENT_NAME.findall(item.symbol_names)}
    counts = Counter(demangle(symbol) for symbol in sorted(symbols) if not symbol.startswith(("_ZSt", "_ZNS", "_ZNKS")))
    return [name for name, count in counts.items() if count > 1]


def _static_libraries(line: CommandLine) -> Iterator[str]:
    """Those that -l names in the user's folders, unless the linker will take a shared one."""
    folders: Sequence[str] = [
        *line.values("library-path"),
        *filter(None, os.environ.get("LIBRARY_PATH", "").split(":")),
    ]
    for name in line.values("library"):
        files = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
        found = next(filter(os.path.isfile, (f"{folder}/{file}" for folder in folders for file in files)), "")
        if found.endswith(".a"):
            yield found


def _object(name: str, data: Buffer, *, is_loose: bool) -> Iterator[LinkedObject]:
    if not starts_with(data, elf.MAGIC_64_BIT_LITTLE_ENDIAN):
        return
    with reading(name):
        file = elf.Elf(data)
        if not file.relocatable:
            return
        _, symbol_names = file.symbol_table()
        records = tuple(read_records(file.content(file.by_name.get(SECTION))))
        has_linked_code = not records and FATBINS in file.by_name and LINKED_PREFIX.encode() in symbol_names
        yield LinkedObject(
            name,
            records,
            symbol_names,
            needs_nvlink=is_loose and PRELINK_FATBINS in file.by_name,
            is_from_nvlink=has_linked_code,
        )
