"""Running tools, so that an interrupted caller leaves none of them behind."""

from __future__ import annotations

import os
import re
import shlex
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar

from fatbin.errors import InputError, ToolchainError
from fatbin.support.progress import Progress
from fatbin.support.scratch import scratch_folder
from fatbin.support.workers import Workers

T = TypeVar("T")
R = TypeVar("R")

#: A tool's exit status does not tell a full disk from a fault in the source. An indented line quotes the source.
_NO_ROOM = re.compile(rb"^(?!\s).*: '?(No space left on device|Disk quota exceeded)", re.MULTILINE)
#: A compiler makes millions of small allocations. With these, its heap grows in large steps and on huge pages.
_MALLOC_TUNING = "glibc.malloc.top_pad=8388608:glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=2000"


def no_room(tool: str, cause: str) -> ToolchainError:
    return ToolchainError(f"{tool} cannot write in {tempfile.gettempdir()}: {cause}. Make room there, or set TMPDIR")


class ToolCrashError(ToolchainError):
    """The tool has a bug, which another version of it may not have."""


class _CancelledError(Exception):
    """An item was not begun, because another failed or the caller was interrupted."""


class Finished(NamedTuple):
    ok: bool
    output: bytes
    log: str


class Runner:
    """Runs commands from any thread. Once a `map` has failed or been interrupted, it is `cancelled` for good."""

    def __init__(
        self, progress: Progress | None = None, jobs: int | None = None, *, may_keep_files: bool = True
    ) -> None:
        if jobs is not None and jobs < 0:
            raise InputError(f"jobs is {jobs}; give 1 or more, or leave it out for all cores")
        self.progress = progress or Progress()
        self.jobs = jobs or len(os.sched_getaffinity(0))
        self.cancelled = False
        self._keeps_files = may_keep_files and self.progress.verbose
        #: Held by whatever keeps a core busy, so that a `map` inside another runs no more than `jobs` at once.
        self.slot = threading.Semaphore(self.jobs)
        self._running: set[subprocess.Popen[bytes]] = set()
        #: What the maps have raised, in order. All but the first are its effects.
        self._failures: list[BaseException] = []

    @contextmanager
    def scratch(self) -> Iterator[str]:
        """A folder for tools to work in. It stays if commands are being shown, so that they can be run again."""
        with ExitStack() as stack:
            try:
                if self._keeps_files:
                    folder = tempfile.mkdtemp(prefix="fatbin-")
                else:
                    folder = stack.enter_context(scratch_folder())
            except OSError as error:
                raise ToolchainError(f"cannot make a temporary folder: {error.strerror}; check TMPDIR") from None
            yield folder

    def run(self, command: Sequence[str], *, cwd: str | None = None) -> Finished:
        """A tool that refuses its input is a result; one that cannot start, or is killed, is an error."""
        line = shlex.join(command)
        if self.progress.verbose:
            self.progress.command(f"(cd {shlex.quote(cwd)} && {line})" if cwd else line)
        with self.slot, _start(command, cwd) as process:
            self._running.add(process)
            try:
                if self.cancelled:
                    process.kill()
                output, log = process.communicate()
            except BaseException:
                process.kill()
                raise
            finally:
                self._running.discard(process)
        name = os.path.basename(command[0])
        if process.returncode < 0:
            number = -process.returncode
            hint = "; if memory ran out, lower -j" if number == signal.SIGKILL else f". To repeat it: {line}"
            error = ToolCrashError if number in (signal.SIGSEGV, signal.SIGABRT) else ToolchainError
            raise error(f"{name} was stopped by a signal ({signal.strsignal(number)}){hint}")
        if process.returncode and (full := _NO_ROOM.search(log)):
            raise no_room(name, full[1].decode())
        return Finished(process.returncode == 0, output, log.decode("utf-8", "replace"))

    def map(self, function: Callable[[T], R], items: Iterable[T], most: int | None = None) -> list[R]:
        """`function` of each item, in order, `jobs` at a time or `most` if that is fewer.

        The first exception stops the rest, and is raised.
        """
        work = list(items)

        def attempt(item: T) -> R:
            try:
                if self.cancelled:
                    raise _CancelledError
                return function(item)
            except BaseException as failure:
                self._failures.append(failure)  # Before the others are stopped.
                self._cancel()
            raise self._failures[0]  # The first failure, and not the cancellation that it caused.

        with Workers(min(self.jobs, most or self.jobs, len(work))) as workers:
            try:
                calls = [workers.submit(attempt, item) for item in work]
                return [call.result() for call in calls]
            except BaseException:
                self._cancel()
                raise

    def both(self, first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
        """As `map`, for two calls whose results differ in type."""
        calls: list[Callable[[], Any]] = [first, second]
        one, other = self.map(lambda call: call(), calls)
        return one, other

    def _cancel(self) -> None:
        self.cancelled = True
        for process in list(self._running):
            process.kill()


def _start(command: Sequence[str], cwd: str | None) -> subprocess.Popen[bytes]:
    # A clang that crashes would start a symbolizer, and leave its files behind.
    environment = {"GLIBC_TUNABLES": _MALLOC_TUNING, **os.environ, "LLVM_DISABLE_SYMBOLIZATION": "1"}
    try:
        return subprocess.Popen(
            command, cwd=cwd, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise ToolchainError(f"cannot run {command[0]}: {error.strerror}") from None
