"""The progress of the commands that stand in for NVIDIA's tools."""

from __future__ import annotations

import threading

from fatbin.cli import output
from fatbin.support.progress import Progress


class CompilerOutput(Progress):
    """As a compiler does, it prints each message when it arises, and shows no progress."""

    def __init__(self, verbose: bool) -> None:
        self.verbose = verbose
        self._lock = threading.Lock()

    def fetching(self, part: str, download: int) -> None:
        self.diagnostic(output.fetching(part, download))

    def command(self, line: str) -> None:
        self.diagnostic(f"#$ {line}")

    def diagnostic(self, text: str) -> None:
        with self._lock:
            output.note(text)

    def note(self, text: str) -> None:
        with self._lock:
            output.note(text, "note")
