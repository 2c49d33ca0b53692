"""Fetching and removing parts. A part is put together beside its place and renamed into it, under a lock."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from fatbin.errors import ToolchainError
from fatbin.support.progress import Progress
from fatbin.toolchain.parts import Package, Part, parts, toolchain_folder

#: What we keep of NVIDIA's wheels. The rest is nvcc and the libraries, nine tenths of their size.
_KEPT = re.compile(r"nvidia/\w+/((?:include|nvvm/libdevice)/.*[^/]|bin/(?:ptxas|nvlink))")


@contextmanager
def _staging(name: str) -> Iterator[Path]:
    """Lock a part, and lend an empty folder. What a killed process left there is cleared."""
    staging = Path(toolchain_folder(), f".{name}.partial")
    try:
        with FileLock(staging.with_suffix(".lock")):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise ToolchainError(
            f"cannot write {name} to {staging.parent}: {error.strerror or error}. "
            "FATBIN_TOOLCHAIN_DIR chooses another folder"
        ) from None


def fetch(part: Part, progress: Progress, cancelled: Callable[[], bool] = bool) -> None:
    """Make sure that `part.folder` exists. Packages come by name, through pip's and conda's own configuration."""
    if part.fetched:
        return
    with _staging(part.name) as staging:
        if part.fetched:  # Another process got there while we waited.
            return
        progress.fetching(part.name, part.download_size)
        downloads, tree = staging / "downloads", staging / "tree"
        downloads.mkdir()
        _download(part, downloads, progress, cancelled)
        files = {_sha256(path): path for path in downloads.iterdir() if path.is_file()}
        for package in part.packages:
            if package.sha256 not in files:
                raise ToolchainError(
                    f"the download of {package.spec} does not have the pinned SHA-256 {package.sha256}, "
                    "so nothing was installed. Try again, and check your package mirror"
                )
            _unpack(package, files[package.sha256], tree)
        if part.name.startswith("cuda-"):
            (tree / "lib64").mkdir()  # clang takes a folder for a toolkit only if it has one.
        tree.rename(part.folder)
        progress.update(f"Fetching {part.name}", part.download_size, part.download_size)


def remove(part: Part) -> int:
    """Remove the part, in whatever versions it was fetched. Returns the bytes freed."""
    if not os.path.isdir(toolchain_folder()):
        return 0
    with _staging(part.name) as staging:
        for folder in Path(toolchain_folder()).glob(f"{part.name}-{'[0-9a-f]' * 8}"):
            folder.rename(staging / folder.name)
        return folder_size(staging)


def default_parts() -> list[Part]:
    """What builds ordinary source for every target."""
    return [part for part in parts().values() if part.name.startswith(("clang", "cuda"))]


def folder_size(folder: Path | str) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_size
    return total


def _download(part: Part, folder: Path, progress: Progress, cancelled: Callable[[], bool]) -> None:
    specs = [package.spec for package in part.packages]
    if part.packages[0].is_wheel:
        flags = ["--quiet", "--no-deps", "--no-input", "--only-binary=:all:", "--disable-pip-version-check"]
        command = [sys.executable, "-m", "pip", "download", *flags, "--dest", str(folder), *specs]
    else:
        command = [sys.executable, str(Path(__file__).with_name("conda.py")), str(folder), *specs]
    log = folder.with_name("log")
    environment = {**os.environ, "TMPDIR": str(folder)}  # So that the folder's size shows how far it has got.
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
        try:
            while process.poll() is None and not cancelled():
                done = min(folder_size(folder), part.download_size - 1)
                progress.update(f"Fetching {part.name}", done, part.download_size)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
        finally:
            process.kill()
            process.wait()
    if process.returncode:
        said = "\n  ".join(log.read_text(errors="replace").strip().splitlines()[-3:])
        raise ToolchainError(
            f"cannot fetch {part.name}:\n  {said}\n"
            "Check the network and your package mirror, or name installed tools with --clang and --cuda-path."
        )


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def _unpack(package: Package, archive: Path, tree: Path) -> None:
    if not package.is_wheel:
        from fatbin.toolchain.conda import extract

        extract(archive, tree)
        return
    with zipfile.ZipFile(archive) as wheel:
        for name in wheel.namelist():
            if match := _KEPT.fullmatch(name):
                path = tree / match[1]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(wheel.read(name))
                if path.parent.name == "bin":
                    path.chmod(0o755)
