"""What `fatbin inspect` says of a path as a whole: its bytes by target, and by file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from fatbin.audit.summary import TargetTotal
from fatbin.cli import output
from fatbin.support.text import counted
from fatbin.targets.judgement import LOADABLE_KINDS

_LISTED_FILES = 6
_BAR_COLOURS = {"cubin": "green", "ptx": "cyan"}


def show(path: str, totals: Sequence[TargetTotal], container_count: int, size_by_file: Counter[str]) -> None:
    stored = sum(total.stored for total in totals)
    images = counted(sum(total.images for total in totals), "image")
    containers = counted(container_count, "container")
    holds_files = list(size_by_file) != [path]
    if holds_files:
        containers += f" in {counted(len(size_by_file), 'file')}"
    output.say(f"{path}: {images}, {containers}, {output.size(stored)}", bold=True)

    largest = max(total.stored for total in totals)
    headings = ["target", ">images", ">stored", ">unpacked", "share", "version", "codec", ">oldest driver"]
    output.table(headings, [_row(total, stored, largest) for total in totals], indent=2)
    if holds_files:
        output.say()
        _show_largest_files(path, size_by_file)


def _row(total: TargetTotal, all_stored: int, largest: int) -> output.Row:
    name = str(total.target) if total.kind in LOADABLE_KINDS else f"{total.kind} {total.target or ''}".strip()
    share = output.Cell(output.share(total.stored, all_stored, largest), _BAR_COLOURS.get(total.kind))
    sizes = [output.size(total.stored), output.size(total.unpacked)]
    codecs = ", ".join(sorted(total.codecs))
    return [name, f"{total.images:,}", *sizes, share, _versions(total), codecs, _oldest_driver(total)]


def _versions(total: TargetTotal) -> str:
    if not total.versions:
        return "" if total.kind in LOADABLE_KINDS else "not decoded"
    oldest = min(total.versions)
    newest = max(total.versions)
    span = f"{oldest} to {newest}" if oldest < newest else str(newest)
    return f"ISA {span}" if total.kind == "ptx" else f"CUDA {span}"


def _oldest_driver(total: TargetTotal) -> str:
    if total.driver and "solid" not in total.codecs:
        return total.driver.version
    return "our loader" if total.kind in LOADABLE_KINDS else ""


def _show_largest_files(path: str, size_by_file: Counter[str]) -> None:
    files = size_by_file.most_common()
    rows = [[output.size(size), name.removeprefix(path).lstrip("!/")] for name, size in files[:_LISTED_FILES]]
    if rest := files[_LISTED_FILES:]:
        rows.append([output.size(sum(size for _, size in rest)), f"{len(rest)} more"])
    output.table([">stored", "file"], rows, indent=2)
