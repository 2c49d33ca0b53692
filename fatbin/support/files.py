"""Reading inputs and writing outputs, so that a failure names the file and leaves nothing half written."""

from __future__ import annotations

import mmap
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from fatbin.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def _opened(path: StrPath) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"cannot read {os.fspath(path)}: {error.strerror}") from None


def read_file(path: StrPath) -> bytes:
    with _opened(path) as file:
        return file.read()


def map_file(path: StrPath) -> bytes | mmap.mmap:
    """The file's content, mapped if it is large, so that only the pages that are looked at get read."""
    with _opened(path) as file:
        if os.fstat(file.fileno()).st_size < 1 << 20:
            return file.read()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@contextmanager
def replacing(path: StrPath, *, follow_link: bool = True) -> Iterator[str]:
    """Yield a scratch path beside `path`, and rename it to `path` if the block succeeds."""
    if os.fspath(path).endswith(os.sep):
        raise InputError(f"cannot write {os.fspath(path)}: that names a folder; give a file's name")
    final = os.path.realpath(path) if follow_link else os.path.abspath(path)
    scratch = os.path.join(os.path.dirname(final), f".{os.urandom(8).hex()}.partial")
    try:
        os.makedirs(os.path.dirname(final), exist_ok=True)
        yield scratch
        os.replace(scratch, final)
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            os.unlink(scratch)


def write_file(path: StrPath, data: bytes) -> None:
    """Write `data` whole or not at all. A device or a pipe is written to, never replaced."""
    if _is_stream(path):
        try:
            with open(path, "wb") as file:
                file.write(data)
        except OSError as error:
            raise InputError(f"cannot write {os.fspath(path)}: {error.strerror}") from None
        return
    with replacing(path) as scratch, open(scratch, "wb") as file:
        file.write(data)


def _is_stream(path: StrPath) -> bool:
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return stat.S_ISCHR(mode) or stat.S_ISFIFO(mode)


def refuse_overwriting(output: StrPath, inputs: list[StrPath]) -> None:
    for source in inputs:
        with suppress(OSError):
            if os.path.samefile(source, output):
                raise InputError(f"the output {os.fspath(output)} is also an input; choose another name")


def decode_text(data: bytes) -> str:
    """Text as editors and spreadsheets save it: UTF-8 or UTF-16, with or without a byte-order mark, else Latin-1."""
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return data.decode("utf-16", "replace")
    if len(data) >= 4 and data[0] and data[2] and data[1] == data[3] == 0:
        return data.decode("utf-16-le", "replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")
