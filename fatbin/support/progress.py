"""How long-running work tells its caller what it is doing. Only the command line prints."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping


class Progress:
    """Subclass this to hear from a function that takes a `progress`. Its methods may be called from several threads.

    As it stands, it sends diagnostics and notes to the "fatbin" logger as warnings, and ignores the rest.
    """

    #: Whether to call `command`, and to keep the files that each command needs.
    verbose = False

    def update(self, task: str, done: int, total: int) -> None:
        """`task` has done `done` steps of `total`. It has ended once the two are equal."""

    def fetching(self, part: str, download: int) -> None:
        """A part of the toolchain, of `download` bytes, is about to be fetched."""

    def command(self, line: str) -> None:
        """A tool is about to run. `line` can be pasted into a shell."""

    def diagnostic(self, text: str) -> None:
        """A compiler has warned of something in a build that succeeded."""
        _warn(text)

    def note(self, text: str) -> None:
        """The result has a limit that the user should know of."""
        _warn(text)


class Meter:
    """Reports a task whose items advance side by side, so that the share that is done follows the time."""

    def __init__(self, progress: Progress, task: str, sizes: Mapping[Hashable, int]) -> None:
        """`sizes` has the number of steps in each item."""
        self._progress = progress
        self._task = task
        self._sizes = sizes
        self._total = sum(sizes.values())
        self._done: dict[Hashable, int] = {}
        self._done_in_all = 0
        self._lock = threading.Lock()
        progress.update(task, 0, self._total)

    def reach(self, item: Hashable, steps: int) -> None:
        with self._lock:
            self._done_in_all += steps - self._done.get(item, 0)
            self._done[item] = steps
            self._progress.update(self._task, self._done_in_all, self._total)

    def finish(self, item: Hashable) -> None:
        self.reach(item, self._sizes[item])


def _warn(text: str) -> None:
    from fatbin.support.log import log

    log.warning("%s", text)
