"""The disk cache of build, retarget and JIT results.

It can only ever cost time: a damaged entry is a miss, and a cache that cannot be written to stays empty.
"""

from __future__ import annotations

import hashlib
import mmap
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from fatbin.errors import InputError
from fatbin.support.files import map_file, read_file, replacing

AREAS = ("build", "jit", "vgpu")

_DEFAULT_LIMIT = 2 << 30
_ENTRY_NAME = re.compile(r"[0-9a-f]{40}(\.file|\.lock)?|\.[0-9a-f]{16}\.partial")


def user_folder(variable: str, name: str) -> str:
    """The folder that the environment variable names, else `name` in the user's cache."""
    if named := os.environ.get(variable):
        return os.path.abspath(os.path.expanduser(named))
    import platformdirs

    return os.path.join(platformdirs.user_cache_dir("fatbin"), name)


def make_key(*parts: object) -> str:
    """A name for the result of `parts`: bytes, or values whose `repr` says all that there is to them."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else ascii(part).encode()
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.hexdigest()[:40]


def file_identity(path: str) -> str:
    """Stands for a tool's content in a key, without reading it."""
    status = os.stat(path)
    return f"{os.path.realpath(path)}:{status.st_size}:{status.st_mtime_ns}"


def size_setting(variable: str, default: int) -> int:
    return parse_size(variable, text) if (text := os.environ.get(variable)) else default


def parse_size(name: str, text: str) -> int:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    if not match:
        raise InputError(f"{name} is {text!r}; give a size such as 500M or 4G")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " "))


def _checksum(key: str, data: bytes | mmap.mmap) -> bytes:
    return zlib.crc32(data, zlib.crc32(key.encode())).to_bytes(4, "little")


def _touch(path: str) -> None:
    with suppress(OSError):
        os.utime(path)


class Cache:
    """One area of the cache, such as "build". Each area is held under the size limit, least recently used out first."""

    def __init__(self, area: str) -> None:
        self.folder = os.path.join(user_folder("FATBIN_CACHE_DIR", "cache"), area)
        self.limit = size_setting("FATBIN_CACHE_SIZE", _DEFAULT_LIMIT)
        self._ledger = os.path.join(self.folder, "sizes")

    def get(self, key: str) -> bytes | None:
        path = os.path.join(self.folder, key)
        try:
            stored = read_file(path)
        except InputError:
            return None
        _touch(path)
        return stored[4:] if stored[:4] == _checksum(key, stored[4:]) else None

    def put(self, key: str, data: bytes) -> bool:
        return self._write(key, _checksum(key, data) + data)

    def get_file(self, key: str) -> str | None:
        """The path of an entry that a tool has to open for itself."""
        expected, path = self.get(key), os.path.join(self.folder, f"{key}.file")
        try:
            intact = expected is not None and _checksum(key, map_file(path)) == expected
        except InputError:
            return None
        _touch(path)
        return path if intact else None

    def copy_file(self, key: str, destination: str) -> bool:
        """Give the entry a second name, or a copy, which no trimming can take away."""
        if not (path := self.get_file(key)):
            return False
        with suppress(OSError):
            os.link(path, destination)
            return True
        import shutil

        try:
            shutil.copyfile(path, destination)
        except OSError:
            return False
        return True

    def put_file(self, key: str, data: bytes) -> str | None:
        stored = self._write(f"{key}.file", data) and self.put(key, _checksum(key, data))
        return os.path.join(self.folder, f"{key}.file") if stored else None

    @contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Hold others off while `key` is made. The system frees the lock if its holder dies."""
        from filelock import FileLock

        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(os.path.join(self.folder, f"{key}.lock")))
            yield

    def size(self) -> int:
        return sum(size for _, size, _ in self._entries())

    def trim(self) -> None:
        """Bring the area under its limit. Writers note their sizes in a ledger, so that most calls list no folder."""
        try:
            with open(self._ledger, "rb") as ledger:
                if sum(map(int, ledger)) <= self.limit:
                    return
        except (OSError, ValueError):
            pass
        entries = sorted(self._entries())
        total = sum(size for _, size, _ in entries)
        goal = total if total <= self.limit else self.limit * 0.8
        with suppress(OSError):
            for _, size, path in entries:
                if total <= goal:
                    break
                with suppress(FileNotFoundError):
                    os.unlink(path)
                total -= size
            with open(self._ledger, "w") as ledger:
                ledger.write(f"{total}\n")

    def _entries(self) -> Iterator[tuple[float, int, str]]:
        with suppress(OSError), os.scandir(self.folder) as listing:
            for entry in listing:
                if _ENTRY_NAME.fullmatch(entry.name):
                    with suppress(FileNotFoundError):
                        yield entry.stat().st_mtime, entry.stat().st_size, entry.path

    def _write(self, name: str, data: bytes) -> bool:
        try:
            with replacing(os.path.join(self.folder, name)) as scratch, open(scratch, "wb") as file:
                file.write(data)
            with open(self._ledger, "a") as ledger:
                ledger.write(f"{len(data)}\n")
        except (InputError, OSError):
            return False
        return True
