"""Slurm's generic resources: the GRES column of `sinfo`, or the node lines of slurm.conf and gres.conf.

They name no driver, and a GPU only by the type that the site gave it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from fatbin.audit.fleet.lines import Line, LineError, Listed, Skipped, not_understood

_SIGN_OF_A_GPU = re.compile(r"(?:^|[\s,=|\"])(?:gres[:/])?gpu:\S|\b(?:Name|Gres)=\"?gpu\b", re.IGNORECASE)
_SETTING = re.compile(r"(?<![\w/])(\w+)=\"?([^\s\"]*)")
#: Such as `gpu:a100:4` or `shard:8`, once any list of sockets has been taken off.
_RESOURCE = re.compile(
    r"(?:gres[:/])?(?P<name>\w+)(?::(?P<type>[^:]*[A-Za-z][^:]*?))??(?::no_consume)?(?P<count>:[0-9]+[KMG]?)?"
)
_LONGEST_RESOURCE = 200
_SOCKETS = re.compile(r"\([^()]*\)")
_HEADINGS = re.compile(r"[A-Z_:/()|\s]*")


def matches(line: str) -> bool:
    return _SIGN_OF_A_GPU.search(line) is not None


def read(lines: Sequence[Line]) -> Iterator[Listed | Skipped]:
    for line in lines:
        if "GRES" in line.text and _HEADINGS.fullmatch(line.text):
            continue
        settings = {name.lower(): value for name, value in _SETTING.findall(line.text)}
        types = _types_in_settings(line, settings) if settings else _types_in_row(line)
        yield from (Listed(line, name) for name in types)
        if not types:
            yield Skipped(line, "naming no GPU")


def _types_in_settings(line: Line, settings: dict[str, str]) -> list[str]:
    is_gpu = settings.get("name", "").lower() == "gpu"
    finds_its_own = "nodename" in settings and settings.get("autodetect", "off") != "off" and "name" not in settings
    if is_gpu and "type" in settings:
        return [settings["type"]]
    if is_gpu or finds_its_own:
        raise _no_type(line)
    return _gpu_types(line, settings.get("gres", ""), may_be_cut=False)


def _types_in_row(line: Line) -> list[str]:
    """Of sinfo's columns, a list of resources starts with a name and a colon, as a time limit does not."""
    lists = [cell for cell in re.split(r"[\s|]+", line.text) if re.match(r"[A-Za-z][\w/]*:\S|\(null\)$", cell)]
    if not lists:
        raise not_understood(line)
    return [name for resources in lists for name in _gpu_types(line, resources, may_be_cut=True)]


def _gpu_types(line: Line, resources: str, may_be_cut: bool) -> list[str]:
    """sinfo cuts a column anywhere, so there each resource has to end with its count."""
    types = []
    for text in filter(None, _SOCKETS.sub("", resources).split(",")):
        resource = _RESOURCE.fullmatch(text) if len(text) <= _LONGEST_RESOURCE else None
        if not resource or (may_be_cut and not resource["count"]):
            raise LineError(line.number, f"{line.quoted} is cut short; give sinfo's column more room, as %G does")
        if resource["name"].lower() == "gpu":
            if not resource["type"]:
                raise _no_type(line)
            types.append(resource["type"])
    return types


def _no_type(line: Line) -> LineError:
    return LineError(line.number, f"{line.quoted} has a GPU with no type; ask nvidia-smi on that node")
