"""What `nvidia-smi -L` prints. It names no driver."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fatbin.audit.fleet.lines import Line, Listed, Skipped, is_node_name, not_understood

_GPU = re.compile(r"GPU [0-9]+: (?P<name>[^:]+?)(?: \((?:UUID|S/N): [\w/-]+\))?")
#: A part of the GPU on the line above.
_MIG_DEVICE = re.compile(r"MIG \S+ +Device +[0-9]+: \(UUID: [\w/-]+\)")


def matches(line: str) -> bool:
    return _GPU.fullmatch(line.strip()) is not None


def read(lines: Sequence[Line]) -> Iterator[Listed | Skipped]:
    for line, following in pairwise([*lines, Line(0, "")]):
        text = line.text.strip()
        if gpu := _GPU.fullmatch(text):
            yield Listed(line, gpu["name"])
        elif is_node_name(line) and matches(following.text):
            yield Skipped(line, "a node's name")
        elif not _MIG_DEVICE.fullmatch(text):
            raise not_understood(line)
