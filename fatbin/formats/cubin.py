"""Cubins: what one was assembled for and by, and the kernels in it."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import cached_property

from fatbin.errors import FormatError
from fatbin.formats.binary import Buffer, align, c_string, unpack
from fatbin.formats.elf import EM_CUDA, ET_REL, Elf, Symbol
from fatbin.formats.kernel import OPENMP_MODES, Kernel, Param
from fatbin.targets.target import Target, Version

_RECORD = struct.Struct("<BBH")
_SYMBOL_VALUE = struct.Struct("<II")
_PARAM = struct.Struct("<IHHI")
_NOTE = struct.Struct("<III")

_FORMAT_SIZED = 4
_ATTR_MIN_STACK = 0x12
_ATTR_PARAM = 0x17
_ATTR_REGISTERS = 0x2F
_ATTR_LARGE_PARAM = 0x45
_COMPAT_ARCH_SPECIFIC = 9
_STT_FUNC = 2
_STO_ENTRY = 0x10


def _records(section: memoryview) -> Iterator[tuple[int, int, int]]:
    """Each attribute record of `.nv.info*` or `.nv.compat`: its attribute, its value, and where its data starts."""
    offset, end = 0, len(section) - _RECORD.size
    while offset <= end:
        form, attribute, value = _RECORD.unpack_from(section, offset)
        offset += _RECORD.size
        yield attribute, value, offset
        if form == _FORMAT_SIZED:
            offset += value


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
    def target(self) -> Target:
        flags = self.header.flags
        if self.abi < 8:
            return Target(False, flags & 0xFF, "a" if flags & 0x800 else "")
        number = flags >> 8 & 0xFF
        # CUDA 12.8 and 12.9 mark `a` in the flags, and 13 in .nv.compat. Only ptxas's own options tell of `f`.
        if flags & 0x8 or any(key == _COMPAT_ARCH_SPECIFIC and value == 1 for key, value, _ in _records(self.compat)):
            return Target(False, number, "a")
        return Target(False, number, "f" if f"sm_{number}f".encode() in self._tool_note else "")

    @property
    def toolkit(self) -> Version | None:
        if self.abi < 8:
            return Version.from_number(self.header.version) if 10 < self.header.version < 1000 else None
        note = self.content(self.by_name.get(".note.nv.cuinfo"))
        if note:
            start = _NOTE.size + align(unpack(_NOTE, note, 0, "a cubin's note")[0], 4)
            return Version.from_number(unpack(_SYMBOL_VALUE, note, start, "a cubin's note")[1])
        match = re.search(rb"release ([0-9]{1,3})\.([0-9]{1,2})", self._tool_note)
        return Version(int(match[1]), int(match[2])) if match else None

    @property
    def _tool_note(self) -> bytes:
        return bytes(self.content(self.by_name.get(".note.nv.tkinfo")))

    def kernel_symbols(self) -> dict[int, str]:
        """The name of each kernel, by its index in the symbol table."""
        symbols, names = self.symbols()
        return {
            index: c_string(names, symbol.name_offset)
            for index, symbol in enumerate(symbols)
            if symbol.other & _STO_ENTRY and symbol.info & 0xF == _STT_FUNC and symbol.section
        }

    def kernels(self) -> list[Kernel]:
        figures: dict[tuple[int, int], int] = {}
        info = self.content(self.by_name.get(".nv.info"))
        for attribute, _, start in _records(info):
            if attribute in (_ATTR_REGISTERS, _ATTR_MIN_STACK):
                index, value = unpack(_SYMBOL_VALUE, info, start, "a cubin's attribute")
                figures[attribute, index] = value
        return [
            Kernel(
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
        found: list[tuple[int, Param]] = []
        for attribute, _, start in _records(info):
            if attribute in (_ATTR_PARAM, _ATTR_LARGE_PARAM):
                _, ordinal, offset, word = unpack(_PARAM, info, start, "a cubin's attribute")
                found.append((ordinal, Param(offset, word >> 18 if attribute == _ATTR_PARAM else word & 0xFFFF)))
        return tuple(param for _, param in sorted(found))

    @cached_property
    def named_symbols(self) -> dict[str, Symbol]:
        symbols, names = self.symbols()
        return {c_string(names, symbol.name_offset): symbol for symbol in symbols if symbol.section}

    def _openmp_mode(self, kernel: str) -> str | None:
        for suffix, position in (("_kernel_environment", 2), ("_exec_mode", 0)):
            if symbol := self.named_symbols.get(kernel + suffix):
                value = self.content(self.section(symbol.section))[symbol.value + position :][:1]
                return OPENMP_MODES.get(value[0]) if value else None
        return None


def _known(stack: int) -> int | None:
    """A recursive kernel's stack is stored as all ones."""
    return None if stack == 0xFFFFFFFF else stack
