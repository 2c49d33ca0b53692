"""A program's CUDA: its one runtime, and the folders of its headers and libraries."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from functools import cached_property

from fatbin.formats.packages.ar_archive import is_ar
from fatbin.sdk.nvidia_wheels import wheel_folders
from fatbin.support.files import map_file
from fatbin.toolchain.parts import DRIVER_STUB, parts, toolkit_part
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.toolkit import Toolkit

_VERSIONED_LIBRARY = re.compile(r"(lib.+\.so)(?:\.[0-9]+)+")


class Installation:
    """The runtime, headers and libraries of one command. With a toolkit `folder`, all come from there."""

    def __init__(self, toolkit: Toolkit, toolchain: Toolchain, folder: str | None = None) -> None:
        self.toolkit = toolkit
        self.folder = folder
        self.toolchain = toolchain

    def fetch(self) -> None:
        """Until this is called, only the toolkit's version and place are known."""
        if self.toolkit.origin == "fetched":
            self.toolchain.require([toolkit_part(self.toolkit.version)])

    @property
    def top(self) -> str:
        return self.folder or self.toolkit.root

    @property
    def include_folders(self) -> list[str]:
        """The toolkit's own."""
        return list(filter(os.path.isdir, (f"{self.top}/include", f"{self.top}/include/cccl")))

    @cached_property
    def library_include_folders(self) -> list[str]:
        """Those that have the headers of cuBLAS and the like."""
        return [f"{self.folder}/include"] if self.folder else self._in_wheels("include")

    @cached_property
    def library_folders(self) -> list[str]:
        """The runtime's comes first."""
        if self.folder:
            return [f"{self.folder}/lib64"]
        return [self.toolchain.runtime_libraries(self.toolkit), *self._in_wheels("lib")]

    @cached_property
    def stub_folders(self) -> list[str]:
        """Where the driver's library is, for the linker alone: the real one comes with the driver."""
        stubs = f"{self.library_folders[0]}/stubs"
        if self.folder or os.path.isdir(stubs) or DRIVER_STUB not in parts():
            return list(filter(os.path.isdir, [stubs]))
        (part,) = self.toolchain.require([DRIVER_STUB])
        return glob.glob(f"{glob.escape(part.folder)}/targets/*/lib/stubs")

    @cached_property
    def libraries(self) -> dict[str, str]:
        """The path of each library, by the name of its file and by the name that a linker looks for."""
        return libraries_in(self.library_folders)

    @property
    def has_static_runtime(self) -> bool:
        """A toolkit folder that has none has a linker script under its name."""
        path = self.libraries.get("libcudart_static.a")
        return path is not None and is_ar(memoryview(map_file(path)))

    @cached_property
    def llvm_openmp(self) -> str:
        """The library that clang's OpenMP code calls. It serves GCC's too."""
        (part,) = self.toolchain.require(["openmp"])
        return f"{part.folder}/lib/libomp.so"

    def _in_wheels(self, subfolder: str) -> list[str]:
        folders = (f"{folder}/{subfolder}" for folder in wheel_folders(self.toolkit.version.major))
        return list(filter(os.path.isdir, folders))


def libraries_in(folders: Sequence[str]) -> dict[str, str]:
    """A wheel has `libcublas.so.12` and no `libcublas.so`, so each also goes by the name without its version."""
    found: dict[str, str] = {}
    for folder in folders:
        names = [name for name in sorted(os.listdir(folder)) if name.startswith("lib")]
        for name in names:
            found.setdefault(name, f"{folder}/{name}")
        for versioned in filter(None, map(_VERSIONED_LIBRARY.fullmatch, names)):
            found.setdefault(versioned[1], f"{folder}/{versioned[0]}")
    return found
