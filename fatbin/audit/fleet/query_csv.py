"""What `nvidia-smi --query-gpu=name,compute_cap,driver_version --format=csv` prints, from one node or many.

The file may have been through a spreadsheet. Under headings, any columns may come in any order. Without them, each
field has to show by its form what it is, and no two may be of one form.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fatbin.audit.fleet.lines import Line, LineError, Listed, Skipped, at, is_node_name
from fatbin.errors import InputError
from fatbin.targets.driver_version import Driver
from fatbin.targets.products import meanings_of
from fatbin.targets.target import Version

_HEADINGS = {
    "name": r"((gpu|device|product) )?(name|model|product|type)|gpu|card",
    "capability": r"((cuda|gpu) )?(compute|compute cap|compute capability|capability|cap|cc)",
    "driver": r"((nvidia|gpu|cuda) )?(driver|drv)( ?(version|ver|branch|no))?",
}
#: A spreadsheet drops the ".0" of 8.0, and may write 8,6.
_CAPABILITY = re.compile(r"([1-9]|1[0-9])(?:[.,]([0-9])0*)?")
#: It may take 8.6 for a date. The name then has to give the capability.
_DATE = re.compile(r"\d{1,2}-[A-Za-z]{3}|[A-Za-z]{3}-\d{1,2}|\d{1,4}[/-]\d{1,2}[/-]\d{1,4}")
#: It may also take 535.104.05 for a number with separators, and drop them.
_DRIVER = re.compile(r"([3-9][0-9]{2})(?:((?:[.,][0-9]{1,3}){0,2})|,?[0-9]{3},?[0-9]{0,3}|[0-9]{2})")
_ABSENT = re.compile(r"\[?(n/a|not supported)?\]?", re.IGNORECASE)
#: Other things that nvidia-smi can be asked for: a figure with a unit, a UUID, a bus id.
_OTHER_FIELD = re.compile(r"[0-9.]+ (MiB|GiB|W|MHz|%)|(GPU|MIG)-[0-9a-f-]+|[0-9A-Fa-f]+:[0-9A-Fa-f:]+\.[0-9]")
_NO_COMPUTE_CAP = re.compile(r'Field "compute_cap" is not a valid field')
#: What nvidia-smi, ssh or the shell prints where the query fails. It must not be taken for a title.
_FAILED_QUERY = re.compile("fail|error|not found|no devices|unable|denied|refused|timed out|not a valid", re.IGNORECASE)


class _Columns(NamedTuple):
    #: The columns under each of `_HEADINGS` that the table has. Only the name may have several.
    known: dict[str, list[int]]
    width: int


def read(lines: Sequence[Line]) -> Iterator[Listed | Skipped]:
    lines = [line for line in lines if not line.text.lstrip().startswith("sep=")]
    rows = [(line, fields) for line in lines if any(fields := _split(line))]
    headings = [_headings(line, fields) for line, fields in rows]
    first_heading = next((index for index, columns in enumerate(headings) if columns), 0)
    columns = None
    for index, (line, fields) in enumerate(rows):
        heads_a_table = index + 1 < len(rows) and len(rows[index + 1][1]) > 1
        is_above_the_table = index < first_heading or (index == 0 and heads_a_table and " " in fields[0])
        if headings[index]:
            columns = headings[index]
        elif heads_a_table and is_node_name(line):
            yield Skipped(line, "a node's name")
        elif is_above_the_table and _may_be_title(fields):
            _refuse_failed_query(line)
            yield Skipped(line, "a title")
        else:
            yield _read_row(line, fields, columns)


def _read_row(line: Line, fields: Sequence[str], columns: _Columns | None) -> Listed:
    try:
        listed = _by_heading(line, fields, columns) if columns else _by_form(line, fields)
    except InputError as error:
        _refuse_failed_query(line)
        raise LineError(line.number, str(error)) from None
    if not listed.capability and not meanings_of(listed.name):
        _refuse_failed_query(line)
    return listed


def _split(line: Line) -> list[str]:
    with at(line):
        fields = _split_text(line.text)
        if len(fields) == 1:  # A spreadsheet that did not split at the commas saves each line as one quoted cell.
            return _split_text(fields[0])
        return fields


def _split_text(text: str) -> list[str]:
    unquoted = re.sub(r'"[^"]*"', "", text)
    separator = next((mark for mark in "\t;|," if mark in unquoted), None)
    if separator is None:
        fields = re.split(r"\s{2,}", text.strip().strip('"'))
    else:
        try:
            fields = next(csv.reader([text.rstrip(" ")], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"it is not CSV ({error})") from None
    return [field.strip().removeprefix("'") for field in fields]


def _refuse_failed_query(line: Line) -> None:
    """For a line that has turned out to be no row."""
    if _NO_COMPUTE_CAP.search(line.text):
        raise LineError(line.number, "that node's driver has no compute_cap; query name,driver_version instead")
    if _FAILED_QUERY.search(line.text):
        raise LineError(line.number, f"the query failed on a node: {line.quoted}")


def _headings(line: Line, fields: Sequence[str]) -> _Columns | None:
    """Return None if it is no row of headings."""
    found: dict[str, list[int]] = {}
    for column, field in enumerate(fields):
        words = " ".join(re.findall("[a-z0-9]+", field.lower()))
        for heading, pattern in _HEADINGS.items():
            if re.fullmatch(pattern, words):
                found.setdefault(heading, []).append(column)
    has_values = any(_CAPABILITY.fullmatch(field) or _DRIVER.fullmatch(field) for field in fields)
    if has_values or ("name" not in found and "capability" not in found):
        return None
    for heading, columns in found.items():
        if len(columns) > 1 and heading != "name":
            raise LineError(
                line.number, f"{fields[columns[0]]!r} and {fields[columns[1]]!r} could both be the {heading}"
            )
    width = max(column for column, field in enumerate(fields) if field) + 1
    return _Columns(found, width)


def _may_be_title(fields: Sequence[str]) -> bool:
    """Whether nothing in it could be a GPU, a capability or a driver."""
    has_figures = any(re.search(r"\b([0-9]{1,2}\.[0-9]|[3-9][0-9]{2}\.[0-9]+)\b", field) for field in fields)
    return not has_figures and not any(meanings_of(field) or _DRIVER.fullmatch(field) for field in fields)


def _by_heading(line: Line, fields: Sequence[str], columns: _Columns) -> Listed:
    if len(fields) < columns.width or any(fields[columns.width :]):
        raise InputError(f"the headings have {columns.width} columns, and {line.quoted} has {len(fields)}")
    value = {heading: fields[its_columns[0]] for heading, its_columns in columns.known.items()}
    if "driver" not in value:
        headed = {column for its_columns in columns.known.values() for column in its_columns}
        others = (field for column, field in enumerate(fields) if column not in headed)
        if unread := next((field for field in others if "." in field and _DRIVER.fullmatch(field)), None):
            raise InputError(f"{unread} looks like a driver, but no heading says so; head its column driver_version")
    name = _product_among([fields[column] for column in columns.known.get("name", [])])
    return _listed(line, name, value.get("capability", ""), value.get("driver", ""))


def _product_among(names: Sequence[str]) -> str:
    """Under "name", "GPU" or "type" there may be a node, an index or an instance type. Products have to agree."""
    if len(names) < 2:
        return "".join(names)
    words = [name for name in names if not name.isdigit()]
    known = [name for name in words if meanings_of(name)]
    if len({meanings_of(name)[0].capability for name in known}) > 1:
        raise InputError(f"it names both {known[0]!r} and {known[1]!r}")
    return next(iter(known or words), "")


def _by_form(line: Line, fields: Sequence[str]) -> Listed:
    """The name comes before the figures. A node's name and an index may come before it."""
    fields = [field for field in fields if not _ABSENT.fullmatch(field) and not _OTHER_FIELD.fullmatch(field)]
    names = [column for column, field in enumerate(fields) if re.match("[A-Za-z]", field) and not _DATE.match(field)]
    start = names[-1] + 1 if names else 0
    name = fields[start - 1] if names else ""
    leading = fields[: max(start - 1, 0)]
    figures = fields[start:]
    capabilities = [field for field in figures if _CAPABILITY.fullmatch(field) or _DATE.fullmatch(field)]
    drivers = [field for field in figures if field not in capabilities]
    leads_with_more = any(" " in field or meanings_of(field) for field in leading if not field.isdigit())
    has_figures_first = any(re.fullmatch(r"[0-9]+\.[0-9.]+|[0-9]{3}", field) for field in leading)
    if leads_with_more or has_figures_first or len(capabilities) > 1 or len(drivers) > 1:
        raise InputError(f"cannot tell what each field of {line.quoted} is; give one GPU a line, under headings")
    capability = "".join(capabilities)
    if capability.isdigit() and name and not meanings_of(name):
        raise InputError(f"{capability} could be a count or a capability of {name!r}; give the columns headings")
    return _listed(line, name, capability, "".join(drivers))


def _listed(line: Line, name: str, capability: str, driver: str) -> Listed:
    if _ABSENT.fullmatch(name):
        name = ""
    return Listed(line, name, _parse_capability(capability), _parse_driver(driver))


def _parse_capability(text: str) -> Version | None:
    if _ABSENT.fullmatch(text) or _DATE.fullmatch(text):
        return None
    if match := _CAPABILITY.fullmatch(text):
        return Version(int(match[1]), int(match[2] or 0))
    if match := re.fullmatch(r"(?:sm_?)?([3-9][0-9]|1[0-9]{2})", text):
        return Version.from_number(int(match[1]))
    raise InputError(f"{text!r} is not a capability, such as 8.6")


def _parse_driver(text: str) -> Driver | None:
    if _ABSENT.fullmatch(text):
        return None
    if match := _DRIVER.fullmatch(text):
        branch, release = match.groups("")
        text = branch + release.replace(",", ".")
    return Driver.parse(text)
