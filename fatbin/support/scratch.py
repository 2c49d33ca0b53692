"""Temporary files and folders that do not pile up, even if their owner is killed outright.

The owner holds a lock on each, which the system frees when the owner dies. The first time that a process makes one
in some folder, it removes the unlocked ones that it finds there.
"""

from __future__ import annotations

import fcntl
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

_NAME = re.compile(r"\.fatbin-[0-9a-f]{16}\.partial")


@contextmanager
def scratch_file(parent: str) -> Iterator[str]:
    """Yield the path of an empty file in `parent`. It is removed afterwards, unless it has been renamed."""
    with _owned(parent, _create_file) as path:
        yield path


@contextmanager
def scratch_folder(parent: str | None = None) -> Iterator[str]:
    """Yield an empty folder in `parent`, or else among the system's temporary files. It is removed afterwards."""
    with _owned(parent or _temporary_folder(), _create_folder) as path:
        yield path


def inherited_folder() -> str:
    """A temporary folder that lasts as long as this process, and any program that it goes on to `exec`."""
    path, lock = _create_locked(_temporary_folder(), _create_folder)
    os.set_inheritable(lock, True)
    return path


def _temporary_folder() -> str:
    import tempfile

    return tempfile.gettempdir()


def _create_file(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)


def _create_folder(path: str) -> int | None:
    os.mkdir(path, 0o700)
    try:
        return os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None


@contextmanager
def _owned(parent: str, create: Callable[[str], int | None]) -> Iterator[str]:
    path, lock = _create_locked(parent, create)
    try:
        yield path
    finally:
        _remove(path)
        os.close(lock)


def _create_locked(parent: str, create: Callable[[str], int | None]) -> tuple[str, int]:
    """Return the new path, and the descriptor that holds its lock.

    Until it is locked, another process can take it for a leftover and remove it. We then try another name.
    """
    _remove_leftovers(parent)
    while True:
        path = os.path.join(parent, f".fatbin-{os.urandom(8).hex()}.partial")
        lock = create(path)
        if lock is None:
            continue
        with suppress(OSError):  # Where a file system has no locks, nobody can lock a leftover to remove it either.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if os.path.lexists(path):
            return path, lock
        os.close(lock)


@cache
def _remove_leftovers(parent: str) -> None:
    with suppress(OSError):
        for name in filter(_NAME.fullmatch, os.listdir(parent)):
            with suppress(OSError):
                _remove_if_abandoned(os.path.join(parent, name))


def _remove_if_abandoned(path: str) -> None:
    status = os.lstat(path)
    if status.st_uid != os.geteuid():
        return
    access = os.O_RDONLY if stat.S_ISDIR(status.st_mode) else os.O_WRONLY  # NFS locks only what is open for writing.
    lock = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # This raises while the owner lives.
        _remove(path)
    finally:
        os.close(lock)


def _remove(path: str) -> None:
    if os.path.isdir(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            os.unlink(path)
