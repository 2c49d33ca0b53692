"""Fleet files: what `nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv` prints, from many nodes."""

from __future__ import annotations

import csv
import os
import re
import sys
from collections.abc import Iterator

from fatbin.errors import InputError
from fatbin.support.files import StrPath, decode_text, read_file
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu, parse_gpu
from fatbin.targets.target import Version

_HEADINGS = {
    "name": r"(gpu )?(name|model|product)|gpu",
    "capability": r"compute cap(ability)?|capability|cc",
    "driver": r"driver( version)?",
}
#: A spreadsheet drops the ".0" of 8.0, and may write 8,6.
_CAPABILITY = re.compile(r"([3-9]|1[0-9])(?:[.,]([0-9])0*)?")
#: It may also take 535.104.05 for a number with separators, and drop them.
_DRIVER = re.compile(r"([3-9][0-9]{2})(?:((?:[.,][0-9]{1,3}){0,2})|[0-9.,]+)")
_ABSENT = re.compile(r"\[?(n/a|not supported|unknown error)?\]?", re.IGNORECASE)
#: What pdsh, clush and srun put before each line.
_NODE_LABEL = re.compile(r"^\s*[\w.\[\]-]+: ")
_HOW = "A fleet file is what `nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv` prints"


def read_fleet(path: StrPath, driver: str | None = None) -> list[Gpu]:
    """The distinct GPUs and drivers in the file; `-` is standard input. `driver` is for rows that name none."""
    name = os.fspath(path)
    return parse_fleet(sys.stdin.buffer.read() if name == "-" else read_file(path), name, driver)


def parse_fleet(data: bytes, name: str, driver: str | None = None) -> list[Gpu]:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name} is a spreadsheet's own file; save it as CSV")
    default = Driver.parse(driver) if driver else None
    columns: dict[str, int] = {}
    gpus: dict[Gpu, None] = {}
    rows = list(_rows(decode_text(data)))
    tabular = any(len(fields) > 1 for _, fields in rows)
    for index, (number, fields) in enumerate(rows):
        if headings := _headings(fields):
            columns = headings
            continue
        try:
            gpus[_gpu(fields, columns, default)] = None
        except InputError as error:
            title = (
                not gpus and not columns and (any(_headings(later) for _, later in rows[index:]) or len(fields) == 1)
            )
            node_name = tabular and len(fields) == 1 and " " not in fields[0].strip("=<>- ")
            if re.search("fail|error|not found|no devices", fields[0], re.IGNORECASE) or not (
                (title and tabular) or node_name
            ):
                raise InputError(f"{name}, line {number}: {error}. {_HOW}") from None
    if not gpus:
        raise InputError(f"{name} lists no GPU. {_HOW}")
    return list(gpus)


def _rows(text: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text.replace("\0", "")), 1):
        line = _NODE_LABEL.sub("", line.replace("\ufeff", "").replace("\xa0", " "))[:4096]
        if not line.lstrip().startswith(("#", "sep=")) and (fields := _split(line)):
            # A spreadsheet that did not split at the commas saves each line as one quoted cell.
            yield number, _split(fields[0]) or fields if len(fields) == 1 else fields


def _split(line: str) -> list[str]:
    unquoted = re.sub(r'"[^"]*"', "", line)
    separator = next((mark for mark in "\t;|," if mark in unquoted), None)
    if separator:
        fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        fields = re.split(r"\s{2,}", line.strip().strip('"'))
    fields = [field.strip().removeprefix("'") for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    return fields


def _headings(fields: list[str]) -> dict[str, int]:
    words = [field.lower().replace("_", " ") for field in fields]
    found = {
        key: i for key, pattern in _HEADINGS.items() for i, word in enumerate(words) if re.fullmatch(pattern, word)
    }
    return found if "name" in found or "capability" in found else {}


def _gpu(fields: list[str], columns: dict[str, int], default: Driver | None) -> Gpu:
    name, capability, version = _by_heading(fields, columns) if columns else _by_content(fields)
    driver = default
    if not _ABSENT.fullmatch(version):
        match = _DRIVER.fullmatch(version)
        driver = Driver.parse(match[1] + (match[2] or "").replace(",", ".") if match else version)
    if match := _CAPABILITY.fullmatch(capability):
        known = Version(int(match[1]), int(match[2] or 0))
        return Gpu(name or str(known), known, driver or Driver.newest_for(known))
    return parse_gpu(name, driver)  # Old drivers have no compute_cap, and a spreadsheet may have made a date of it.


def _by_heading(fields: list[str], columns: dict[str, int]) -> tuple[str, ...]:
    return tuple(fields[columns[key]] if columns.get(key, len(fields)) < len(fields) else "" for key in _HEADINGS)


def _by_content(fields: list[str]) -> tuple[str, ...]:
    """With no headings, the name is the last text before the figures: a node's name or an index may come first."""
    is_text = [bool(re.search("[A-Za-z]", field)) and not _ABSENT.fullmatch(field) for field in fields]
    is_name = [
        text and not re.fullmatch(r"\d+-[A-Za-z]{3}|[A-Za-z]{3}-\d+|\d+ [MG]iB", f)
        for text, f in zip(is_text, fields, strict=True)
    ]
    place = next((i for i, named in enumerate(is_name) if named and is_name[i + 1 : i + 2] != [True]), -1)
    rest = fields[place + 1 :]
    capability = next(filter(_CAPABILITY.fullmatch, rest), "")
    version = next(
        filter(_DRIVER.fullmatch, rest), rest[1] if capability and len(rest) == 2 and rest[1] != capability else ""
    )
    return fields[place] if place >= 0 else "", capability, version
