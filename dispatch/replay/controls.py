"""Turning recording on. Launches and allocations look at `recorder` alone, so while it is off no more is imported."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fatbin.errors import InputError
from fatbin.support.files import StrPath

if TYPE_CHECKING:
    from dispatch.replay.recorder import Recorder

_DEFAULT_MEMORY = 4 << 30

recorder: Recorder | None = None


@contextmanager
def record(
    folder: StrPath,
    *,
    kernels: str | Iterable[str] = "*",
    limit: int | None = 1,
    memory: int | str = _DEFAULT_MEMORY,
    outputs: bool = True,
) -> Iterator[list[str]]:
    """Record the launches of every thread into `folder`, for the length of the block. Yields the list of files made.

    `kernels` has globs for their names. `limit` is how many launches of each kernel and shape to take, or None for all.
    A launch that can reach more than `memory` bytes is passed over. Allocate inside the block: only such arrays keep
    their addresses in a replay.
    """
    from dispatch.replay.recorder import Recorder
    from fatbin.support.cache import parse_size

    global recorder
    outer, memory = recorder, parse_size("memory", str(memory))
    recorder = inner = Recorder(
        os.path.abspath(folder), [kernels] if isinstance(kernels, str) else list(kernels), limit, memory, outputs
    )
    try:
        yield inner.files
    finally:
        recorder = outer


def read_environment() -> None:
    """Called when a context is first used."""
    global recorder
    folder = os.environ.get("FATBIN_RECORD")
    if recorder or not folder:
        return
    from dispatch.replay.recorder import Recorder
    from fatbin.support.cache import size_setting

    limit = os.environ.get("FATBIN_RECORD_LIMIT", "").strip().lower() or "1"
    if limit != "all" and not limit.isdecimal():
        raise InputError(f"FATBIN_RECORD_LIMIT is {limit!r}; give a number of launches, or all")
    recorder = Recorder(
        os.path.abspath(os.path.expanduser(folder)),
        [glob.strip() for glob in (os.environ.get("FATBIN_RECORD_KERNELS") or "*").split(",")],
        None if limit == "all" else int(limit),
        size_setting("FATBIN_RECORD_MEMORY", _DEFAULT_MEMORY),
        os.environ.get("FATBIN_RECORD_OUTPUTS", "").strip().lower() not in ("0", "no", "false", "off"),
    )
