"""Fetching and removing parts. A part is put together beside its place and renamed into it, under a lock."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from fatbin.errors import ToolchainError
from fatbin.support.progress import Progress
from fatbin.support.scratch import scratch_folder
from fatbin.toolchain import wheels
from fatbin.toolchain.parts import CLANG, DownloadError, Part, parts, toolchain_folder, writable_toolchain_folder


class _PackageKind(Protocol):
    """The module `wheels` or the module `conda`."""

    def download(self, specs: list[str], folder: Path, on_progress: Callable[[], None], /) -> None: ...
    def extract(self, archive: Path, tree: Path) -> None: ...


def fetch(part: Part, progress: Progress, cancelled: Callable[[], bool] = lambda: False) -> None:
    """Make sure that `part.folder` exists. Packages come by name, through pip's and conda's own configuration."""
    if part.fetched:
        return
    with _staging(part.name) as staging:
        if part.fetched:  # Another process got there while we waited.
            return
        progress.fetching(part.name, part.download_size)
        kind = _kind_of(part)
        downloads = staging / "downloads"
        downloads.mkdir()
        _download(part, kind, downloads, progress, cancelled)
        by_hash = {_sha256(path): path for path in downloads.iterdir() if path.is_file()}
        tree = staging / "tree"
        for package in part.packages:
            if package.sha256 not in by_hash:
                raise ToolchainError(
                    f"the download of {package.spec} does not have the pinned SHA-256 {package.sha256}, "
                    "so nothing was installed. Try again, and check your package mirror"
                )
            kind.extract(by_hash[package.sha256], tree)
        if part.is_toolkit:
            (tree / "lib64").mkdir()  # clang takes a folder for a toolkit only if it has one.
        tree.rename(part.folder)
        progress.update(f"Fetching {part.name}", part.download_size, part.download_size)


def remove(part: Part) -> int:
    """Remove the part, in whatever versions it was fetched. Returns the bytes freed."""
    root = toolchain_folder()
    if root is None or not os.path.isdir(root):
        return 0
    with _staging(part.name) as staging:
        for folder in Path(root).glob(part.name + "-" + "[0-9a-f]" * 8):
            folder.rename(staging / folder.name)
        return folder_size(staging)


def default_parts() -> list[Part]:
    """What builds and links ordinary source for every target."""
    return [part for part in parts().values() if part.name == CLANG or part.is_toolkit or part.is_runtime]


def folder_size(folder: Path | str) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


@contextmanager
def _staging(name: str) -> Iterator[Path]:
    """Lock a part, and yield an empty folder beside it."""
    root = writable_toolchain_folder()
    try:
        os.makedirs(root, exist_ok=True)
        with FileLock(os.path.join(root, f".{name}.lock")), scratch_folder(root) as staging:
            yield Path(staging)
    except OSError as error:
        raise ToolchainError(
            f"cannot write {name} to {root}: {error.strerror or error}. FATBIN_TOOLCHAIN_DIR chooses another folder"
        ) from None


def _kind_of(part: Part) -> _PackageKind:
    if part.packages[0].is_wheel:
        return wheels
    from fatbin.toolchain import conda

    return conda


def _download(part: Part, kind: _PackageKind, folder: Path, progress: Progress, cancelled: Callable[[], bool]) -> None:
    def on_progress() -> None:
        if cancelled():
            raise ToolchainError(f"the fetch of {part.name} was cancelled")
        done = min(folder_size(folder), part.download_size - 1)
        progress.update(f"Fetching {part.name}", done, part.download_size)

    try:
        kind.download([package.spec for package in part.packages], folder, on_progress)
    except DownloadError as error:
        _check_room(folder, 2 * part.download_size)  # pip holds two copies of each wheel.
        raise ToolchainError(
            f"cannot fetch {part.name}:\n  {error}\n"
            "Check the network and your package mirror, or name installed tools with --clang and --cuda-path."
        ) from None


def _check_room(folder: Path, size: int) -> None:
    """Raise the system's own error if the disk or a quota has no room. pip's exit status does not tell."""
    with (folder / "room").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, size)


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
