"""The pinned parts of the toolchain, and the folder that they are fetched into."""

from __future__ import annotations

import os
import re
from functools import cache
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.support.cache import make_key, user_folder
from fatbin.targets.tables import read_table
from fatbin.targets.target import Version

CLANG = "clang-23"
HOST_HEADERS = "host-headers"


class Package(NamedTuple):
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
        return os.path.join(toolchain_folder(), f"{self.name}-{make_key(self.packages)[:8]}")

    @property
    def fetched(self) -> bool:
        return os.path.isdir(self.folder)

    @property
    def download_size(self) -> int:
        return sum(package.size for package in self.packages)

    @property
    def version(self) -> str:
        """That of its compiler, or else of its first package."""
        main = next((package for package in self.packages if "nvcc" in package.spec), self.packages[0])
        return str(re.findall(r"[-=]([0-9]+\.[0-9.]+)", main.spec)[0])


def toolchain_folder() -> str:
    return user_folder("FATBIN_TOOLCHAIN_DIR", "toolchain")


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
    return sorted(Version.parse(name.removeprefix("cuda-")) for name in parts() if name.startswith("cuda-"))


def find_part(name: str) -> Part:
    """By its name, or by a start that only it has: `clang`, `cuda-12`, `12.9`."""
    matches = [part for part in parts().values() if part.name.startswith((name, f"cuda-{name}"))]
    if len(matches) != 1:
        raise InputError(f"{name!r} does not name one part of the toolchain; the parts are {', '.join(parts())}")
    return matches[0]
