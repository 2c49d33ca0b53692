"""The one place where other code can step into allocations and launches. `dispatch.replay` records through it.

The core of `dispatch` calls whichever interceptor is active, and knows nothing of what that does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:
    import numpy as np

    from dispatch.context import Context
    from dispatch.device_memory import DeviceMemory
    from dispatch.foreign import ArrayView
    from dispatch.launch_config import LaunchConfig
    from dispatch.loaded_module import LoadedModule
    from fatbin.formats.device.kernel_info import Param


class PendingLaunch(NamedTuple):
    """A launch whose arguments have been checked and packed. The module's context is current."""

    module: LoadedModule
    symbol: str
    params: tuple[Param, ...]
    arguments: bytes
    #: For each argument: its memory, if it is an array.
    views: Sequence[ArrayView | None]
    config: LaunchConfig
    stream: int
    #: Hands it to the driver, and returns the driver's status.
    start: Callable[[], int]


class Interceptor(Protocol):
    def allocate(self, context: Context, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceMemory | None:
        """Memory for a new array, in `context`, which is current. None leaves that to the driver's allocator."""

    def launch(self, pending: PendingLaunch) -> int:
        """Call `pending.start` once, and return its status."""


class InterceptorStack:
    """The interceptor that was installed last is the active one. With none installed, the default is, if any."""

    def __init__(self) -> None:
        #: Every launch reads this, so it is a plain attribute.
        self.active: Interceptor | None = None
        self.make_default: Callable[[], Interceptor | None] = lambda: None
        self._default: Interceptor | None = None
        self._installed: list[Interceptor] = []
        self._lock = RLock()

    @contextmanager
    def installed(self, interceptor: Interceptor) -> Iterator[None]:
        """Such blocks may end in any order, as those of two threads do."""
        with self._lock:
            self._installed.append(interceptor)
            self._choose()
        try:
            yield
        finally:
            with self._lock:
                self._installed.remove(interceptor)
                self._choose()

    def look_for_default(self) -> None:
        """Each load and allocation calls this, so a program can set its environment after it has imported us."""
        with self._lock:
            if self._default is None:
                self._default = self.make_default()
                self._choose()

    def _choose(self) -> None:
        self.active = self._installed[-1] if self._installed else self._default


interceptors = InterceptorStack()
