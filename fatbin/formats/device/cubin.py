"""Cubins: what one was assembled for and by, and the kernels in it."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import cached_property, lru_cache

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, c_string
from fatbin.formats.device.kernel_info import OPENMP_MODES, KernelInfo, Param
from fatbin.formats.device.traps import LARGEST_TRAP_CODE, code_only_traps
from fatbin.formats.elf import EM_CUDA, SHN_LORESERVE, SHT_NOTE, SYMBOL, Elf, Symbol
from fatbin.targets.target import Target, Version

_TOOL_NOTE_TYPE = (2000).to_bytes(4, "little")
_VARIABLE_SECTIONS = (".nv.global", ".nv.global.init", ".nv.constant3")
#: From this ABI version on, the target lies in other bits of `e_flags`, and the toolkit's version in a note.
_NEW_ABI = 8
_OLD_FLAG_ARCH_SPECIFIC = 0x800
_NEW_FLAG_ARCH_SPECIFIC = 0x8
_FORMAT_SIZED = 4
_ATTR_MIN_STACK = 0x12
_ATTR_PARAM = 0x17
_ATTR_REGISTERS = 0x2F
_ATTR_LARGE_PARAM = 0x45
_COMPAT_ARCH_SPECIFIC = 9
_STT_FUNC = 2
_SYMBOL_OTHER_FIELD = 5
#: The bits of that field that say where a variable lies, and two of their values.
_MEMORY_SPACE = 0xE0
_GLOBAL_SPACE = 0x20
_CONSTANT_SPACE = 0x80
#: A value of the field with the bit that marks a kernel.
_IS_ENTRY = re.compile(b"[%b]" % re.escape(bytes(value for value in range(256) if value & 0x10)))
#: Before this target, the flag of an `a` target had another meaning.
_FIRST_ARCH_SPECIFIC = 90
#: The stack size that a recursive kernel has.
_UNBOUNDED_STACK = 0xFFFFFFFF


def _records(section: memoryview, wanted: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The records of `.nv.info*` or `.nv.compat` that have one of the `wanted` attributes.

    A record starts with a byte of format, a byte of attribute and a 16-bit value. In a sized record, the value is
    the length of the data that follows. Each is returned as its attribute, and then its words of data or its value.
    """
    words = struct.unpack_from(f"<{len(section) // 4}I", section)
    found = []
    position = 0
    end = len(words)
    while position < end:
        head = words[position]
        attribute = (head >> 8) & 0xFF
        value = head >> 16
        position += 1
        data_start = position
        if (head & 0xFF) == _FORMAT_SIZED:
            words_of_data = (value + 3) // 4
            position += words_of_data
        if attribute in wanted:
            data = words[data_start:position]
            found.append((attribute, *data) if data else (attribute, value))
    return found


@lru_cache(maxsize=4096)
def _read_params(records: tuple[tuple[int, ...], ...]) -> tuple[Param, ...]:
    """It is cached because most kernels share their layout with others, and with themselves on every other target."""
    if any(len(record) != 4 for record in records):
        raise FormatError("a cubin's list of parameters is damaged")
    numbered = []
    for attribute, _, place, size_word in records:
        offset, ordinal = divmod(place, 1 << 16)
        size = size_word >> 18 if attribute == _ATTR_PARAM else size_word & 0xFFFF
        numbered.append((ordinal, Param(offset, size)))
    return tuple(param for _, param in sorted(numbered))


class Cubin(Elf):
    def __init__(self, data: Buffer) -> None:
        super().__init__(data)
        if self.header.machine != EM_CUDA:
            raise FormatError("an ELF file that should be a cubin is for another kind of processor")

    @property
    def abi(self) -> int:
        return self.header.ident[8]

    @property
    def compat(self) -> memoryview:
        return self.content(self.by_name.get(".nv.compat"))

    @property
    def number(self) -> int:
        """The 90 of sm_90a."""
        shift = 0 if self.abi < _NEW_ABI else 8
        return (self.header.flags >> shift) & 0xFF

    @property
    def target(self) -> Target:
        return Target(False, self.number, self._suffix)

    @property
    def _suffix(self) -> str:
        if self.abi < _NEW_ABI:
            return "a" if self.header.flags & _OLD_FLAG_ARCH_SPECIFIC and self.number >= _FIRST_ARCH_SPECIFIC else ""
        if self.header.flags & _NEW_FLAG_ARCH_SPECIFIC:  # As CUDA 12.8 and 12.9 mark it.
            return "a"
        if (_COMPAT_ARCH_SPECIFIC, 1) in _records(self.compat, (_COMPAT_ARCH_SPECIFIC,)):  # As CUDA 13 does.
            return "a"
        # Only the options that ptxas was run with tell of a family target.
        return "f" if f"sm_{self.number}f".encode() in self._tool_note else ""

    @property
    def toolkit(self) -> Version | None:
        if self.abi < _NEW_ABI:
            return Version.from_number(self.header.version) if 10 < self.header.version < 1000 else None
        match = re.search(rb"release ([0-9]{1,3})\.([0-9]{1,2})", self._tool_note)
        return Version(int(match[1]), int(match[2])) if match else None

    @property
    def _tool_note(self) -> bytes:
        """`.note.nv.tkinfo`, found by its type among the first sections: reading every name would cost far more."""
        for section in self.leading_sections():
            if section.type == SHT_NOTE:
                note = self.content(section)
                if note[8:12] == _TOOL_NOTE_TYPE:
                    return bytes(note)
        return b""

    def kernel_symbols(self) -> dict[int, str]:
        """The name of each kernel, by its index in the symbol table."""
        return {index: name for index, name, _, _ in self._kernel_entries()}

    def kernels_and_traps(self) -> dict[str, bool]:
        """The name of each kernel, and whether it only traps."""
        return {
            name: size <= LARGEST_TRAP_CODE and self._only_traps(section)
            for _, name, section, size in self._kernel_entries()
        }

    def kernel_code_sizes(self) -> dict[str, int]:
        return {name: size for _, name, _, size in self._kernel_entries()}

    def data_size(self) -> int:
        """The bytes that hold the initial values of its variables."""
        sections = (self.by_name.get(name) for name in _VARIABLE_SECTIONS)
        return sum(section.file_size for section in sections if section)

    def _only_traps(self, section: int) -> bool:
        return section < SHN_LORESERVE and code_only_traps(self.content(self.section(section)), self.number)

    def _kernel_entries(self) -> Iterator[tuple[int, str, int, int]]:
        """Each kernel's index, name, section and size. Few symbols are kernels, so one column is searched for them."""
        entries, names = self.symbol_table()
        for mark in _IS_ENTRY.finditer(bytes(entries)[_SYMBOL_OTHER_FIELD :: SYMBOL.size]):
            index = mark.start()
            name, info, _, section, _, size = SYMBOL.unpack_from(entries, index * SYMBOL.size)
            if (info & 0xF) == _STT_FUNC and section:
                yield index, c_string(names, name), section, size

    def kernels(self) -> list[KernelInfo]:
        info = _records(self.content(self.by_name.get(".nv.info")), (_ATTR_REGISTERS, _ATTR_MIN_STACK))
        figures = {record[:2]: record[-1] for record in info}  # By attribute and symbol.
        return [
            KernelInfo(
                name,
                self._params(name),
                registers=figures.get((_ATTR_REGISTERS, index)) or self._old_register_count(name),
                shared=self._size_of(f".nv.shared.{name}"),
                local=_stack_size(figures.get((_ATTR_MIN_STACK, index), 0)),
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

    def undefined_variables(self) -> list[str]:
        """Those that a relocatable cubin leaves to another. Dynamic shared memory is not among them."""
        symbols, names = self.symbols()
        undefined = (symbol for symbol in map(Symbol._make, symbols) if not symbol.section)
        return [
            c_string(names, symbol.name_offset)
            for symbol in undefined
            if symbol.other & _MEMORY_SPACE in (_GLOBAL_SPACE, _CONSTANT_SPACE)
        ]

    def initial_value(self, variable: Symbol) -> bytes:
        """Its bytes before the loader fills in any address. There are none for a variable that starts as zeros."""
        section = self.content(self.section(variable.section))
        return bytes(section[variable.value : variable.value + variable.size])

    def _openmp_mode(self, kernel: str) -> str | None:
        """It is one byte of a variable that is named after the kernel. Older LLVMs have the second form."""
        for suffix, position in (("_kernel_environment", 2), ("_exec_mode", 0)):
            if symbol := self.named_symbols.get(kernel + suffix):
                mode = self.initial_value(symbol)[position:]
                return OPENMP_MODES.get(mode[0]) if mode else None
        return None


def _stack_size(stored: int) -> int | None:
    return None if stored == _UNBOUNDED_STACK else stored
