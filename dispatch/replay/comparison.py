"""Comparing a buffer with its recorded content, element by element."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fatbin.formats.recording import TYPE_SIZES, Field, Memory


@dataclass(frozen=True)
class Difference:
    index: tuple[int, ...]
    #: In a struct, the member, as ".value". Otherwise empty.
    field: str
    recorded: complex
    replayed: complex


@dataclass
class Comparison:
    """One buffer or variable. The largest errors are over all its elements, within the tolerance or not."""

    name: str
    type: str
    shape: tuple[int, ...]
    differing: int = 0
    first: Difference | None = None
    largest_error: float = 0.0
    largest_relative_error: float = 0.0


def compare(
    memory: Memory, recorded: Iterable[bytes], replayed: Iterable[bytes], rtol: float, atol: float
) -> Comparison:
    """With no tolerance, bits are compared. A tolerance is for floating-point fields alone, and makes all NaNs
    equal.
    """
    result, done = Comparison(memory.name, memory.type, memory.shape), 0
    for old, new in zip(_whole_elements(recorded, memory), _whole_elements(replayed, memory), strict=True):
        if not np.array_equal(old, new):
            wrong = np.zeros(len(old), bool)
            firsts = []
            for field in memory.fields:
                was, now, differs = _compare_field(field, old, new, result, rtol, atol)
                wrong |= differs.any(axis=1)
                for row, column in np.argwhere(differs)[:1].tolist() if not result.first else ():
                    name = field.name + f"[{column}]" * (field.length > 1)
                    index = tuple(map(int, np.unravel_index(done + row, memory.shape)))
                    firsts.append(Difference(index, name, was[row, column].item(), now[row, column].item()))
            result.differing += int(wrong.sum())
            result.first = result.first or min(firsts, key=lambda found: found.index, default=None)
        done += len(old)
    return result


def _whole_elements(chunks: Iterable[bytes], memory: Memory) -> Iterator[NDArray[Any]]:
    """A row of bytes for each element. One may straddle two chunks."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        count = len(data) // memory.itemsize
        rest = data[count * memory.itemsize :]
        yield np.frombuffer(data, "u1", count * memory.itemsize).reshape(count, memory.itemsize)


def _compare_field(
    field: Field, old: NDArray[Any], new: NDArray[Any], result: Comparison, rtol: float, atol: float
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """Its values before and now, and which of them count as differing. Raises `result`'s largest errors."""
    size = TYPE_SIZES[field.type]
    old, new = (np.ascontiguousarray(rows[:, field.offset :][:, : size * field.length]) for rows in (old, new))
    differs: NDArray[Any] = (old != new).reshape(len(old), field.length, size).any(axis=2)
    if field.type == "bf2":
        was, now = ((rows.view("<u2").astype("u4") << 16).view("f4") for rows in (old, new))
    else:
        was, now = (rows.view("u1" if field.type == "b1" else f"<{field.type}") for rows in (old, new))
    a, b = was[differs], now[differs]
    with np.errstate(all="ignore"):
        if was.dtype.kind in "fc":
            a, b = (values.astype("c16" if was.dtype.kind == "c" else "f8") for values in (a, b))
            same = (a == b) | (np.isnan(a) & np.isnan(b))
            errors = np.where(same, 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf))
            if rtol or atol:
                differs[differs] = ~(same | (np.isfinite(errors) & (errors <= atol + rtol * abs(a))))
        else:  # Subtracted as integers, since a double cannot tell two large ones apart.
            errors = (np.maximum(a, b) - np.minimum(a, b)).view(f"u{size}").astype("f8")
        relative = np.where(errors == 0, 0, np.nan_to_num(errors / abs(a.astype("c16")), nan=np.inf, posinf=np.inf))
    result.largest_error = float(errors.max(initial=result.largest_error))
    result.largest_relative_error = float(relative.max(initial=result.largest_relative_error))
    return was, now, differs
