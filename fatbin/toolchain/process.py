"""Running tools, so that an interrupted caller leaves none of them behind."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from fatbin.errors import ToolchainError
from fatbin.support.progress import Progress

T = TypeVar("T")
R = TypeVar("R")

_NO_ROOM = re.compile(rb"^(?!\s).*: '?(No space left on device|Disk quota exceeded)", re.MULTILINE)


def no_room(tool: str, cause: str) -> str:
    return f"{tool} cannot write in {tempfile.gettempdir()}: {cause}. Make room there, or set TMPDIR"


class Finished(NamedTuple):
    ok: bool
    output: bytes
    log: str


class Runner:
    """Runs commands from any thread. `map` spreads work over threads, and kills their tools if it is interrupted."""

    def __init__(self, progress: Progress | None = None, jobs: int | None = None) -> None:
        self.progress = progress or Progress()
        self.jobs = jobs or len(os.sched_getaffinity(0))
        self._running: set[subprocess.Popen[bytes]] = set()
        self._cancelled = False

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A folder for tools to work in. It stays if commands are being shown, so that they can be run again."""
        try:
            folder = tempfile.mkdtemp(prefix="fatbin-")
        except OSError as error:
            raise ToolchainError(f"cannot make a temporary folder: {error.strerror}; check TMPDIR") from None
        try:
            yield folder
        finally:
            if not self.progress.verbose:
                shutil.rmtree(folder, ignore_errors=True)

    def run(self, command: Sequence[str], *, cwd: str | None = None) -> Finished:
        """A tool that refuses its input is a result; one that cannot start, or is killed, is an error."""
        line = shlex.join(command)
        if self.progress.verbose:
            self.progress.command(f"(cd {shlex.quote(cwd)} && {line})" if cwd else line)
        # A clang that crashes would start a symbolizer, and leave its files behind.
        pipe, env = subprocess.PIPE, {**os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"}
        try:
            process = subprocess.Popen(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)
        except OSError as error:
            raise ToolchainError(f"cannot run {command[0]}: {error.strerror}") from None
        with process:
            self._running.add(process)
            try:
                if self._cancelled:
                    process.kill()
                output, log = process.communicate()
            except BaseException:
                process.kill()
                raise
            finally:
                self._running.discard(process)
        if process.returncode < 0:
            name = os.path.basename(command[0])
            hint = (
                "; if memory ran out, lower -j" if process.returncode == -signal.SIGKILL else f". To repeat it: {line}"
            )
            raise ToolchainError(f"{name} was stopped by a signal ({signal.strsignal(-process.returncode)}){hint}")
        if process.returncode and (full := _NO_ROOM.search(log)):
            raise ToolchainError(no_room(os.path.basename(command[0]), full[1].decode()))
        return Finished(process.returncode == 0, output, log.decode("utf-8", "replace"))

    def map(self, task: str, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """`function` of each item, in order, `jobs` at a time. The first exception stops the rest."""
        work = list(items)
        waiting = iter(enumerate(work))
        results: dict[int, R] = {}
        errors: list[BaseException] = []

        def serve(done: threading.Event) -> None:
            try:
                for index, item in waiting:
                    if self._cancelled:
                        return
                    results[index] = function(item)
                    self.progress.update(task, len(results), len(work))
            except BaseException as error:
                errors.append(error)
                self._cancel()
            finally:
                done.set()

        self.progress.update(task, 0, len(work))
        finished = [threading.Event() for _ in range(min(self.jobs, len(work)))]
        threads = [threading.Thread(target=serve, args=(done,)) for done in finished]
        try:
            for thread in threads:
                thread.start()
            for done in finished:
                # A signal may land on any thread, and Python acts on it only when this one wakes.
                while not done.wait(0.1):
                    pass
        except BaseException:
            self._cancel()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join()
            raise
        if errors:
            raise errors[0]
        return [results[index] for index in range(len(work))]

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def _cancel(self) -> None:
        self._cancelled = True
        for process in list(self._running):
            process.kill()
