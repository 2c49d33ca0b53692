"""The pinned parts of the toolchain, and the folder that they are fetched into."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import NamedTuple

from fatbin.errors import InputError, ToolchainError
from fatbin.support.cache import make_key
from fatbin.support.csv_data import read_table
from fatbin.support.settings import user_folder
from fatbin.targets.target import Version

CLANG = "clang-23"
HOST_HEADERS = "host-headers"
DRIVER_STUB = "driver-stub"
_TOOLKIT_PREFIX = "cuda-"
_RUNTIME_PREFIX = "runtime-"


class DownloadError(ToolchainError):
    """A server could not be reached, or would not give a package."""


class Package(NamedTuple):
    """A row of pins.csv. Its `repr` goes into the name of its part's folder, so a new field means a new download."""

    spec: str
    size: int
    sha256: str

    @property
    def is_wheel(self) -> bool:
        return "==" in self.spec


class Part(NamedTuple):
    """Packages that are fetched together, into a folder of their own."""

    name: str
    packages: tuple[Package, ...]

    @property
    def folder(self) -> str:
        """Named after the pins, so that two versions of fatbin can share a cache. It exists only when complete."""
        return os.path.join(writable_toolchain_folder(), f"{self.name}-{make_key(self.packages)[:8]}")

    @property
    def fetched(self) -> bool:
        return toolchain_folder() is not None and os.path.isdir(self.folder)

    @property
    def is_toolkit(self) -> bool:
        return self.name.startswith(_TOOLKIT_PREFIX)

    @property
    def is_runtime(self) -> bool:
        return self.name.startswith(_RUNTIME_PREFIX)

    @property
    def download_size(self) -> int:
        return sum(package.size for package in self.packages)

    @property
    def version(self) -> str:
        """That of its compiler, or else of its first package."""
        main = next((package for package in self.packages if "nvcc" in package.spec), self.packages[0])
        return str(re.findall(r"[-=]([0-9]+\.[0-9.]+)", main.spec)[0])


def toolchain_folder() -> str | None:
    """None if the user has no home folder, and names no other."""
    return user_folder("FATBIN_TOOLCHAIN_DIR", "toolchain")


def writable_toolchain_folder() -> str:
    folder = toolchain_folder()
    if folder is None:
        raise ToolchainError("this user has no home folder to fetch the toolchain into; set FATBIN_TOOLCHAIN_DIR")
    return folder


def toolkit_part(version: Version) -> str:
    """The name of the part that holds this CUDA toolkit."""
    return f"{_TOOLKIT_PREFIX}{version}"


def runtime_part(version: Version) -> str:
    """The name of the part that holds this toolkit's runtime libraries."""
    return f"{_RUNTIME_PREFIX}{version}"


@cache
def parts() -> dict[str, Part]:
    """The parts that are pinned for this kind of processor."""
    packages: dict[str, list[Package]] = {}
    for row in read_table(__file__, "pins.csv"):
        if row["machine"] == os.uname().machine:
            packages.setdefault(row["part"], []).append(Package(row["package"], int(row["size"]), row["sha256"]))
    return {name: Part(name, tuple(found)) for name, found in packages.items()}


def pinned_toolkits() -> list[Version]:
    """Oldest first."""
    toolkits = [part for part in parts().values() if part.is_toolkit]
    return sorted(Version.parse(part.name.removeprefix(_TOOLKIT_PREFIX)) for part in toolkits)


def find_part(name: str) -> Part:
    """By its name, or by a start that only it has: `clang`, `cuda-12`, `12.9`."""
    matches = [part for part in parts().values() if part.name.startswith((name, _TOOLKIT_PREFIX + name))]
    if len(matches) != 1:
        raise InputError(f"{name!r} does not name one part of the toolchain; the parts are {', '.join(parts())}")
    return matches[0]
