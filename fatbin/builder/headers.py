"""Headers from outside the toolkit's core: the host's C and C++ libraries, cuRAND, NVTX, the profiler and OpenMP."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from fatbin.toolchain.clang import Clang
from fatbin.toolchain.parts import HOST_HEADERS, pinned_toolkits
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.toolkit import Toolkit


class _Extra(NamedTuple):
    """A package of headers that is fetched on demand."""

    #: The names of the headers that call for it.
    pattern: str
    #: A header that shows that a folder has it.
    marker: str
    #: There is a part of this name for each toolkit, and not one for all.
    follows_toolkit: bool = True


_EXTRAS = {
    "curand": _Extra(r"curand\w*\.h", "curand_kernel.h"),
    "nvtx": _Extra(r"nvtx3/[\w/.]+|nvToolsExt\w*\.h", "nvtx3/nvToolsExt.h"),
    "profiler": _Extra(r"cuda_profiler_api\.h|cudaProfiler\.h", "cuda_profiler_api.h"),
    "openmp": _Extra(r"omp\.h", "omp.h", follows_toolkit=False),
}
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]([\w/.]+)', re.MULTILINE)


class HostHeaders(NamedTuple):
    flags: tuple[str, ...]
    #: Every folder that clang searches without being told to.
    folders: tuple[str, ...]


def host_headers(clang: Clang, toolchain: Toolchain) -> HostHeaders:
    """The system's if clang finds a C++ library, else the pinned ones. FATBIN_HOST_HEADERS=pinned insists on those."""
    folders = _default_search_path(clang)
    is_complete = _any_holds(folders, "cmath") and _any_holds(folders, "stdio.h")
    if is_complete and os.environ.get("FATBIN_HOST_HEADERS") != "pinned":
        return HostHeaders((), folders)
    (part,) = toolchain.require([HOST_HEADERS])
    triple = f"{os.uname().machine}-conda-linux-gnu"
    sysroot = f"{part.folder}/{triple}/sysroot"
    library = f"{part.folder}/lib/gcc/{triple}/{part.version}/include/c++"
    # -stdlib++-isystem would put these before clang's CUDA wrappers, which have to come first.
    cxx = (library, f"{library}/{triple}", f"{library}/backward")
    flags = ("-nostdinc++", f"--sysroot={sysroot}", *(f"-isystem{folder}" for folder in cxx))
    return HostHeaders(flags, (*cxx, f"{sysroot}/usr/include"))


def _default_search_path(clang: Clang) -> tuple[str, ...]:
    # The answer is cached, so the question names all that it depends on.
    installed = sorted(glob.glob("/usr/lib*/gcc/*/*") + glob.glob("/usr/include/c++/*"))
    settings = [os.environ.get(name) for name in ("CPATH", "CPLUS_INCLUDE_PATH")]
    answer = clang.ask("-xc++", "-fsyntax-only", "-v", os.devnull, context=(installed, settings))
    listed = answer.partition("#include <...> search starts here:")[2].partition("End of search list")[0]
    return tuple(os.path.join(os.getcwd(), line.strip()) for line in listed.splitlines() if line.strip())


def _any_holds(folders: Iterable[str], header: str) -> bool:
    return any(os.path.exists(f"{folder}/{header}") for folder in folders)


def extras_for(headers: Iterable[str]) -> frozenset[str]:
    """The packages that these headers call for."""
    return frozenset(
        name for header in headers for name, extra in _EXTRAS.items() if re.fullmatch(extra.pattern, header)
    )


def extras_included_by(source: bytes) -> frozenset[str]:
    return extras_for(name.decode() for name in _INCLUDE.findall(source))


def extra_folders(extras: frozenset[str], toolkit: Toolkit, own: list[str], toolchain: Toolchain) -> list[str]:
    """The include folders that `extras` add to `toolkit` and the user's `own` folders, fetched if need be."""
    folders = []
    for name in sorted(extras):
        homes = [*own, *toolkit.include_folders]
        if not _any_holds(homes, _EXTRAS[name].marker):
            version = max(pinned for pinned in pinned_toolkits() if pinned.major <= toolkit.version.major)
            (part,) = toolchain.require([f"{name}-{version}" if _EXTRAS[name].follows_toolkit else name])
            homes = [f"{part.folder}/include"]
            folders += homes
        if name == "nvtx":  # Older code leaves the folder out of the header's name.
            folders += [f"{home}/nvtx3" for home in homes if os.path.isdir(f"{home}/nvtx3")]
    return folders
