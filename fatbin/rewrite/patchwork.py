"""An output described as pieces of its input, so that a large file is copied once and never held in memory."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable

from fatbin.errors import InputError
from fatbin.formats.buffers import Buffer

Pieces = list[Buffer]

_ZEROS = memoryview(bytes(1 << 20))


class UnsafeError(InputError):
    """A layout that we cannot prove safe to change. The message is a clause, which a caller puts after a name."""


def zeros(count: int) -> Pieces:
    return [_ZEROS[: count - start] for start in range(0, count, len(_ZEROS))]


def size_of(pieces: Iterable[Buffer]) -> int:
    return sum(map(len, pieces))


class Patchwork:
    """Bytes with ranges of them replaced. All offsets are the input's."""

    def __init__(self, data: Buffer) -> None:
        self._data = memoryview(data)
        self._starts: list[int] = []
        #: By where each starts: where it ends, and what takes its place.
        self._patches: dict[int, tuple[int, Pieces]] = {}

    def put(self, offset: int, data: Buffer) -> None:
        self.replace(offset, len(data), [data])

    def replace(self, offset: int, size: int, pieces: Pieces) -> None:
        """Ranges must not overlap, except that one may be given again."""
        if offset not in self._patches:
            insort(self._starts, offset)
        self._patches[offset] = offset + size, pieces

    def pieces(self, start: int = 0, end: int | None = None) -> Pieces:
        end = len(self._data) if end is None else end
        found: Pieces = []
        position = start
        for offset in self._starts[bisect_left(self._starts, start) : bisect_left(self._starts, end)]:
            patch_end, patch = self._patches[offset]
            if offset < position or patch_end > end:
                raise UnsafeError("its tables and sections overlap")
            found += [self._data[position:offset], *patch]
            position = patch_end
        return [*found, self._data[position:end]]
