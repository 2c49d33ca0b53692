"""Cubins: what one was assembled for and by, and the kernels in it."""

from __future__ import annotations

import re
import struct
from functools import cached_property, lru_cache

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, c_string
from fatbin.formats.device.kernel_info import OPENMP_MODES, KernelInfo, Param
from fatbin.formats.elf import EM_CUDA, ET_REL, SHT_NOTE, Elf, Symbol
from fatbin.targets.target import Target, Version

_TOOL_NOTE_TYPE = (2000).to_bytes(4, "little")
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")
_FORMAT_SIZED = 4
_ATTR_MIN_STACK = 0x12
_ATTR_PARAM = 0x17
_ATTR_REGISTERS = 0x2F
_ATTR_LARGE_PARAM = 0x45
_COMPAT_ARCH_SPECIFIC = 9
_STT_FUNC = 2
_STO_ENTRY = 0x10


def _records(section: memoryview, wanted: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The wanted records of `.nv.info*` or `.nv.compat`. Each is its attribute, then its words of data or its value."""
    words = struct.unpack_from(f"<{len(section) // 4}I", section)
    found, position, end = [], 0, len(words)
    while position < end:
        head = words[position]
        start = position = position + 1
        if head & 0xFF == _FORMAT_SIZED:
            position += (head >> 16) + 3 >> 2
        if head >> 8 & 0xFF in wanted:
            found.append((head >> 8 & 0xFF, *(words[start:position] or (head >> 16,))))
    return found


@lru_cache(maxsize=4096)
def _read_params(records: tuple[tuple[int, ...], ...]) -> tuple[Param, ...]:
    """Most kernels share their layout with others, and with themselves on every other target."""
    if any(len(record) != 4 for record in records):
        raise FormatError("a cubin's list of parameters is damaged")
    ordered = sorted(records, key=lambda record: record[2] & 0xFFFF)
    return tuple(
        Param(place >> 16, size >> 18 if attribute == _ATTR_PARAM else size & 0xFFFF)
        for attribute, _, place, size in ordered
    )


class Cubin(Elf):
    def __init__(self, data: Buffer) -> None:
        super().__init__(data)
        if self.header.machine != EM_CUDA:
            raise FormatError("an ELF file that should be a cubin is for another kind of processor")

    @property
    def abi(self) -> int:
        return self.header.ident[8]

    @property
    def relocatable(self) -> bool:
        return self.header.type == ET_REL

    @property
    def compat(self) -> memoryview:
        return self.content(self.by_name.get(".nv.compat"))

    @property
    def number(self) -> int:
        return self.header.flags >> (0 if self.abi < 8 else 8) & 0xFF

    @property
    def target(self) -> Target:
        flags, number = self.header.flags, self.number
        if self.abi < 8:
            return Target(False, number, "a" if flags & 0x800 else "")
        # CUDA 12.8 and 12.9 mark `a` in the flags, and 13 in .nv.compat. Only ptxas's own options tell of `f`.
        if flags & 0x8 or (_COMPAT_ARCH_SPECIFIC, 1) in _records(self.compat, (_COMPAT_ARCH_SPECIFIC,)):
            return Target(False, number, "a")
        return Target(False, number, "f" if f"sm_{number}f".encode() in self._tool_note else "")

    @property
    def toolkit(self) -> Version | None:
        if self.abi < 8:
            return Version.from_number(self.header.version) if 10 < self.header.version < 1000 else None
        match = re.search(rb"release ([0-9]{1,3})\.([0-9]{1,2})", self._tool_note)
        return Version(int(match[1]), int(match[2])) if match else None

    @property
    def _tool_note(self) -> bytes:
        """`.note.nv.tkinfo`, found by its type among the first sections: reading every name would cost far more."""
        for section in self.leading_sections():
            if section.type == SHT_NOTE and (note := bytes(self.content(section)))[8:12] == _TOOL_NOTE_TYPE:
                return note
        return b""

    def kernel_symbols(self) -> dict[int, str]:
        """The name of each kernel, by its index in the symbol table."""
        symbols, names = self.symbols()
        return {
            index: c_string(names, name)
            for index, (name, info, other, section, _, _) in enumerate(symbols)
            if other & _STO_ENTRY and info & 0xF == _STT_FUNC and section
        }

    def kernels(self) -> list[KernelInfo]:
        info = _records(self.content(self.by_name.get(".nv.info")), (_ATTR_REGISTERS, _ATTR_MIN_STACK))
        figures = {record[:2]: record[-1] for record in info}
        return [
            KernelInfo(
                name,
                self._params(name),
                registers=figures.get((_ATTR_REGISTERS, index)) or self._old_register_count(name),
                shared=self._size_of(f".nv.shared.{name}"),
                local=_known(figures.get((_ATTR_MIN_STACK, index), 0)),
                constant=self._size_of(f".nv.constant0.{name}"),
                code_size=self._size_of(f".text.{name}"),
                mode=self._openmp_mode(name) if name.startswith("__omp_offloading") else None,
            )
            for index, name in self.kernel_symbols().items()
        ]

    def _size_of(self, name: str) -> int:
        section = self.by_name.get(name)
        return section.size if section else 0

    def _old_register_count(self, kernel: str) -> int:
        code = self.by_name.get(f".text.{kernel}")
        return code.info >> 24 if code else 0

    def _params(self, kernel: str) -> tuple[Param, ...]:
        info = self.content(self.by_name.get(f".nv.info.{kernel}"))
        return _read_params(tuple(_records(info, (_ATTR_PARAM, _ATTR_LARGE_PARAM))))

    @cached_property
    def named_symbols(self) -> dict[str, Symbol]:
        symbols, names = self.symbols()
        return {c_string(names, symbol.name_offset): symbol for symbol in map(Symbol._make, symbols) if symbol.section}

    def variables(self) -> dict[str, Symbol]:
        """The `__device__` and `__constant__` ones."""
        homes = {index for index, name in enumerate(self.section_names) if name in _VARIABLE_SECTIONS}
        return {name: symbol for name, symbol in self.named_symbols.items() if symbol.section in homes and symbol.size}

    def _openmp_mode(self, kernel: str) -> str | None:
        for suffix, position in (("_kernel_environment", 2), ("_exec_mode", 0)):
            if symbol := self.named_symbols.get(kernel + suffix):
                value = self.content(self.section(symbol.section))[symbol.value + position :][:1]
                return OPENMP_MODES.get(value[0]) if value else None
        return None


def _known(stack: int) -> int | None:
    """A recursive kernel's stack is stored as all ones."""
    return None if stack == 0xFFFFFFFF else stack
