"""Comparing a buffer with its recorded content, element by element."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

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


class Tolerance(NamedTuple):
    """With none, bits are compared. A tolerance is for floating-point fields alone, and makes all NaNs equal."""

    relative: float
    absolute: float


class _FieldComparison(NamedTuple):
    """The first three have a row for each element, and a column for each number of the field."""

    recorded: NDArray[Any]
    replayed: NDArray[Any]
    differs: NDArray[Any]
    largest_error: float
    largest_relative_error: float


def compare(memory: Memory, recorded: Iterable[bytes], replayed: Iterable[bytes], tolerance: Tolerance) -> Comparison:
    result = Comparison(memory.name, memory.type, memory.shape)
    done = 0
    for old, new in zip(_whole_elements(recorded, memory), _whole_elements(replayed, memory), strict=True):
        if not np.array_equal(old, new):
            element_differs = np.zeros(len(old), bool)
            firsts = []
            for field in memory.fields:
                compared = _compare_field(field, old, new, tolerance)
                element_differs |= compared.differs.any(axis=1)
                result.largest_error = max(result.largest_error, compared.largest_error)
                result.largest_relative_error = max(result.largest_relative_error, compared.largest_relative_error)
                if not result.first and compared.differs.any():
                    firsts.append(_first_difference(field, compared, done, memory.shape))
            result.differing += int(element_differs.sum())
            if firsts:
                result.first = min(firsts, key=lambda difference: difference.index)
        done += len(old)
    return result


def _first_difference(field: Field, compared: _FieldComparison, done: int, shape: tuple[int, ...]) -> Difference:
    row, column = np.argwhere(compared.differs)[0].tolist()
    index = tuple(map(int, np.unravel_index(done + row, shape)))
    name = f"{field.name}[{column}]" if field.length > 1 else field.name
    return Difference(index, name, compared.recorded[row, column].item(), compared.replayed[row, column].item())


def _whole_elements(chunks: Iterable[bytes], memory: Memory) -> Iterator[NDArray[Any]]:
    """A row of bytes for each element. One may straddle two chunks."""
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        count = len(data) // memory.itemsize
        rest = data[count * memory.itemsize :]
        yield np.frombuffer(data, "u1", count * memory.itemsize).reshape(count, memory.itemsize)


def _compare_field(field: Field, old: NDArray[Any], new: NDArray[Any], tolerance: Tolerance) -> _FieldComparison:
    old_bytes = _bytes_of(field, old)
    new_bytes = _bytes_of(field, new)
    differs: NDArray[Any] = (old_bytes != new_bytes).reshape(len(old), field.length, -1).any(axis=2)
    recorded = _numbers(field, old_bytes)
    replayed = _numbers(field, new_bytes)
    expected = recorded[differs]
    with np.errstate(all="ignore"):
        errors = _errors(expected, replayed[differs])
        magnitudes = abs(expected.astype("c16"))
        relative_errors = np.where(errors == 0, 0, _nan_as_infinity(errors / magnitudes))
        if recorded.dtype.kind in "fc" and any(tolerance):
            is_close = np.isfinite(errors) & (errors <= tolerance.absolute + tolerance.relative * magnitudes)
            differs[differs] = ~(is_close | (errors == 0))
    return _FieldComparison(
        recorded, replayed, differs, float(errors.max(initial=0)), float(relative_errors.max(initial=0))
    )


def _bytes_of(field: Field, elements: NDArray[Any]) -> NDArray[Any]:
    end = field.offset + TYPE_SIZES[field.type] * field.length
    return np.ascontiguousarray(elements[:, field.offset : end])


def _numbers(field: Field, rows: NDArray[Any]) -> NDArray[Any]:
    if field.type == "bf2":  # The upper half of a float32.
        widened: NDArray[Any] = rows.view("<u2").astype("u4") << 16
        return widened.view("f4")
    return rows.view("u1" if field.type == "b1" else f"<{field.type}")


def _errors(expected: NDArray[Any], actual: NDArray[Any]) -> NDArray[Any]:
    """How far apart each pair is, as a double. Two NaNs are not apart at all, and a NaN and a number infinitely."""
    if expected.dtype.kind not in "fc":  # Subtracted as integers, since a double cannot tell two large ones apart.
        distance: NDArray[Any] = np.maximum(expected, actual) - np.minimum(expected, actual)
        return distance.view(f"u{expected.itemsize}").astype("f8")
    wide = "c16" if expected.dtype.kind == "c" else "f8"
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    return np.where(same, 0, _nan_as_infinity(abs(expected.astype(wide) - actual.astype(wide))))


def _nan_as_infinity(values: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isnan(values), np.inf, values)
