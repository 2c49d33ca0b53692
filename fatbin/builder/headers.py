"""Headers from outside the toolkit's core: the host's C and C++ libraries, cuRAND, NVTX, the profiler and OpenMP."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from fatbin.builder.invocation import Invocation, search_list
from fatbin.errors import ToolchainError
from fatbin.support.files import absolute_unresolved
from fatbin.toolchain.parts import HOST_HEADERS, pinned_toolkits
from fatbin.toolchain.process import Runner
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
    #: Those of them that the environment names, as `CPATH` does.
    user_folders: tuple[str, ...]
    #: The folder of clang's own headers.
    resources: str


def host_headers(default: Invocation, toolchain: Toolchain) -> HostHeaders:
    """The system's if clang finds a C++ library, else the pinned ones. FATBIN_HOST_HEADERS=pinned insists on those.

    `default` is what clang does with C++ when it is given no flags.
    """
    found = _clangs_own(default)
    is_complete = _any_holds(found.folders, "cmath") and _any_holds(found.folders, "stdio.h")
    if is_complete and os.environ.get("FATBIN_HOST_HEADERS") != "pinned":
        return found
    (part,) = toolchain.require([HOST_HEADERS])
    triple = f"{os.uname().machine}-conda-linux-gnu"
    sysroot = f"{part.folder}/{triple}/sysroot"
    library = f"{part.folder}/lib/gcc/{triple}/{part.version}/include/c++"
    # -stdlib++-isystem would put these before clang's CUDA wrappers, which have to come first.
    cxx = (library, f"{library}/{triple}", f"{library}/backward")
    flags = ("-nostdinc++", f"--sysroot={sysroot}", *(f"-isystem{folder}" for folder in cxx))
    folders = (*found.user_folders, *cxx, f"{found.resources}/include", f"{sysroot}/usr/include")
    return found._replace(flags=flags, folders=folders)


def headers_of_compiler(compiler: str, default: Invocation) -> HostHeaders:
    """The C and C++ headers of the host's compiler, so that our objects suit the libraries that it links."""
    log = Runner().run(["env", "LC_ALL=C", compiler, "-xc++", "-E", "-v", os.devnull]).log  # GCC translates it.
    found = _clangs_own(default)
    folders = [os.path.normpath(folder) for folder in search_list(log) if folder not in found.user_folders]
    # The compiler's own headers separate the C++ library from the C library. clang's take their place.
    own = [folder for folder in folders if os.path.exists(f"{folder}/stdarg.h")]
    if not own or not _any_holds(folders, "cmath"):
        raise ToolchainError(f"{compiler} has no C++ headers; install g++, or name another compiler with -ccbin")
    machine = re.search(r"^Target: (\w+)", log, re.MULTILINE)
    if machine and machine[1] != os.uname().machine:
        raise ToolchainError(f"-ccbin {compiler} compiles for {machine[1]}, and fatbin nvcc only for its own machine")
    position = folders.index(own[0])
    cxx = folders[:position]
    c = [folder for folder in folders[position:] if folder not in own and not folder.endswith("include-fixed")]
    flags = ("-nostdlibinc", *(f"-isystem{folder}" for folder in cxx), *(f"-idirafter{folder}" for folder in c))
    return found._replace(flags=flags, folders=(*found.user_folders, *cxx, f"{found.resources}/include", *c))


def _clangs_own(default: Invocation) -> HostHeaders:
    builtin = set(map(absolute_unresolved, default.values_of("-internal-isystem", "-internal-externc-isystem")))
    user_folders = tuple(folder for folder in default.folders if folder not in builtin)
    return HostHeaders((), default.folders, user_folders, resources=default.values_of("-resource-dir")[0])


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
