"""Progress on standard error, with the time left: a bar on a terminal, and an occasional line elsewhere.

Quick work shows nothing.
"""

from __future__ import annotations

import sys
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from fatbin.cli.output import fetching, note
from fatbin.support.progress import Progress

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BEFORE_BARS = 1.0
_SECONDS_BETWEEN_DRAWS = 0.2
_SECONDS_BETWEEN_LINES = 10.0


class TaskState(NamedTuple):
    done: int
    total: int
    #: When the task began, and when `done` was reported.
    started: float
    updated: float

    def time_left(self, now: float) -> str:
        """At the pace so far. It is empty until a step is done, and once the estimate has run out."""
        if not self.done:
            return ""
        whole = (self.updated - self.started) * self.total / self.done
        seconds = round(self.started + whole - now)
        if seconds < 1:
            return ""
        return f"about {seconds} s left" if seconds < 100 else f"about {round(seconds / 60)} min left"


class Display(Progress):
    """Diagnostics and notes are only gathered, for the command to print once the bars are gone."""

    def __init__(self, verbose: bool = False) -> None:
        self.verbose = verbose
        self.diagnostics: list[str] = []
        self.notes: list[str] = []
        self._lock = threading.Lock()
        self._tasks: dict[str, TaskState] = {}
        self._bars: rich.progress.Progress | None = None
        self._ended = threading.Event()
        is_terminal = sys.stderr.isatty() and not verbose
        self._ticker = threading.Thread(target=self._show_bars if is_terminal else self._show_lines, daemon=True)

    def __enter__(self) -> Display:
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._ticker.join()

    def update(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        with self._lock:
            earlier = self._tasks.get(task)
            started = earlier.started if earlier and earlier.done < earlier.total else now
            self._tasks[task] = TaskState(done, total, started, now)

    def fetching(self, part: str, download: int) -> None:
        message = fetching(part, download)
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

    def _show_lines(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_LINES):
            with self._lock:
                for name, task in self._tasks.items():
                    if task.done < task.total:
                        share = f"{name}: {task.done / task.total:.0%}"
                        note(", ".join(filter(None, [share, task.time_left(time.monotonic())])))

    def _show_bars(self) -> None:
        if self._ended.wait(_SECONDS_BEFORE_BARS):
            return
        from rich import progress
        from rich.console import Console

        columns = "{task.description}", progress.BarColumn(), progress.TaskProgressColumn(), "{task.fields[left]}"
        console = Console(stderr=True)
        bars = progress.Progress(
            *columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._draw(bars)
        with bars:
            self._bars = bars
            while not self._ended.wait(_SECONDS_BETWEEN_DRAWS):
                self._draw(bars)

    def _draw(self, bars: rich.progress.Progress) -> None:
        known = {bar.description: bar.id for bar in bars.tasks}
        with self._lock:
            for name, task in self._tasks.items():
                bar = known[name] if name in known else bars.add_task(name, left="")
                left = task.time_left(time.monotonic())
                bars.update(bar, completed=task.done, total=task.total, visible=task.done < task.total, left=left)
