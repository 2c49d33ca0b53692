"""A clang, what it can do, and the places where one may be installed already."""

from __future__ import annotations

import os
import re
import shutil
from functools import cache
from typing import NamedTuple

from fatbin.errors import ToolchainError
from fatbin.support.cache import file_identity
from fatbin.support.csv_data import read_table
from fatbin.support.files import absolute_path
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target, Version
from fatbin.toolchain.parts import CLANG, parts
from fatbin.toolchain.query import Origin, query

#: We look on PATH for clang-19, clang-20 and so on, up to this.
_HIGHEST_MAJOR_SOUGHT = 39


class ClangFeatures(NamedTuple):
    """A row of clangs.csv, which explains each."""

    major: int
    ptx_isa: Version
    reads_cuda_13: bool
    has_family_targets: bool
    defines_architecture_macros: bool
    has_scoped_atomics: bool
    has_wide_multiply_add: bool
    has_loose_bool: bool


class Clang(NamedTuple):
    path: str
    version: str
    origin: Origin
    identity: str

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    @property
    def features(self) -> ClangFeatures:
        known = [row for row in _feature_table() if row.major <= self.major]
        return known[-1] if known else _feature_table()[0]

    @property
    def command(self) -> list[str]:
        """conda's clang would otherwise read a configuration file that points it at conda's own C library."""
        return [self.path, "--no-default-config", f"--target={os.uname().machine}-linux-gnu"]

    def ask(self, *flags: str) -> str:
        """What clang prints for `flags`. The answer is cached, so it must depend on clang alone."""
        return query((*self.command, *flags), self.identity)

    def nearest_target(self, target: Target) -> Target | None:
        """The target to tell clang of: `target` itself, or for one newer than clang, the first of its family."""
        known = self.ask("--target=nvptx64-nvidia-cuda", "-print-supported-cpus").split()
        choices = [target.as_cubin]
        family = Target(False, Version(target.capability.major, 0).number, "f")
        if family in architectures():
            choices.append(family if target.suffix else family.plain)
        usable = [choice for choice in choices if choice.suffix != "f" or self.features.has_family_targets]
        return next((choice for choice in usable if str(choice) in known), None)

    def reads_headers_of(self, cuda: Version) -> bool:
        return cuda.major < 13 or self.features.reads_cuda_13


def clang_at(name: str, origin: Origin) -> Clang:
    path = shutil.which(name)
    if not path:
        raise ToolchainError(f"there is no clang at {name}; check --clang and FATBIN_CLANG")
    path = absolute_path(path)
    match = re.search(r"clang version ([0-9]+\.[0-9.]+)", query((path, "--version"), file_identity(path)))
    if not match:
        raise ToolchainError(f"{name} is not clang; check --clang and FATBIN_CLANG")
    return Clang(path, match[1], origin, file_identity(path))


def fetched_clang() -> Clang | None:
    part = parts().get(CLANG)
    if not part or not part.fetched:
        return None
    return Clang(os.path.join(part.folder, "bin", CLANG), part.version, "fetched", os.path.basename(part.folder))


def installed_clangs() -> list[Clang]:
    """Those on PATH that are new enough, newest first. Debian's have a version in their name."""
    oldest = _feature_table()[0].major
    names = ["clang", *(f"clang-{major}" for major in range(oldest, _HIGHEST_MAJOR_SOUGHT + 1))]
    found = {}
    for name in filter(shutil.which, names):
        try:
            clang = clang_at(name, "installed")
        except ToolchainError:
            continue
        if clang.major >= oldest:
            found[clang.identity] = clang
    return sorted(found.values(), key=lambda clang: -clang.major)


@cache
def _feature_table() -> list[ClangFeatures]:
    return [
        ClangFeatures(
            major=int(row["major"]),
            ptx_isa=Version.parse(row["ptx_isa"]),
            reads_cuda_13=bool(row["cuda_13"]),
            has_family_targets=bool(row["families"]),
            defines_architecture_macros=bool(row["macros"]),
            has_scoped_atomics=bool(row["atomics"]),
            has_wide_multiply_add=bool(row["mad_wide"]),
            has_loose_bool=bool(row["loose_bool"]),
        )
        for row in read_table(__file__, "clangs.csv")
    ]
