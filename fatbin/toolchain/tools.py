"""A clang and a CUDA toolkit, and the places where they may be installed already."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fatbin.errors import ToolchainError
from fatbin.support.cache import Cache, file_identity, make_key
from fatbin.targets.tables import architectures, ptx_isa_of
from fatbin.targets.target import Target, Version
from fatbin.toolchain.parts import CLANG, parts, pinned_toolkits
from fatbin.toolchain.process import Runner

OLDEST_CLANG = 19
#: CUDA 13 dropped headers that older clangs include.
_CLANG_FOR_CUDA_13 = 22


class Clang(NamedTuple):
    path: str
    version: str
    #: How it was found: "named", "fetched" or "installed".
    origin: str
    identity: str

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    @property
    def command(self) -> list[str]:
        """conda's clang would otherwise read a configuration file that points it at conda's own C library."""
        return [self.path, "--no-default-config", f"--target={os.uname().machine}-linux-gnu"]

    def ask(self, *flags: str, context: object = None) -> str:
        """What clang prints for `flags`. The answer is cached: it must depend on clang and `context` alone."""
        return _ask((*self.command, *flags), make_key(self.identity, context))

    def stand_in(self, target: Target) -> Target | None:
        """The target to tell clang of: `target` itself, or for one newer than clang, the first of its family."""
        if self.origin == "fetched" and target.number != 107:  # Spares every build a process.
            return target.as_cubin
        known = self.ask("--target=nvptx64-nvidia-cuda", "-print-supported-cpus").split()
        family = Target(False, target.number // 10 * 10, "f" if target.suffix else "")
        choices = [target.as_cubin, family] if target.number > 100 else [target.as_cubin]
        usable = (choice for choice in choices if choice.suffix != "f" or self.major >= 23)
        return next((choice for choice in usable if str(choice) in known), None)

    def reads(self, toolkit: Toolkit) -> bool:
        return toolkit.version.major < 13 or self.major >= _CLANG_FOR_CUDA_13


class Toolkit(NamedTuple):
    """A folder with `bin/ptxas`, and for compiling, `include/` and `nvvm/libdevice/`."""

    root: str
    release: str
    origin: str
    identity: str

    @property
    def version(self) -> Version:
        return Version.parse(self.release)

    @property
    def ptxas(self) -> str:
        return os.path.join(self.root, "bin", "ptxas")

    @property
    def ptx_isa(self) -> Version:
        return ptx_isa_of(self.version)

    @property
    def include_folders(self) -> list[str]:
        folders = (os.path.join(self.root, "include"), os.path.join(self.root, "include", "cccl"))
        return [folder for folder in folders if os.path.isdir(folder)]

    @property
    def complete(self) -> bool:
        needed = ("include/cuda_runtime.h", "include/crt/host_config.h", "nvvm/libdevice/libdevice.10.bc")
        return all(os.path.exists(os.path.join(self.root, name)) for name in needed)

    def builds(self, target: Target) -> bool:
        return builds(self.version, target)


def builds(toolkit: Version, target: Target) -> bool:
    row = architectures().get(target.as_cubin)
    return row is not None and row.built_by(toolkit)


@lru_cache
def _ask(command: tuple[str, ...], identity: str) -> str:
    cache, key = Cache("build"), make_key("ask", identity, command)
    answer = cache.get(key)
    if answer is None:
        finished = Runner().run(command)
        answer = finished.output + finished.log.encode()
        if finished.ok:
            cache.put(key, answer)
    return answer.decode("utf-8", "replace")


def clang_at(name: str, origin: str) -> Clang:
    path = shutil.which(name)
    if not path:
        raise ToolchainError(f"there is no clang at {name}; check --clang and FATBIN_CLANG")
    path = os.path.abspath(path)
    match = re.search(r"clang version ([0-9]+\.[0-9.]+)", _ask((path, "--version"), file_identity(path)))
    if not match:
        raise ToolchainError(f"{name} is not clang; check --clang and FATBIN_CLANG")
    return Clang(path, match[1], origin, file_identity(path))


def toolkit_at(root: str, origin: str) -> Toolkit:
    root = os.path.realpath(root)
    ptxas = os.path.join(root, "bin", "ptxas")
    if not os.access(ptxas, os.X_OK):
        raise ToolchainError(
            f"{root} is not a CUDA toolkit: it has no bin/ptxas. Check --cuda-path and FATBIN_CUDA_PATH"
        )
    match = re.search(r"\bV([0-9]+\.[0-9.]+)", _ask((ptxas, "--version"), file_identity(ptxas)))
    if not match:
        raise ToolchainError(f"{ptxas} does not say its version; check --cuda-path and FATBIN_CUDA_PATH")
    return Toolkit(root, match[1], origin, file_identity(ptxas))


def fetched_clang() -> Clang | None:
    part = parts().get(CLANG)
    if not part or not part.fetched:
        return None
    return Clang(os.path.join(part.folder, "bin", CLANG), part.version, "fetched", os.path.basename(part.folder))


def fetched_toolkits() -> list[Toolkit]:
    """Oldest first."""
    pinned = (parts()[f"cuda-{version}"] for version in pinned_toolkits())
    return [
        Toolkit(part.folder, part.version, "fetched", os.path.basename(part.folder)) for part in pinned if part.fetched
    ]


def installed_clangs() -> list[Clang]:
    """Those on PATH that are new enough, newest first. Debian's have a version in their name."""
    names = ["clang", *(f"clang-{major}" for major in range(OLDEST_CLANG, 40))]
    found = {}
    for name in filter(shutil.which, names):
        try:
            clang = clang_at(name, "installed")
        except ToolchainError:
            continue
        if clang.major >= OLDEST_CLANG:
            found[clang.identity] = clang
    return sorted(found.values(), key=lambda clang: -clang.major)


def installed_toolkits() -> list[Toolkit]:
    """Oldest first."""
    found = {}
    for root in _usual_roots():
        try:
            toolkit = toolkit_at(root, "installed")
        except ToolchainError:
            continue
        if toolkit.version.major >= 11:
            found[toolkit.identity] = toolkit
    return sorted(found.values(), key=lambda toolkit: toolkit.version)


def _usual_roots() -> Iterator[str]:
    """A toolkit that the environment points at is the only one that counts, as it is for CMake and PyTorch."""
    pointed = [root for name in ("CUDA_HOME", "CUDA_PATH") if (root := os.environ.get(name))]
    if pointed:
        yield from pointed
        return
    if ptxas := shutil.which("ptxas"):
        yield os.path.dirname(os.path.dirname(os.path.realpath(ptxas)))
    yield from sorted(glob.glob("/usr/local/cuda*"))
    yield "/opt/cuda"
