"""The exports of each `libcudart`, and the C that is generated from the tables beside this module."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fatbin.support.csv_data import read_table
from fatbin.vgpu.c_library import sources_in, without_stream_suffix

#: By the major version of CUDA. Each is also the version of all its library's symbols.
SONAMES = {11: "libcudart.so.11.0", 12: "libcudart.so.12", 13: "libcudart.so.13"}
SOURCES = Path(__file__).with_name("library")
_API = re.compile(r"^(?:API\([^,]+, |FORWARD\()(\w+)", re.MULTILINE)


def exports(major: int) -> list[str]:
    return [row["symbol"] for row in _table("symbols.csv") if int(row["first"]) <= major <= int(row["last"])]


@cache
def implemented() -> set[str]:
    return {symbol for text in sources_in(SOURCES).values() for symbol in _API.findall(text)}


def generated_source(major: int) -> list[str]:
    """The definitions of the other symbols, and of the tables that `library/runtime.h` declares."""
    return [*_other_symbols(major), *_error_names(), *_property_tables()]


@cache
def _table(name: str) -> list[dict[str, str]]:
    return read_table(__file__, name)


def _other_symbols(major: int) -> Iterator[str]:
    for symbol in exports(major):
        original = without_stream_suffix(symbol)
        if original not in implemented():
            yield f"UNSUPPORTED({symbol})"
        elif symbol != original:
            yield f"DEFINE_PER_THREAD({symbol}, {original})"


def _error_names() -> Iterator[str]:
    yield "const ErrorText error_names[] = {"
    yield from (f'{{{row["code"]}, "{row["name"]}"}},' for row in _table("errors.csv"))
    yield "{0}};"


def _property_tables() -> Iterator[str]:
    for major in SONAMES:
        offsets = {row["field"]: row[f"cuda_{major}"] for row in _table("properties.csv")}
        yield f"const size_t properties_size_{major} = {offsets.pop('end')};"
        yield f"const Property properties_{major}[] = {{"
        for row in _table("properties.csv"):
            if offset := offsets.get(row["field"]):
                yield f"{{ATTRIBUTE_{row['attribute']}, {offset}}},"
        yield "{0}};"
