"""The disk cache of build, retarget and JIT results.

It can only ever cost time: a damaged entry is a miss, and a cache that cannot be written to stays empty.
Any process may trim it at any moment, so nobody is given the path of an entry.
"""

from __future__ import annotations

import codecs
import hashlib
import mmap
import os
import re
import shlex
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.support.files import map_file, read_file, write_file
from fatbin.support.settings import size_setting, user_folder

AREAS = ("build", "jit", "vgpu")

_DEFAULT_LIMIT = 2 << 30
#: Trimming goes down to this share of the limit, so that the next few writes need not trim again.
_TRIMMED_SHARE = 0.8
_CHECKSUM_SIZE = 4
_ENTRY_NAME = re.compile(r"[0-9a-f]{40}(\.file)?")
#: Each write adds its size to this file, so that most calls of `trim` need not list the folder.
_LEDGER = "sizes"
_CODE_SUFFIXES = (".py", ".csv", ".h")


def make_key(*parts: object) -> str:
    """A name for the result of `parts`. Each is bytes, or a value that its `repr` describes in full."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()[:40]


@cache
def own_code() -> str:
    """A digest of the `fatbin` package. It belongs in the key of every result that our code has a hand in."""
    package = os.path.dirname(os.path.dirname(__file__))
    paths = []
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        paths += [f"{folder}/{name}" for name in names if name.endswith(_CODE_SUFFIXES)]
    return make_key(*map(read_file, sorted(paths)))


def file_identity(path: str) -> str:
    """Text that stands for a tool's content in a key, and is had without reading the tool."""
    status = os.stat(path)
    return f"{os.path.realpath(path)}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def files_named_in(arguments: Iterable[str]) -> list[str]:
    """The files that a tool may read because of its arguments: `path`, `@path`, `--option=path` or `a,path`.

    The arguments in a response file, which `@path` names, count too.
    """
    paths = set()
    worklist = list(arguments)
    while worklist:
        argument = worklist.pop()
        for word in (argument, *re.split("[=,]", argument)):
            path = word.removeprefix("@")
            if path not in paths and os.path.isfile(path):
                paths.add(path)
                if word.startswith("@"):
                    worklist += _arguments_in(path)
    return sorted(paths)


def _arguments_in(response_file: str) -> list[str]:
    text = os.fsdecode(read_file(response_file).removeprefix(codecs.BOM_UTF8))
    try:
        return shlex.split(text)
    except ValueError:  # clang lets the end of the file close a quotation.
        return text.split()


class _CachedFile(NamedTuple):
    last_used: float
    size: int
    path: str


class Cache:
    """One area of the cache, such as "build". Each area is held under the size limit, least recently used out first.

    One that is not `enabled`, or whose user has no home folder, has no `folder` and keeps nothing.
    """

    def __init__(self, area: str, *, enabled: bool = True) -> None:
        root = user_folder("FATBIN_CACHE_DIR", "cache") if enabled else None
        self.folder = os.path.join(root, area) if root else None
        self.limit = size_setting("FATBIN_CACHE_SIZE", _DEFAULT_LIMIT)

    def get(self, key: str) -> bytes | None:
        if self.folder is None:
            return None
        path = os.path.join(self.folder, key)
        try:
            stored = read_file(path)
        except InputError:
            return None
        _mark_used(path)
        checksum, data = stored[:_CHECKSUM_SIZE], stored[_CHECKSUM_SIZE:]
        return data if checksum == _checksum(key, data) else None

    def put(self, key: str, data: bytes) -> bool:
        """Return whether it was stored."""
        return self._write(key, _checksum(key, data) + data)

    def put_file(self, key: str, data: bytes) -> bool:
        """As `put`, for a file that a tool has to open for itself. `copy_file` gives it back."""
        return self._write(f"{key}.file", data) and self.put(key, _checksum(key, data))

    def copy_file(self, key: str, destination: str) -> bool:
        """Link or copy what `put_file` stored to a new path, where no trimming reaches. Return False for a miss."""
        checksum = self.get(key)
        if self.folder is None or checksum is None:
            return False
        path = os.path.join(self.folder, f"{key}.file")
        with suppress(InputError, OSError):
            _link_or_copy(path, destination)
            if _checksum(key, map_file(destination)) == checksum:
                _mark_used(path)
                return True
        with suppress(OSError):
            os.unlink(destination)
        return False

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Hold others off while `key` is made. The system frees the lock if its holder dies.

        Keys share 256 lock files, which therefore need no trimming. So never hold two locks of one area at once.
        """
        from filelock import FileLock

        with ExitStack() as stack:
            if self.folder is not None:
                with suppress(OSError, NotImplementedError):
                    stack.enter_context(FileLock(os.path.join(self.folder, "locks", key[:2])))
            yield

    def size(self) -> int:
        return sum(file.size for file in self._files())

    def trim(self) -> None:
        """Bring the area under its limit."""
        if self.folder is None:
            return
        ledger_path = os.path.join(self.folder, _LEDGER)
        with suppress(OSError, ValueError), open(ledger_path, "rb") as ledger:
            if sum(map(int, ledger)) <= self.limit:
                return
        with suppress(OSError), open(ledger_path, "a") as new_ledger:
            new_ledger.truncate(0)  # Before the folder is listed, so that what others write meanwhile stays counted.
            new_ledger.write(f"{self._evict()}\n")

    def _evict(self) -> int:
        """If the area is over its limit, remove the least recently used files. Return the size of the rest."""
        files = sorted(self._files())
        total = sum(file.size for file in files)
        if total <= self.limit:
            return total
        for file in files:
            if total <= self.limit * _TRIMMED_SHARE:
                break
            with suppress(FileNotFoundError):
                os.unlink(file.path)
            total -= file.size
        return total

    def _files(self) -> Iterator[_CachedFile]:
        if self.folder is None:
            return
        with suppress(OSError), os.scandir(self.folder) as listing:
            for entry in listing:
                if _ENTRY_NAME.fullmatch(entry.name):
                    with suppress(FileNotFoundError):
                        status = entry.stat()
                        yield _CachedFile(status.st_mtime, status.st_size, entry.path)

    def _write(self, name: str, data: bytes) -> bool:
        if self.folder is None:
            return False
        try:
            write_file(os.path.join(self.folder, name), data)
            with open(os.path.join(self.folder, _LEDGER), "a") as ledger:
                ledger.write(f"{len(data)}\n")
        except (InputError, OSError):
            return False
        return True


def _checksum(key: str, data: bytes | mmap.mmap) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(_CHECKSUM_SIZE, "little")


def _mark_used(path: str) -> None:
    with suppress(OSError):
        os.utime(path)


def _link_or_copy(path: str, destination: str) -> None:
    try:
        os.link(path, destination)
    except OSError:
        import shutil

        shutil.copyfile(path, destination)
