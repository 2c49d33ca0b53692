"""`fatbin inspect --sizes`: the bytes of all its inputs together, on one screen."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import NamedTuple

from fatbin.audit.gathering import measure_inputs
from fatbin.audit.sizes import BinarySizes, TargetSize, by_family, by_target, desktop_capabilities
from fatbin.cli import output
from fatbin.cli.display import Display
from fatbin.support.text import counted, first_few
from fatbin.targets.gpu import FUTURE
from fatbin.targets.target import Version

_MOST_TARGETS = 18
_MOST_BINARIES = 10
_MOST_FAMILIES = 14
#: What the columns beside a name take.
_WIDTH_OF_FIGURES = 42
#: Any target's name fits.
_NARROWEST_NAME = 20


class _SizeRow(NamedTuple):
    name: str
    size: int
    other_cells: Sequence[str] = ()


def show(paths: Sequence[str], as_json: bool) -> list[str]:
    """Return what could not be read, a sentence each."""
    with Display() as display:
        size, measured = measure_inputs(paths, display)
    errors = [error for binary in measured for error in binary.errors]
    binaries = [binary for binary in measured if binary.targets]
    binaries.sort(key=lambda binary: binary.device_code, reverse=True)
    if as_json:
        output.say_json({"sizes": _as_json(size, binaries), "errors": errors})
    elif binaries:
        _show_tables(paths, size, binaries)
    elif not errors:
        output.say(output.one_line(f"{first_few(paths[:1], len(paths))}: no device code"))
    return errors


def consequence(target: TargetSize) -> str:
    """What dropping a target would do."""
    clauses = []
    if target.would_lose:
        clauses.append(f"kernels lost on {_ranges(target.would_lose)}")
    if slower := target.would_jit - target.would_lose:
        clauses.append(f"JIT on {_ranges(slower)}")
    return "; ".join(clauses)


def _ranges(capabilities: Collection[Version]) -> str:
    """Such as "7.5, 8.6 to 8.9"."""
    runs = [list(run) for is_in, run in groupby(desktop_capabilities(), key=capabilities.__contains__) if is_in]
    return ", ".join(_range(run[0], run[-1]) for run in runs)


def _range(first: Version, last: Version) -> str:
    if last == FUTURE.capability:
        return "future GPUs" if first == last else f"{first} and later"
    return str(first) if first == last else f"{first} to {last}"


def _names(capabilities: Collection[Version]) -> list[str]:
    return ["future" if capability == FUTURE.capability else str(capability) for capability in sorted(capabilities)]


def _show_tables(paths: Sequence[str], size: int, binaries: Sequence[BinarySizes]) -> None:
    targets = by_target(binaries)
    code = sum(target.size for target in targets.values())
    is_one_binary = [binary.path for binary in binaries] == list(paths)
    is_packed = any(binary.is_member for binary in binaries)
    headline = f"{first_few(paths[:1], len(paths))}: {output.size(size)}, with {output.size(code)} of device code"
    if not is_one_binary:
        headline += f" in {counted(len(binaries), 'binary', 'binaries')}{', once unpacked' if is_packed else ''}"
    for line in output.wrap(headline):
        output.say(line, bold=True)

    target_rows = [
        _SizeRow(name, target.size, [output.size(target.saves), consequence(target)])
        for name, target in targets.items()
    ]
    _show_table("target", [">dropping saves", "and means"], target_rows, _MOST_TARGETS)
    if not is_one_binary:
        binary_rows = [
            _SizeRow(_name_of(binary, paths), binary.device_code, [output.size(binary.size)]) for binary in binaries
        ]
        _show_table("binary", [">whole file"], binary_rows, _MOST_BINARIES)
    family_rows = [_SizeRow(name, its_size) for name, its_size in by_family(targets.values())]
    _show_table("kernel family", [], family_rows, _MOST_FAMILIES)


def _name_of(binary: BinarySizes, paths: Sequence[str]) -> str:
    """Without the input's name, if there is only one input."""
    return binary.path.removeprefix(paths[0]).lstrip("!/") if len(paths) == 1 else binary.path


def _show_table(subject: str, other_headings: Sequence[str], rows: Sequence[_SizeRow], most: int) -> None:
    """Show the first `most` rows, which are the largest, and one for the rest."""
    total = sum(row.size for row in rows)
    room = max(output.screen_width() - _WIDTH_OF_FIGURES, _NARROWEST_NAME)
    shown = [
        [
            output.cut_start(row.name, room),
            output.size(row.size),
            output.share(row.size, total, rows[0].size),
            *row.other_cells,
        ]
        for row in rows[:most]
    ]
    if rest := rows[most:]:
        blanks = [""] * (1 + len(other_headings))
        shown.append([f"{len(rest):,} more", output.size(sum(row.size for row in rest)), *blanks])
    output.say()
    output.table([subject, ">size", "share", *other_headings], shown)


def _as_json(size: int, binaries: Sequence[BinarySizes]) -> dict[str, object]:
    targets = by_target(binaries)
    return {
        "size": size,
        "device_code": sum(binary.device_code for binary in binaries),
        "targets": [
            {
                "target": name,
                "images": target.images,
                "size": target.size,
                "saves": target.saves,
                "would_lose": _names(target.would_lose),
                "would_jit": _names(target.would_jit - target.would_lose),
            }
            for name, target in targets.items()
        ],
        "binaries": [
            {"path": binary.path, "size": binary.size, "device_code": binary.device_code} for binary in binaries
        ],
        "families": [{"name": name, "size": its_size} for name, its_size in by_family(targets.values())],
    }
