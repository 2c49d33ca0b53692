"""Looking for given addresses in linked code and data. A chance match only keeps a container where it is."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fatbin.formats.elf import EM_X86_64

#: Code is read in parts of this size, which overlap by enough for any sequence that is looked for.
_PART = 1 << 22
_OVERLAP = 1024


def stored(data: memoryview, base: int, wanted: Collection[int]) -> Iterator[tuple[int, int]]:
    """Each aligned pointer in `data` that is one of `wanted`: its position, and its value."""
    for start in range(-base % 8, len(data) - 7, _PART):
        words = np.frombuffer(data, "<i8", min(_PART, len(data) - start) // 8, start)
        for index in _matches(words, wanted):
            yield start + 8 * int(index), int(words[index])


def computed(code: memoryview, base: int, machine: int, wanted: Collection[int], fixed: bool) -> Iterator[int]:
    """Those of `wanted` that an instruction forms. `fixed` is for a program that is not position-independent."""
    for start in range(0, len(code), _PART):
        part = code[start : start + _PART + _OVERLAP]
        for formed in _x86(part, base + start, fixed) if machine == EM_X86_64 else _aarch64(part, base + start, wanted):
            yield from map(int, formed[_matches(formed, wanted)])


def _matches(values: NDArray[Any], wanted: Collection[int]) -> NDArray[Any]:
    near = np.flatnonzero((values >= min(wanted, default=1)) & (values <= max(wanted, default=0)))
    return near[np.isin(values[near], list(wanted))]


def _x86(code: memoryview, base: int, fixed: bool) -> Iterator[NDArray[Any]]:
    """`lea` from the instruction pointer; and in a fixed program, any four bytes."""
    if len(code) < 6:
        return
    octets = np.frombuffer(code, "u1")
    words: NDArray[Any] = np.ndarray((len(code) - 3,), "<i4", code, strides=(1,))
    starts = np.flatnonzero(octets[:-5] == 0x8D)
    starts = starts[octets[starts + 1] & 0xC7 == 0x05]
    yield base + starts + 6 + words[starts + 2]
    if fixed:
        yield words.astype("i8")


def _aarch64(code: memoryview, base: int, wanted: Collection[int]) -> Iterator[NDArray[Any]]:
    """`adr`; and `adrp`, with any `add` that follows it closely."""
    words = np.frombuffer(code, "<u4", len(code) // 4).astype("i8")
    places = np.flatnonzero(words & 0x1F000000 == 0x10000000)
    found = words[places]
    distance = (((found >> 5 & 0x7FFFF) << 2 | found >> 29 & 3) ^ 1 << 20) - (1 << 20)
    paged = found >> 31 == 1
    yield (base + 4 * places + distance)[~paged]
    pages = ((base + 4 * places[paged] >> 12) + distance[paged]) << 12
    for index in _matches(pages, {address & ~0xFFF for address in wanted}):
        following = words[places[paged][index] :][: _OVERLAP // 4]
        yield pages[index] + (following[following & 0xFFC00000 == 0x91000000] >> 10 & 0xFFF)
