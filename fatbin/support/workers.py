"""A pool of threads that a signal cannot deadlock.

`concurrent.futures` takes locks in Python code. An interrupt can leave the main thread holding one, and then the pool
never shuts down. Here calls and results pass through queues, whose operations are atomic.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")
R = TypeVar("R")

#: A signal may land on any thread, and Python acts on it only when the main one wakes.
_WAKE_SECONDS = 0.1


class _Raised(NamedTuple):
    failure: BaseException


class PendingCall(Generic[R]):
    def __init__(self, call: Callable[[], R]) -> None:
        self._call = call
        self._outcome: SimpleQueue[R | _Raised] = SimpleQueue()

    def run(self) -> None:
        try:
            self._outcome.put(self._call())
        except BaseException as failure:
            self._outcome.put(_Raised(failure))

    def result(self) -> R:
        """Wait for the call, and return or raise what it did. Ask only once, and inside the `with` block."""
        outcome = _next_of(self._outcome)
        if isinstance(outcome, _Raised):
            raise outcome.failure
        return outcome


class Workers:
    """Leaving the `with` block drops the calls that have not begun, and waits for those that have."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._threads: list[threading.Thread] = []
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._is_closed = False

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self._calls.put(None)
        if not sys.is_finalizing():  # An abandoned generator may be closed then, when threads no longer run.
            for thread in self._threads:
                thread.join()

    def submit(self, function: Callable[[T], R], item: T) -> PendingCall[R]:
        # All start before the first call is queued, so an interrupted start leaves no call that nobody waits for.
        while len(self._threads) < self._count:
            thread = threading.Thread(target=self._serve, daemon=True)
            thread.start()
            self._threads.append(thread)
        call = PendingCall(partial(function, item))
        self._calls.put(call.run)
        return call

    def _serve(self) -> None:
        while True:
            run = self._calls.get()
            if run is None or self._is_closed:
                break
            run()
        self._calls.put(None)  # For the next thread.


def _next_of(queue: SimpleQueue[T]) -> T:
    while True:
        with suppress(Empty):
            return queue.get(timeout=_WAKE_SECONDS)
