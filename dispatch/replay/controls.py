"""Turning recording on: for a block of code, or from the environment for a whole program."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dispatch.hook import interceptors
from dispatch.replay.recorder import Recorder
from fatbin.errors import InputError
from fatbin.support.files import StrPath, absolute_path
from fatbin.support.settings import parse_size, size_setting

_DEFAULT_MEMORY = 4 << 30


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
    their addresses in a replay. While several blocks are open, the one that began last gets the launches.
    """
    globs = [kernels] if isinstance(kernels, str) else list(kernels)
    recorder = Recorder(absolute_path(folder), globs, limit, parse_size("memory", str(memory)), outputs)
    with interceptors.installed(recorder):
        yield recorder.files


def recorder_from_environment(folder: str) -> Recorder:
    """`folder` is the value of FATBIN_RECORD."""
    limit = os.environ.get("FATBIN_RECORD_LIMIT", "").strip().lower() or "1"
    if limit != "all" and not limit.isdecimal():
        raise InputError(f"FATBIN_RECORD_LIMIT is {limit!r}; give a number of launches, or all")
    globs = os.environ.get("FATBIN_RECORD_KERNELS") or "*"
    outputs = os.environ.get("FATBIN_RECORD_OUTPUTS", "").strip().lower()
    return Recorder(
        absolute_path(os.path.expanduser(folder)),
        kernels=[glob.strip() for glob in globs.split(",")],
        limit=None if limit == "all" else int(limit),
        memory=size_setting("FATBIN_RECORD_MEMORY", _DEFAULT_MEMORY),
        outputs=outputs not in ("0", "no", "false", "off"),
    )
