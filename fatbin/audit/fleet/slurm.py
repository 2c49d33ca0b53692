"""Slurm's generic resources: the GRES column of `sinfo`, or the node lines of slurm.conf and gres.conf.

They name no driver, and a GPU only by the type that the site gave it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fatbin.audit.fleet.lines import Line, LineError, Listed, Skipped, not_understood

_ANY_GPU = re.compile(r"(?:^|[\s,=|])(?:gres[:/])?gpu:(?=\S)([^\s,|(]*)", re.IGNORECASE)
#: sinfo cuts its column anywhere, so there the count has to follow. A node's line in slurm.conf may leave it out.
_TYPED_GPU = re.compile(r"(?P<type>[^:]+)(?::no_consume)?:[0-9]+")
_TYPED_GPU_IN_SETTING = re.compile(r"(?P<type>[^:]*[A-Za-z][^:]*)(?::no_consume)?(?::[0-9]+)?")
_SETTING = re.compile(r"\bGres=", re.IGNORECASE)
_UNTYPED_IN_SETTING = re.compile(r"\bGres=(?:\S*,)?gpu(?![:\w])", re.IGNORECASE)
_CONFIGURED = re.compile(r"\bName=gpu\b", re.IGNORECASE)
_CONFIGURED_TYPE = re.compile(r"\bType=(\S+)", re.IGNORECASE)
_HEADINGS = re.compile(r"[A-Z_:/()|\s]*\bGRES\b[A-Z_:/()|\s]*")
#: A node with no resources, or with others than GPUs, or a setting.
_WITHOUT_GPU = re.compile(r"\(null\)|(?:^|[\s|])\w+(?::\w+)?:[0-9]+[KMG]?(?:$|[\s,|(])|^\s*\w+=")


def matches(line: str) -> bool:
    return bool(_ANY_GPU.search(line) or _CONFIGURED.search(line))


def read(lines: Sequence[Line]) -> Iterator[Listed | Skipped]:
    for line in lines:
        if types := _types(line):
            yield from (Listed(line, name) for name in types)
        elif _WITHOUT_GPU.search(line.text):
            yield Skipped(line, "naming no GPU")
        elif not _HEADINGS.fullmatch(line.text):
            raise not_understood(line)


def _types(line: Line) -> list[str]:
    if _CONFIGURED.search(line.text):
        found = [_CONFIGURED_TYPE.search(line.text)]
    elif _UNTYPED_IN_SETTING.search(line.text):
        found = [None]
    else:
        typed = _TYPED_GPU_IN_SETTING if _SETTING.search(line.text) else _TYPED_GPU
        found = [typed.fullmatch(resource) for resource in _ANY_GPU.findall(line.text)]
    types = [match[1] for match in found if match]
    if len(types) < len(found):
        raise LineError(line.number, f"{line.quoted} has a GPU with no type, or is cut short; ask nvidia-smi there")
    return types
