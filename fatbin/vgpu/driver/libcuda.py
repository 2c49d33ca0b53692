"""The exports of `libcuda.so.1`: those that `library/` defines, and generated C for the rest of `symbols.csv`."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fatbin.support.csv_data import read_table
from fatbin.vgpu.c_library import sources_in, without_stream_suffix

SONAME = "libcuda.so.1"
SOURCES = Path(__file__).with_name("library")
_EXPORT = re.compile(r"^(?:EXPORT|ALIAS|FAILING)\((\d+), (\w+)", re.MULTILINE)


class Export(NamedTuple):
    #: The first driver version that has it, such as 11040.
    since: int
    symbol: str


@cache
def exports() -> list[Export]:
    """Every symbol of the newest driver."""
    return [Export(int(row["since"]), row["symbol"]) for row in read_table(__file__, "symbols.csv")]


@cache
def implemented() -> set[Export]:
    texts = sources_in(SOURCES).values()
    return {Export(int(since), symbol) for text in texts for since, symbol in _EXPORT.findall(text)}


def generated_source() -> list[str]:
    defined = {export.symbol for export in implemented()}
    lines = []
    for since, symbol in exports():
        original = without_stream_suffix(symbol)
        if original not in defined:
            lines.append(f"UNSUPPORTED({since}, {symbol})")
        elif symbol != original:
            lines.append(f"PER_THREAD({since}, {symbol}, {original})")
    return lines
