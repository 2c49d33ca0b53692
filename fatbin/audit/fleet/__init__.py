"""Fleet files: the GPUs and drivers of many nodes, as nvidia-smi, Kubernetes or Slurm lists them.

A file is in one format, and each format has a strict reader: a line that it does not understand is an error. To add a
format, write a module like `slurm.py`, with `matches` and `read`, and list it in `_FORMATS`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fatbin.audit.fleet import kubernetes, query_csv, slurm, smi_list, smi_table
from fatbin.audit.fleet.lines import Line, LineError, Listed, Skipped, split_lines
from fatbin.errors import InputError, reading
from fatbin.support.files import StrPath, read_file
from fatbin.support.progress import Progress
from fatbin.support.text import counted
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu, distinct


class _FleetFormat(NamedTuple):
    #: Whether this line shows a file to be in the format.
    matches: Callable[[str], bool]
    read: Callable[[Sequence[Line]], Iterator[Listed | Skipped]]
    #: What errors say that the file should be.
    expected: str


_FORMATS = (
    _FleetFormat(smi_table.matches, smi_table.read, "nvidia-smi's table; its CSV query and -L give whole names"),
    _FleetFormat(smi_list.matches, smi_list.read, "what `nvidia-smi -L` prints"),
    _FleetFormat(kubernetes.matches, kubernetes.read, "labels, as `kubectl get nodes --show-labels` prints them"),
    _FleetFormat(slurm.matches, slurm.read, "Slurm's gres, as `sinfo -o '%N %G'` prints it"),
)
#: A file that matches none of the others.
_CSV = _FleetFormat(
    lambda line: True,
    query_csv.read,
    "what `nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv` prints",
)
_SPREADSHEET_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_fleet(path: StrPath, driver: str | None = None, progress: Progress | None = None) -> list[Gpu]:
    """The distinct GPUs and drivers in the file; `-` is standard input. `driver` is for rows that name none."""
    name = os.fspath(path)
    return parse_fleet(sys.stdin.buffer.read() if name == "-" else read_file(path), name, driver, progress)


def parse_fleet(data: bytes, name: str, driver: str | None = None, progress: Progress | None = None) -> list[Gpu]:
    if data.startswith(_SPREADSHEET_MAGICS):
        raise InputError(f"{name} is a spreadsheet's own file; save it as CSV")
    default_driver = Driver.parse(driver) if driver else None
    form = _CSV
    gpus = []
    skipped = []
    try:
        with reading(name):
            lines = split_lines(data)
        form = next((form for line in lines for form in _FORMATS if form.matches(line.text)), _CSV)
        for item in form.read(lines):
            if isinstance(item, Skipped):
                skipped.append(item)
            else:
                gpus.append(item.gpu(default_driver))
    except LineError as error:
        raise InputError(f"{name}, line {error.number}: {error}. The file is read as {form.expected}") from None
    if not gpus:
        raise InputError(f"{name} lists no GPU. The file is read as {form.expected}")
    for note in _notes(skipped):
        (progress or Progress()).note(f"{name}, {note}")
    return distinct(gpus)


def _notes(skipped: Sequence[Skipped]) -> Iterator[str]:
    """One for each kind of line that was skipped."""
    by_kind: dict[str, list[Line]] = {}
    for line, kind in skipped:
        by_kind.setdefault(kind, []).append(line)
    for kind, (first, *others) in by_kind.items():
        rest = f", and {counted(len(others), 'more line')} like it" if others else ""
        yield f"line {first.number}: skipped {first.quoted} as {kind}{rest}"
