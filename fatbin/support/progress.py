"""How long-running work tells its caller what it is doing. Only the command line prints."""

from __future__ import annotations


class Progress:
    """Ignores everything; override what you want to hear of. Methods may be called from several threads."""

    #: Whether `command` is to be called.
    verbose = False

    def update(self, task: str, done: int, total: int) -> None:
        """`task` is `done` of `total` along; it has ended once the two are equal."""

    def fetching(self, part: str, download: int) -> None:
        """`download` bytes are about to be fetched."""

    def command(self, line: str) -> None:
        """A tool is about to run; `line` can be pasted into a shell."""
