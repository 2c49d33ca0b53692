"""Reading large libraries in threads, which pays because unpacking releases the interpreter's lock."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from fatbin.formats.device.image import StoredImage
from fatbin.formats.locate import ScannedFile
from fatbin.support.workers import PendingCall, Workers

_SMALLEST_THREADED = 32 << 20
#: Each holds one unpacked image.
_MOST_THREADS = 4
#: Enough to share the work evenly, and few enough that handing it out costs nothing.
_TASKS = 200
#: Each holds its file open, or a temporary copy of it.
_MOST_IN_BACKGROUND = 8

#: NCCL has cubins of 130 MB. Any above this size is unpacked while no other such is.
_LARGE_IMAGE = 32 << 20

#: `prune` reads several files at once, and they share these.
_unpacking_large_image = threading.Lock()
_unpacking = threading.Semaphore(_MOST_THREADS)

_Part = TypeVar("_Part")
_Read = TypeVar("_Read")


def read_files(files: Iterable[ScannedFile], read: Callable[[ScannedFile], _Read]) -> Iterator[_Read]:
    """In the order of `files`. Large ones are unpacked in the background, while the scan goes on."""
    waiting: deque[_Read | PendingCall[_Read]] = deque()
    in_background = 0
    with Workers(1) as pool:
        for file in files:
            if _is_worth_threads(file):
                waiting.append(pool.submit(read, file))
                in_background += 1
            else:
                waiting.append(read(file))
            while in_background > _MOST_IN_BACKGROUND or (waiting and not in_background):
                oldest = waiting.popleft()
                if isinstance(oldest, PendingCall):
                    in_background -= 1
                    oldest = oldest.result()
                yield oldest
        yield from (item.result() if isinstance(item, PendingCall) else item for item in waiting)


def read_parts(file: ScannedFile, parts: Sequence[_Part], read: Callable[[_Part], _Read]) -> Iterator[_Read]:
    """In the order of `parts`. Those of a large file are shared between threads."""
    if not _is_worth_threads(file):
        yield from map(read, parts)
        return

    def read_all(task: Sequence[_Part]) -> list[_Read]:
        with _unpacking:
            return list(map(read, task))

    per_task = 1 + len(parts) // _TASKS
    tasks = [parts[start : start + per_task] for start in range(0, len(parts), per_task)]
    with Workers(min(_MOST_THREADS, len(os.sched_getaffinity(0)))) as pool:
        calls = [pool.submit(read_all, task) for task in tasks]
        for call in calls:
            yield from call.result()


def room_for(image: StoredImage) -> AbstractContextManager[object]:
    """Hold this while an image is unpacked, so that memory does not grow with the number of threads."""
    return _unpacking_large_image if image.stream.unpacked_size > _LARGE_IMAGE else nullcontext()


def _is_worth_threads(file: ScannedFile) -> bool:
    """A file with solid groups is not, as only one group at a time is kept unpacked."""
    images = file.images
    is_large = sum(image.stream.unpacked_size for image in images) >= _SMALLEST_THREADED
    return is_large and not any(image.grouped for image in images)
