"""Reading inputs and writing outputs, so that a failure names the file and leaves nothing half written."""

from __future__ import annotations

import mmap
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from fatbin.errors import InputError
from fatbin.support.scratch import scratch_file, scratch_folder

StrPath = str | os.PathLike[str]

STANDARD_OUTPUT = "/dev/stdout"
_SMALLEST_MAPPED = 1 << 20


@contextmanager
def _opened(path: StrPath) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def absolute_path(path: StrPath) -> str:
    """As `os.path.abspath`, but `link/..` is the folder above the link's target, as it is to the system."""
    before, goes_up, rest = f"/{os.fspath(path)}/".rpartition("/../")
    if not goes_up:
        return os.path.abspath(path)
    resolved = os.path.realpath(f"{before}/.."[1:])
    return os.path.normpath(os.path.join(resolved, rest.lstrip("/")))


def absolute_unresolved(path: str) -> str:
    """An absolute path that still has its links and its `..`, because a link may come to lead elsewhere."""
    return re.sub(r"/(?:\.?/)+", "/", path if path.startswith("/") else f"{os.getcwd()}/{path}")


def read_file(path: StrPath) -> bytes:
    with _opened(path) as file:
        return file.read()


def map_file(path: StrPath) -> bytes | mmap.mmap:
    """The file's content, mapped if it is large, so that only the pages that are looked at get read."""
    with _opened(path) as file:
        return map_open_file(file)


def map_open_file(file: BinaryIO) -> bytes | mmap.mmap:
    """As `map_file`. It gives the whole file, even if the start has been read."""
    if os.fstat(file.fileno()).st_size >= _SMALLEST_MAPPED:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    if file.seekable():
        file.seek(0)
    return file.read()


def write_file(path: StrPath, data: bytes, *, follow_link: bool = True) -> None:
    with writing(path, follow_link=follow_link) as scratch, open(scratch, "wb") as file:
        file.write(data)


@contextmanager
def writing(path: StrPath, *, follow_link: bool = True) -> Iterator[str]:
    """Yield a scratch file, whose content goes to `path` if the block succeeds.

    A file is replaced whole or not at all. A device or a pipe is written to, and never replaced.
    """
    name = os.fspath(path)
    if name.endswith(os.sep):
        raise InputError(f"cannot write {name}: that names a folder; give a file's name")
    try:
        if follow_link and _is_stream(name):
            with scratch_folder() as folder:
                staged = f"{folder}/output"
                with writing(staged) as scratch:
                    yield scratch
                _copy_to_stream(staged, name)
        else:
            final = os.path.realpath(name) if follow_link else absolute_path(name)
            os.makedirs(os.path.dirname(final), exist_ok=True)
            with scratch_file(os.path.dirname(final)) as scratch:
                yield scratch
                os.replace(scratch, final)
    except OSError as error:
        raise InputError(f"cannot write {name}: {error.strerror or error}") from error


def is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except OSError:
        return False


def _is_stream(path: str) -> bool:
    if path == STANDARD_OUTPUT:
        return True
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    if stat.S_ISBLK(mode) or stat.S_ISSOCK(mode):
        raise InputError(f"cannot write {path}: it is a disk or a socket; give a file's name")
    return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode)


def _copy_to_stream(scratch: str, path: str) -> None:
    import shutil

    # To open standard output again by name would empty a file that the shell has opened for appending.
    destination = os.dup(1) if path == STANDARD_OUTPUT else path
    with open(destination, "wb") as stream, open(scratch, "rb") as source:
        shutil.copyfileobj(source, stream)


def refuse_overwriting(output: StrPath, inputs: Iterable[StrPath]) -> None:
    for source in inputs:
        with suppress(OSError):
            if os.path.samefile(source, output):
                raise InputError(f"the output {os.fspath(output)} is also an input; choose another name")
