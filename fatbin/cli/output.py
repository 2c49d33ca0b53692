"""Printing. Results go to standard output and notes to standard error, with colour only on a terminal.

Tables are laid out here and not by rich, which takes longer to import than `inspect` takes to run.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import click

if TYPE_CHECKING:
    from fatbin.audit.verdict import Result
    from fatbin.targets.gpu import Gpu

#: Control characters but for tab and newline, those that reorder text, and halves of surrogate pairs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_VERDICT_COLOURS = {"native": "green", "jit": "cyan", "unverified": "yellow", "partial": "magenta", "fails": "red"}
_NOTE_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


class Cell(NamedTuple):
    text: str
    colour: str | None = None


def plain(text: str) -> str:
    """Names come from strangers' files, and must not be able to drive the terminal."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return plain(text).replace("\n", "\\n").replace("\t", "\\t")


def _echo(text: str, *, err: bool = False) -> None:
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    printable = text.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(printable, err=err, color=False if os.environ.get("NO_COLOR") else None)


def say(text: str = "", *, bold: bool = False) -> None:
    _echo(click.style(plain(text), bold=True) if bold else plain(text))


def note(text: str, kind: str | None = None) -> None:
    label = click.style(f"{kind}: ", fg=_NOTE_COLOURS[kind], bold=True) if kind else ""
    _echo(label + plain(text), err=True)


def say_json(document: dict[str, object]) -> None:
    import json

    _echo(json.dumps({"schema": 1, **document}, indent=1 if sys.stdout.isatty() else None))


def stream_json(key: str, items: Iterable[object], rest: Callable[[], dict[str, object]]) -> None:
    """As `say_json`, for a list too long to hold. `rest` gives the keys that are known only once it has ended."""
    import json

    sys.stdout.write(f'{{"schema": 1, "{key}": [')
    for index, item in enumerate(items):
        sys.stdout.write(f"{',' * bool(index)}\n{json.dumps(item)}")
    _echo(f"], {json.dumps(rest())[1:]}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print what the library logs as a warning the way that our own are printed."""
    import logging

    from fatbin.support.log import log

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(record.getMessage(), "warning")

    handler = Handler(logging.WARNING)
    if not log.handlers:
        log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


def table(headings: Sequence[str], rows: Sequence[Sequence[str | Cell]], indent: int = 0) -> None:
    """A heading that starts with > is for a column of figures, set flush right."""
    cells = [[Cell(heading.lstrip(">")) for heading in headings]]
    for row in rows:
        cells.append([Cell(one_line(c)) if isinstance(c, str) else Cell(one_line(c.text), c.colour) for c in row])
    widths = [max(len(row[column].text) for row in cells) for column in range(len(headings))]
    lines = []
    for row in cells:
        parts = []
        for cell, heading, width in zip(row, headings, widths, strict=True):
            gap = " " * (width - len(cell.text))
            text = click.style(cell.text, fg=cell.colour) if cell.colour else cell.text
            parts.append(gap + text if heading.startswith(">") else text + gap)
        lines.append(" " * indent + "  ".join(parts).rstrip())
    _echo("\n".join([click.style(lines[0], bold=True), *lines[1:]]))


def verdict(word: str) -> Cell:
    return Cell(word, _VERDICT_COLOURS[word])


def which_gpu(gpu: Gpu) -> dict[str, object]:
    """The JSON keys that name a GPU and its driver."""
    return {"gpu": gpu.short_name, "capability": str(gpu.capability), "driver": gpu.driver.version}


def whose(result: Result) -> dict[str, object]:
    """The JSON keys that say which binary and GPU a verdict is about."""
    return {"path": result.path, **which_gpu(result.gpu)}


def size(count: int) -> str:
    """In powers of ten, as package indexes state their limits."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
