"""Fleet files: what `nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv` prints, from many nodes.

People gather these with pdsh or srun, and pass them through spreadsheets, so the reader takes what those tools do to
them. A row that looks like a GPU's and cannot be read is an error. Other lines, such as titles, are passed over.
"""

from __future__ import annotations

import csv
import os
import re
import sys
from collections.abc import Iterator
from typing import NamedTuple

from fatbin.errors import InputError, reading
from fatbin.support.files import StrPath, read_file
from fatbin.support.text import decode_text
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
#: Fields with letters that are no names: a capability that has become a date, and a memory size.
_DATE_OR_SIZE = re.compile(r"\d+-[A-Za-z]{3}|[A-Za-z]{3}-\d+|\d+ [MG]iB")
_ABSENT = re.compile(r"\[?(n/a|not supported|unknown error)?\]?", re.IGNORECASE)
#: What nvidia-smi or the shell prints on a node where the query fails.
_FAILED_QUERY = re.compile("fail|error|not found|no devices", re.IGNORECASE)
#: What pdsh, clush and srun put before each line.
_NODE_LABEL = re.compile(r"^\s*[\w.\[\]-]+: ")
_SPREADSHEET_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_LONGEST_LINE = 4096
_HOW = "A fleet file is what `nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv` prints"


class _Row(NamedTuple):
    line_number: int
    fields: list[str]


class _Fields(NamedTuple):
    name: str
    capability: str
    driver: str


def read_fleet(path: StrPath, driver: str | None = None) -> list[Gpu]:
    """The distinct GPUs and drivers in the file; `-` is standard input. `driver` is for rows that name none."""
    name = os.fspath(path)
    return parse_fleet(sys.stdin.buffer.read() if name == "-" else read_file(path), name, driver)


def parse_fleet(data: bytes, name: str, driver: str | None = None) -> list[Gpu]:
    if data.startswith(_SPREADSHEET_MAGICS):
        raise InputError(f"{name} is a spreadsheet's own file; save it as CSV")
    default_driver = Driver.parse(driver) if driver else None
    with reading(name):
        rows = list(_rows(decode_text(data)))
    is_table = any(len(row.fields) > 1 for row in rows)
    has_headings = any(_headings(row.fields) for row in rows)
    columns: dict[str, int] = {}
    gpus = []
    for line_number, fields in rows:
        if headings := _headings(fields):
            columns = headings
            continue
        try:
            gpus.append(_gpu(_by_heading(fields, columns) if columns else _by_content(fields), default_driver))
        except InputError as error:
            is_title = not gpus and not columns and (has_headings or len(fields) == 1)
            is_caption = is_table and (is_title or _is_node_name(fields))
            if not is_caption or _FAILED_QUERY.search(fields[0]):
                raise InputError(f"{name}, line {line_number}: {error}. {_HOW}") from None
    if not gpus:
        raise InputError(f"{name} lists no GPU. {_HOW}")
    return list(dict.fromkeys(gpus))


def _is_node_name(fields: list[str]) -> bool:
    """Whether it is one word on a line of its own, such as `node1` or `==> node1 <==`."""
    return len(fields) == 1 and " " not in fields[0].strip("=<>- ")


def _rows(text: str) -> Iterator[_Row]:
    for line_number, line in enumerate(re.split(r"\r\n|\r|\n", text.replace("\0", "")), 1):
        line = line.replace("\ufeff", "").replace("\xa0", " ")
        line = _NODE_LABEL.sub("", line)[:_LONGEST_LINE]
        if line.lstrip().startswith(("#", "sep=")):
            continue
        fields = _split(line)
        if len(fields) == 1:  # A spreadsheet that did not split at the commas saves each line as one quoted cell.
            fields = _split(fields[0]) or fields
        if fields:
            yield _Row(line_number, fields)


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
    """The column of each heading that we know. It is empty if the row is no row of headings."""
    columns = {}
    for column, field in enumerate(fields):
        for heading, pattern in _HEADINGS.items():
            if re.fullmatch(pattern, field.lower().replace("_", " ")):
                columns[heading] = column
    return columns if "name" in columns or "capability" in columns else {}


def _by_heading(fields: list[str], columns: dict[str, int]) -> _Fields:
    present = {heading: fields[column] for heading, column in columns.items() if column < len(fields)}
    return _Fields(present.get("name", ""), present.get("capability", ""), present.get("driver", ""))


def _by_content(fields: list[str]) -> _Fields:
    """With no headings, the name is the last text before the figures: a node's name or an index may come first."""
    name = ""
    rest = fields
    for column, field in enumerate(fields):
        if _may_be_name(field):
            name = field
            rest = fields[column + 1 :]
        elif name:
            break
    capability = next(filter(_CAPABILITY.fullmatch, rest), "")
    driver = next(filter(_DRIVER.fullmatch, rest), "")
    if not driver and capability and len(rest) == 2 and rest[1] != capability:
        driver = rest[1]  # It stands where the driver should, so it is reported if it is none.
    return _Fields(name, capability, driver)


def _may_be_name(field: str) -> bool:
    has_letters = re.search("[A-Za-z]", field) is not None
    return has_letters and not _ABSENT.fullmatch(field) and not _DATE_OR_SIZE.fullmatch(field)


def _gpu(fields: _Fields, default_driver: Driver | None) -> Gpu:
    driver = default_driver if _ABSENT.fullmatch(fields.driver) else _parse_driver(fields.driver)
    match = _CAPABILITY.fullmatch(fields.capability)
    if not match:  # Old drivers have no compute_cap, and a spreadsheet may have made a date of it.
        return parse_gpu(fields.name, driver)
    capability = Version(int(match[1]), int(match[2] or 0))
    return Gpu(fields.name or str(capability), capability, driver or Driver.newest_for(capability))


def _parse_driver(text: str) -> Driver:
    if match := _DRIVER.fullmatch(text):
        branch, release = match.groups("")
        text = branch + release.replace(",", ".")
    return Driver.parse(text)
