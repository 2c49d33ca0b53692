"""Contexts, as a guest uses them: the caller's if it has one, and always left as it was found."""

from __future__ import annotations

import atexit
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import TypeVar

from dispatch.capture import CaptureWatch, relaxed_capture_mode
from dispatch.driver.session import Session, forked_error, session
from dispatch.errors import DriverError
from dispatch.gpus import Device, current_ordinal, find_device
from fatbin.targets.status import Status

_POINTER_BUFFER_ID = 7
#: What the driver says of a context that has been destroyed, or reset and not retained since.
_DESTROYED = (Status.CONTEXT_IS_DESTROYED, Status.INVALID_CONTEXT)

T = TypeVar("T")

_lock = threading.Lock()
#: Our one retain of each device's primary context, made when that device is first used.
_retained: dict[int, int] = {}
#: The latest context that each handle has stood for.
_contexts: dict[int, Context] = {}


class Liveness(Enum):
    ALIVE = auto()
    ENDED = auto()
    #: The driver failed to answer, as it may after a kernel's fault.
    UNKNOWN = auto()


class Context:
    """One life of a context, from its creation to its reset or destruction. It is current when this is made.

    No call says whether a context still lives: the handle of a destroyed one must not be used, and that of a primary
    one outlives a reset. So we allocate one byte in it, the marker, which the driver forgets when the context ends.
    """

    def __init__(self, handle: int, device: Device) -> None:
        self.device = device
        self.driver = session()
        with relaxed_capture_mode(self.driver):
            self._marker = self.driver.get("cuMemAlloc", 1)
        #: The marker's address may be used again, and this number never is.
        self._marker_id = self.driver.get("cuPointerGetAttribute", _POINTER_BUFFER_ID, self._marker)
        #: Whether it is a primary context that we hold a retain of, and so one whose handle stays valid.
        self.is_retained = False
        self._end_was_noticed = False
        # Every launch goes through these, so they are looked up once.
        self._own_handle = self.driver.binding.handle("CUcontext", handle)
        self._get_current = self.driver.function("cuCtxGetCurrent")
        self._push = self.driver.function("cuCtxPushCurrent")
        self.pop = self.driver.function("cuCtxPopCurrent")
        #: Whether we have launched on a stream that a copy on the default stream might not wait for.
        self.other_streams_busy = False
        #: Whether a graph holds a launch of ours, which may then run at any time and on any stream.
        self.has_graphs = False
        self.captures = CaptureWatch(self.driver, device.ordinal)
        self._waiting = threading.Lock()
        #: The driver calls, and their handles, that finalisers have asked for and a capture has held back.
        self._deferred: deque[tuple[str, int]] = deque()
        #: Work that has to wait for the GPU, and so is left until the caller next does.
        self.at_next_wait: set[Callable[[], None]] = set()

    def liveness(self) -> Liveness:
        status, found_id = self.driver.function("cuPointerGetAttribute")(_POINTER_BUFFER_ID, self._marker)
        if not status and found_id == self._marker_id:
            return Liveness.ALIVE
        if status in (Status.SUCCESS, Status.INVALID_VALUE):
            self._end_was_noticed = True
        return Liveness.ENDED if self._end_was_noticed else Liveness.UNKNOWN

    def check_not_ended(self) -> None:
        if self.liveness() is Liveness.ENDED:
            raise self._ended_error()

    def _ended_error(self) -> DriverError:
        return DriverError(
            f"the context on device {self.device.ordinal} has been reset or destroyed, and the modules and arrays that "
            "were in it are gone. Load and allocate them again",
            Status.CONTEXT_IS_DESTROYED,
        )

    def push(self) -> bool:
        """Make this the thread's current context. Returns whether it was not, and so whether to `pop` it."""
        if self.driver.forked:
            raise forked_error()
        if self._end_was_noticed:
            raise self._ended_error()
        _, current = self._get_current()
        if current == self._own_handle:
            return False
        if not self.is_retained:
            self.check_not_ended()
        (status,) = self._push(self._own_handle)
        if status:
            raise self.driver.error(f"entering the context on device {self.device.ordinal}", status)
        return True

    @contextmanager
    def entered(self) -> Iterator[Session]:
        """Make this the thread's current context for the length of the block."""
        pushed = self.push()
        try:
            self.check_not_ended()
            yield self.driver
        finally:
            if pushed:
                self.pop()

    @contextmanager
    def entered_to_wait(self, doing: str) -> Iterator[Session]:
        """As `entered`, for a block that waits for the GPU. During a capture it raises, and the capture goes on."""
        with self.entered() as driver:
            if self.captures.is_under_way():
                raise DriverError(
                    f"{doing} waits for the GPU, which would invalidate the graph that is being captured. "
                    "Do it before the capture or after it",
                    Status.STREAM_CAPTURE_UNSUPPORTED,
                )
            self.run_deferred()
            for work in _drained(self.at_next_wait.pop):
                work()
            yield driver

    def wait_for_launches(self) -> None:
        """Wait for them all: which arrays a kernel writes cannot be known, and its stream may be gone by now."""
        with self._waiting:  # A second thread must not go ahead while the first still waits.
            if self.other_streams_busy or self.has_graphs:
                self.other_streams_busy = False
                self.driver.call("cuCtxSynchronize")

    def release(self, function: str, handle: int) -> None:
        """For a finaliser: free memory, or unload a module. Either may wait for the GPU, so a capture defers it."""
        self._deferred.append((function, handle))
        self.run_deferred()

    def run_deferred(self) -> None:
        """Make the deferred calls if that is safe. This may run in a forked child, and has nobody to tell of errors."""
        if not self._deferred:
            return
        with suppress(DriverError):
            is_safe_to_push = self.is_retained or self.liveness() is Liveness.ALIVE
            if not is_safe_to_push:
                return
            with self.entered() as driver, relaxed_capture_mode(driver):
                if not self.captures.is_under_way():
                    for function, handle in _drained(self._deferred.popleft):
                        driver.function(function)(handle)


def _drained(pop: Callable[[], T]) -> Iterator[T]:
    """Take items until there are none. Another thread may be taking them too."""
    with suppress(LookupError):
        while True:
            yield pop()


def context_for(device: int | Device | None) -> Context:
    """The current context if it lives and is on that device, else the device's primary context."""
    found = find_device(device)
    with _lock:
        context = _callers_context(found) or _primary_context(found)
    context.run_deferred()
    return context


def _callers_context(device: Device) -> Context | None:
    if current_ordinal() != device.ordinal:
        return None
    return _unless_destroyed(_current_context, device)


def _primary_context(device: Device) -> Context:
    driver = session()
    if device.ordinal in _retained:
        if context := _unless_destroyed(_retained_context, device):
            return context
        # A reset leaves our retain in place, but only a new one brings the context back.
        del _retained[device.ordinal]
        driver.function("cuDevicePrimaryCtxRelease")(device.ordinal)
    _retained[device.ordinal] = driver.get("cuDevicePrimaryCtxRetain", device.ordinal)
    return _retained_context(device)


def _retained_context(device: Device) -> Context:
    driver = session()
    driver.call("cuCtxPushCurrent", _retained[device.ordinal])
    try:
        context = _current_context(device)
    finally:
        driver.function("cuCtxPopCurrent")()
    context.is_retained = True
    return context


def _current_context(device: Device) -> Context:
    handle = session().get("cuCtxGetCurrent")
    known = _contexts.get(handle)
    if known and known.liveness() is Liveness.ALIVE:
        return known
    _contexts[handle] = Context(handle, device)
    return _contexts[handle]


def _unless_destroyed(find: Callable[[Device], Context], device: Device) -> Context | None:
    try:
        return find(device)
    except DriverError as error:
        if error.code in _DESTROYED:
            return None
        raise


@atexit.register
def _release() -> None:
    while _retained and not session().forked:
        ordinal, handle = _retained.popitem()
        if handle in _contexts:
            _contexts[handle].is_retained = False
        session().function("cuDevicePrimaryCtxRelease")(ordinal)


def synchronize(device: int | Device | None = None) -> None:
    """Wait for all work in the context that `dispatch` uses on `device`, and raise if a kernel has faulted."""
    with context_for(device).entered_to_wait("synchronize") as driver:
        driver.call("cuCtxSynchronize")
