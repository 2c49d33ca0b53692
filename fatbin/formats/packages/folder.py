"""A folder's files, or a list of files, given as an archive gives its members."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from functools import partial

from fatbin.errors import FormatError
from fatbin.formats.buffers import HEAD_SIZE, Window
from fatbin.formats.packages.member import Member, Unpacking, Wanted
from fatbin.support.files import map_open_file


class UnopenedError(FormatError):
    """A file that could not even be opened, so that nothing is known of its content."""


def members(folder: str, unpacking: Unpacking) -> Iterator[Member]:
    """A link to a folder is not followed. If that lies outside `folder`, it is given as unreadable."""
    errors: list[OSError] = []
    names = []
    root = os.path.realpath(folder)
    for parent, folders, files in os.walk(folder, onerror=errors.append):
        prefix = "" if parent == folder else os.path.relpath(parent, folder) + os.sep
        folders[:] = sorted(name for name in folders if not unpacking.excludes(prefix + name))
        names += [prefix + name for name in files if not unpacking.excludes(prefix + name)]
        for name in folders:
            target = os.path.realpath(os.path.join(parent, name))
            if os.path.commonpath([root, target]) != root:
                cause = (
                    f"it is a link to the folder {target}, which is not followed; name that folder, and exclude this"
                )
                yield Member.unreadable(prefix + name, UnopenedError(cause))
    yield from files_in(folder, names)
    for error in errors:
        name = os.path.relpath(error.filename, folder)
        yield Member.unreadable(name, UnopenedError(f"cannot read it: {error.strerror}"))


def files_in(folder: str, names: Sequence[str]) -> Iterator[Member]:
    """A file with several names is given once, by its own name and not a link's."""
    by_file: dict[tuple[int, int], tuple[str, int]] = {}
    for name in sorted(names):
        try:
            status = os.stat(os.path.join(folder, name))
        except OSError as error:
            leads_nowhere = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
            if not leads_nowhere:
                yield Member.unreadable(name, UnopenedError(f"cannot read it: {error.strerror}"))
            continue
        file = status.st_dev, status.st_ino
        is_new = file not in by_file or os.path.islink(os.path.join(folder, by_file[file][0]))
        if is_new and stat.S_ISREG(status.st_mode):
            by_file[file] = name, status.st_size
    total = sum(size for _, size in by_file.values()) or 1
    passed = 0
    for name, size in sorted(by_file.values()):
        yield Member(name, partial(_read, os.path.join(folder, name)), passed / total, size=size)
        passed += size


def _read(path: str, wanted: Wanted) -> Window | None:
    try:
        with open(path, "rb") as file:
            return Window(map_open_file(file)) if wanted(file.read(HEAD_SIZE)) else None
    except OSError as error:
        raise UnopenedError(f"cannot read it: {error.strerror}") from None
