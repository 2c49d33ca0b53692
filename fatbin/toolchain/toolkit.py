"""A CUDA toolkit, and the places where one may be installed already."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fatbin.errors import ToolchainError
from fatbin.support.cache import file_identity
from fatbin.targets.tables import architectures, ptx_isa_of
from fatbin.targets.target import Target, Version
from fatbin.toolchain.parts import parts, pinned_toolkits, toolkit_part
from fatbin.toolchain.query import Origin, query

#: The file that marks a folder of `fatbin sdk`. Its ptxas runs ours, so it must never be taken for a toolkit.
SDK_SETTINGS = "fatbin-sdk.json"
_OLDEST_MAJOR = 11


class Toolkit(NamedTuple):
    """A folder with `bin/ptxas`, and for compiling, `include/` and `nvvm/libdevice/`."""

    root: str
    release: str
    origin: Origin
    identity: str

    @property
    def version(self) -> Version:
        return Version.parse(self.release)

    @property
    def ptxas(self) -> str:
        return os.path.join(self.root, "bin", "ptxas")

    @property
    def nvlink(self) -> str:
        """Those that we fetch have none."""
        return os.path.join(self.root, "bin", "nvlink")

    @property
    def libdevice(self) -> str:
        return os.path.join(self.root, "nvvm/libdevice/libdevice.10.bc")

    @property
    def ptx_isa(self) -> Version:
        return ptx_isa_of(self.version)

    @property
    def include_folders(self) -> list[str]:
        folders = (os.path.join(self.root, "include"), os.path.join(self.root, "include", "cccl"))
        return [folder for folder in folders if os.path.isdir(folder)]

    @property
    def library_folder(self) -> str:
        """Where an installed toolkit has its shared runtime. It is empty if it has none."""
        found = sorted(glob.glob(f"{glob.escape(self.root)}/lib*/libcudart.so*"))
        return os.path.dirname(found[-1]) if found else ""

    @property
    def complete(self) -> bool:
        needed = (f"{self.root}/include/cuda_runtime.h", f"{self.root}/include/crt/host_config.h", self.libdevice)
        return all(map(os.path.exists, needed))

    def builds(self, target: Target) -> bool:
        return builds(self.version, target)


def builds(toolkit: Version, target: Target) -> bool:
    row = architectures().get(target.as_cubin)
    return row is not None and row.built_by(toolkit)


def supports(runtime: Version, targets: Iterable[Target]) -> bool:
    """Whether a program with this runtime runs on all of `targets`: a runtime drops old GPUs, and takes any new one."""
    lasts = (architectures()[target.as_cubin].last_toolkit for target in targets)
    return all(last is None or runtime <= last for last in lasts)


def toolkit_at(root: str, origin: Origin) -> Toolkit:
    root = os.path.realpath(root)
    ptxas = os.path.join(root, "bin", "ptxas")
    if _is_sdk_folder(_root_of(ptxas)):
        raise ToolchainError(f"{root} has fatbin's own ptxas, and not NVIDIA's. Check --cuda-path and FATBIN_CUDA_PATH")
    if not os.access(ptxas, os.X_OK):
        raise ToolchainError(
            f"{root} is not a CUDA toolkit: it has no bin/ptxas. Check --cuda-path and FATBIN_CUDA_PATH"
        )
    match = re.search(r"\bV([0-9]+\.[0-9.]+)", query((ptxas, "--version"), file_identity(ptxas)))
    if not match:
        raise ToolchainError(f"{ptxas} does not say its version; check --cuda-path and FATBIN_CUDA_PATH")
    return Toolkit(root, match[1], origin, file_identity(ptxas))


def pinned_toolkit(version: Version) -> Toolkit:
    part = parts()[toolkit_part(version)]
    return Toolkit(part.folder, part.version, "fetched", os.path.basename(part.folder))


def fetched_toolkits() -> list[Toolkit]:
    """Oldest first."""
    return [pinned_toolkit(version) for version in pinned_toolkits() if parts()[toolkit_part(version)].fetched]


def installed_toolkits() -> list[Toolkit]:
    """Oldest first."""
    found = {}
    for root in _usual_roots():
        try:
            toolkit = toolkit_at(root, "installed")
        except ToolchainError:
            continue
        if toolkit.version.major >= _OLDEST_MAJOR:
            found[toolkit.identity] = toolkit
    return sorted(found.values(), key=lambda toolkit: toolkit.version)


def _usual_roots() -> Iterator[str]:
    """A toolkit that the environment points at is the only one that counts, as it is for CMake and PyTorch."""
    pointed = [root for name in ("CUDA_HOME", "CUDA_PATH") if (root := os.environ.get(name))]
    if pointed:
        yield from pointed
        return
    on_path = (shutil.which("ptxas", path=folder) for folder in os.get_exec_path())
    roots = (_root_of(ptxas) for ptxas in on_path if ptxas)
    if first := next((root for root in roots if not _is_sdk_folder(root)), None):
        yield first
    yield from sorted(glob.glob("/usr/local/cuda*"))
    yield "/opt/cuda"


def _root_of(program: str) -> str:
    return os.path.dirname(os.path.dirname(os.path.realpath(program)))


def _is_sdk_folder(root: str) -> bool:
    return os.path.exists(os.path.join(root, SDK_SETTINGS))
