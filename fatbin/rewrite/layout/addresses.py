"""Looking for given addresses in linked code and data. A chance match only keeps a container where it is."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fatbin.formats.buffers import align, align_down
from fatbin.formats.elf import EM_X86_64, ET_EXEC, SHT_RELR, Elf

#: Code is read in parts of this size, which overlap by enough for any sequence that is looked for.
_PART = 1 << 22
_OVERLAP = 1024
_POINTER_SIZE = 8

#: x86-64's `lea reg, [rip + displacement]`: the opcode, a ModRM byte, and four bytes of displacement.
_LEA = 0x8D
_LEA_SIZE = 6
_MODRM_WITHOUT_REGISTER = 0xC7
_RIP_RELATIVE = 0x05

#: AArch64's instructions, each as a mask and the value of the masked bits.
_ADR_OR_ADRP = (0x1F000000, 0x10000000)
_ADD_IMMEDIATE = (0xFFC00000, 0x91000000)
_INSTRUCTION_SIZE = 4
_PAGE = 4096


def has_unrelocated_addresses(file: Elf) -> bool:
    """Whether a linked file may hold an address that no ordinary relocation shows."""
    return file.header.type == ET_EXEC or any(section.type == SHT_RELR for section in file.sections)


def stored(data: memoryview, base: int, wanted: Collection[int]) -> Iterator[tuple[int, int]]:
    """Each aligned pointer in `data` that is one of `wanted`: its position, and its value."""
    first = align(base, _POINTER_SIZE) - base
    for start in range(first, len(data) - _POINTER_SIZE + 1, _PART):
        count = min(_PART, len(data) - start) // _POINTER_SIZE
        words = np.frombuffer(data, "<i8", count, start)
        for index in _matches(words, wanted):
            yield start + _POINTER_SIZE * int(index), int(words[index])


def computed(code: memoryview, base: int, machine: int, wanted: Collection[int], fixed: bool) -> Iterator[int]:
    """Those of `wanted` that an instruction forms. `fixed` is for a program that is not position-independent."""
    for start in range(0, len(code), _PART):
        part = code[start : start + _PART + _OVERLAP]
        batches = _x86(part, base + start, fixed) if machine == EM_X86_64 else _aarch64(part, base + start, wanted)
        for formed in batches:
            yield from map(int, formed[_matches(formed, wanted)])


def _matches(values: NDArray[Any], wanted: Collection[int]) -> NDArray[Any]:
    """The indices of the values that are wanted."""
    near = np.flatnonzero((values >= min(wanted, default=1)) & (values <= max(wanted, default=0)))
    return near[np.isin(values[near], list(wanted))]


def _x86(code: memoryview, base: int, fixed: bool) -> Iterator[NDArray[Any]]:
    """`lea` from the instruction pointer; and in a fixed program, any four bytes."""
    if len(code) < _LEA_SIZE:
        return
    octets = np.frombuffer(code, "u1")
    word_at: NDArray[Any] = np.ndarray((len(code) - 3,), "<i4", code, strides=(1,))
    starts = np.flatnonzero(octets[: 1 - _LEA_SIZE] == _LEA)
    starts = starts[(octets[starts + 1] & _MODRM_WITHOUT_REGISTER) == _RIP_RELATIVE]
    yield base + starts + _LEA_SIZE + word_at[starts + 2]
    if fixed:
        yield word_at.astype("i8")


def _aarch64(code: memoryview, base: int, wanted: Collection[int]) -> Iterator[NDArray[Any]]:
    """`adr`; and `adrp`, with any `add` that follows it closely."""
    words = np.frombuffer(code, "<u4", len(code) // _INSTRUCTION_SIZE).astype("i8")
    indices = np.flatnonzero(_are(words, _ADR_OR_ADRP))
    instructions = words[indices]
    addresses = base + _INSTRUCTION_SIZE * indices
    immediates = _signed(_bits(instructions, 5, 19) * 4 + _bits(instructions, 29, 2), 21)
    is_adrp = _bits(instructions, 31, 1) == 1
    yield (addresses + immediates)[~is_adrp]

    pages = ((addresses // _PAGE + immediates) * _PAGE)[is_adrp]
    adrp_indices = indices[is_adrp]
    for match in _matches(pages, {align_down(address, _PAGE) for address in wanted}):
        following = words[adrp_indices[match] :][: _OVERLAP // _INSTRUCTION_SIZE]
        yield pages[match] + _bits(following[_are(following, _ADD_IMMEDIATE)], 10, 12)


def _are(words: NDArray[Any], instruction: tuple[int, int]) -> NDArray[Any]:
    mask, value = instruction
    return np.asarray((words & mask) == value)


def _bits(words: NDArray[Any], lowest: int, count: int) -> NDArray[Any]:
    mask = (1 << count) - 1
    return np.asarray((words >> lowest) & mask)


def _signed(values: NDArray[Any], width: int) -> NDArray[Any]:
    return np.where(values >> (width - 1), values - (1 << width), values)
