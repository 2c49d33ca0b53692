"""Progress on standard error: a bar on a terminal, and an occasional line elsewhere. Quick work shows nothing."""

from __future__ import annotations

import sys
import threading
import time
from typing import TYPE_CHECKING

from fatbin.cli.output import note, size
from fatbin.support.progress import Progress

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BEFORE_BARS = 1.0
_SECONDS_BETWEEN_LINES = 10.0


class Display(Progress):
    """Diagnostics and notes are only gathered, for the command to print once the bars are gone."""

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self.diagnostics: list[str] = []
        self.notes: list[str] = []
        self._lock = threading.Lock()
        self._last_line = time.monotonic()
        self._tasks: dict[str, tuple[int, int]] = {}
        self._bars: rich.progress.Progress | None = None
        self._timer = threading.Timer(_SECONDS_BEFORE_BARS, self._show_bars)

    def __enter__(self) -> Display:
        if sys.stderr.isatty() and not self.verbose:
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._bars:
            self._bars.stop()

    def update(self, task: str, done: int, total: int) -> None:
        with self._lock:
            self._tasks[task] = done, total
            if self._bars:
                self._draw(self._bars)
            elif done < total and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
                self._last_line = time.monotonic()
                note(f"{task}: {done / total:.0%}")

    def fetching(self, part: str, download: int) -> None:
        message = f"Fetching {part} ({size(download)}); it is kept for next time"
        if self._bars:
            self._bars.console.print(message, markup=False, highlight=False)
        else:
            note(message)

    def command(self, line: str) -> None:
        with self._lock:
            note(line)

    def diagnostic(self, text: str) -> None:
        self.diagnostics.append(text)

    def note(self, text: str) -> None:
        self.notes.append(text)

    def _show_bars(self) -> None:
        from rich.console import Console
        from rich.progress import Progress as Bars

        with self._lock:
            self._bars = Bars(
                console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._draw(self._bars)
            self._bars.start()

    def _draw(self, bars: rich.progress.Progress) -> None:
        known = {task.description: task.id for task in bars.tasks}
        for name, (done, total) in self._tasks.items():
            task = known[name] if name in known else bars.add_task(name)
            bars.update(task, completed=done, total=total, visible=done < total)
