"""Printing. Results go to standard output and notes to standard error, with colour only on a terminal.

Tables are laid out here and not by rich, which takes longer to import than `inspect` takes to run.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, redirect_stdout
from typing import TYPE_CHECKING, NamedTuple

import click

from fatbin.support.files import STANDARD_OUTPUT
from fatbin.support.text import JSON_SCHEMA

if TYPE_CHECKING:
    from fatbin.audit.result import Result

#: Control characters but for tab and newline, those that reorder text, and halves of surrogate pairs.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_VERDICT_COLOURS = {
    "native": "green",
    "jit": "cyan",
    "unverified": "yellow",
    "partial": "magenta",
    "fails": "red",
    "allowed": "blue",
}
_WIDTH_OF_A_LOG = 120
_NARROWEST = 40
_BAR_WIDTH = 12
_NOTE_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


class Cell(NamedTuple):
    text: str
    colour: str | None = None


Row = Sequence[str | Cell]


def plain(text: str) -> str:
    """Names come from strangers' files, and must not be able to drive the terminal."""
    if text.isprintable():
        return text
    return re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text)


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

    _echo(json.dumps({"schema": JSON_SCHEMA, **document}, indent=1 if sys.stdout.isatty() else None))


def stream_json(key: str, items: Iterable[object], rest: Callable[[], dict[str, object]]) -> None:
    """As `say_json`, for a list too long to hold. `rest` gives the keys that are known only once it has ended."""
    import json

    sys.stdout.write(f'{{"schema": {JSON_SCHEMA}, "{key}": [')
    separator = "\n"
    for item in items:
        sys.stdout.write(separator + json.dumps(item))
        separator = ",\n"
    _echo("], " + json.dumps(rest()).removeprefix("{"))


def reporting_on(written: str | None) -> AbstractContextManager[object]:
    """If the file `written` went to standard output, what is said in this block goes to standard error."""
    return redirect_stdout(sys.stderr) if written == STANDARD_OUTPUT else nullcontext()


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


def screen_width() -> int:
    import shutil

    return max(_NARROWEST, shutil.get_terminal_size((_WIDTH_OF_A_LOG, 0)).columns)


def wrap(text: str, indent: int = 0) -> list[str]:
    """The lines of a sentence. A target list or a path is never broken, so that it can be pasted."""
    import textwrap

    return textwrap.wrap(
        one_line(text),
        screen_width(),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + 2),
        break_long_words=False,
        break_on_hyphens=False,
    )


def cut_start(text: str, width: int) -> str:
    """A name's end says the most."""
    text = one_line(text)
    return text if len(text) <= width else "..." + text[len(text) - width + 3 :]


def table(headings: Sequence[str], rows: Sequence[Row], indent: int = 0) -> None:
    """A heading that starts with > is for a column of figures, set flush right."""
    flush_right = [heading.startswith(">") for heading in headings]
    cells, widths = _lay_out(headings, rows)
    lines = [" " * indent + "  ".join(map(_padded, row, widths, flush_right)).rstrip() for row in cells]
    lines[0] = click.style(lines[0], bold=True)
    _echo("\n".join(lines))


def table_width(headings: Sequence[str], rows: Sequence[Row]) -> int:
    _, widths = _lay_out(headings, rows)
    return sum(widths) + 2 * (len(widths) - 1)


def _lay_out(headings: Sequence[str], rows: Sequence[Row]) -> tuple[list[list[Cell]], list[int]]:
    """The cells with the headings first, and the width of each column."""
    cells = [list(map(_safe_cell, row)) for row in ([heading.lstrip(">") for heading in headings], *rows)]
    return cells, [max(len(cell.text) for cell in column) for column in zip(*cells, strict=True)]


def _safe_cell(cell: str | Cell) -> Cell:
    return Cell(one_line(cell)) if isinstance(cell, str) else Cell(one_line(cell.text), cell.colour)


def _padded(cell: Cell, width: int, flush_right: bool) -> str:
    gap = " " * (width - len(cell.text))
    text = click.style(cell.text, fg=cell.colour) if cell.colour else cell.text
    return gap + text if flush_right else text + gap


def verdict(word: str) -> Cell:
    return Cell(word, _VERDICT_COLOURS.get(word))


def subject_keys(result: Result) -> dict[str, object]:
    """The JSON keys that say which binary and GPU a verdict is about."""
    return {"path": result.path, **result.gpu.json_keys()}


def size(count: int) -> str:
    """In powers of ten, as package indexes state their limits."""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def fetching(part: str, download: int) -> str:
    return f"Fetching {part} ({size(download)}); it is kept for next time"


def size_change(before: int, after: int) -> str:
    """Such as "5.3 GB to 4.0 GB, 1.3 GB smaller"."""
    if after == before:
        return f"{size(before)}, as before"
    return f"{size(before)} to {size(after)}, {size(abs(after - before))} {'smaller' if after < before else 'larger'}"


def share(part: int, whole: int, largest: int) -> str:
    """A percentage, and a bar that is full for the largest part."""
    bar = "█" * max(1, round(_BAR_WIDTH * part / max(largest, 1)))
    return f"{part / max(whole, 1):4.0%} {bar}"
