"""Headers from outside the toolkit's core: the host's C and C++ libraries, cuRAND, NVTX and the profiler's."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from fatbin.toolchain.parts import HOST_HEADERS, parts, pinned_toolkits
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.tools import Clang, Toolkit

#: For each package that is fetched on demand, the headers that call for it and one that shows it is there.
_EXTRAS = {
    "curand": (r"curand\w*\.h", "curand_kernel.h"),
    "nvtx": (r"nvtx3/[\w/.]+|nvToolsExt\w*\.h", "nvtx3/nvToolsExt.h"),
    "profiler": (r"cuda_profiler_api\.h|cudaProfiler\.h", "cuda_profiler_api.h"),
}
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]([\w/.]+)', re.MULTILINE)


class HostHeaders(NamedTuple):
    flags: tuple[str, ...]
    #: Every folder that clang searches without being told to.
    folders: tuple[str, ...]


def host_headers(clang: Clang, toolchain: Toolchain) -> HostHeaders:
    """The system's if clang finds a C++ library, else the pinned ones. FATBIN_HOST_HEADERS=pinned insists on those."""
    # The answer is cached, so the question names all that it depends on.
    installed = sorted(glob.glob("/usr/lib*/gcc/*/*") + glob.glob("/usr/include/c++/*"))
    settings = [os.environ.get(name) for name in ("CPATH", "CPLUS_INCLUDE_PATH")]
    answer = clang.ask("-xc++", "-fsyntax-only", "-v", os.devnull, context=(installed, settings))
    listed = answer.partition("#include <...> search starts here:")[2].partition("End of search list")[0]
    folders = tuple(os.path.join(os.getcwd(), line.strip()) for line in listed.splitlines() if line.strip())
    complete = all(any(os.path.exists(f"{folder}/{name}") for folder in folders) for name in ("cmath", "stdio.h"))
    if complete and os.environ.get("FATBIN_HOST_HEADERS") != "pinned":
        return HostHeaders((), folders)
    root, triple = toolchain.require([HOST_HEADERS])[0].folder, f"{os.uname().machine}-conda-linux-gnu"
    library = f"{root}/lib/gcc/{triple}/{parts()[HOST_HEADERS].version}/include/c++"
    # -stdlib++-isystem would put these before clang's CUDA wrappers, which have to come first.
    cxx = (library, f"{library}/{triple}", f"{library}/backward")
    flags = ("-nostdinc++", f"--sysroot={root}/{triple}/sysroot", *(f"-isystem{folder}" for folder in cxx))
    return HostHeaders(flags, (*cxx, f"{root}/{triple}/sysroot/usr/include"))


def extras_for(headers: Iterable[str]) -> frozenset[str]:
    names = list(headers)
    return frozenset(extra for extra, (pattern, _) in _EXTRAS.items() if any(re.fullmatch(pattern, n) for n in names))


def extras_included_by(source: bytes) -> frozenset[str]:
    return extras_for(name.decode() for name in _INCLUDE.findall(source))


def extra_folders(extras: frozenset[str], toolkit: Toolkit, own: list[str], toolchain: Toolchain) -> list[str]:
    """The include folders that `extras` add to `toolkit` and the user's `own` folders, fetched if need be."""
    same_major = [version for version in pinned_toolkits() if version.major <= toolkit.version.major]
    folders = []
    for extra in sorted(extras):
        homes = [*own, *toolkit.include_folders]
        if not any(os.path.exists(f"{home}/{_EXTRAS[extra][1]}") for home in homes):
            homes = [f"{toolchain.require([f'{extra}-{same_major[-1]}'])[0].folder}/include"]
            folders += homes
        if extra == "nvtx":  # Older code leaves the folder out of the header's name.
            folders += [f"{home}/nvtx3" for home in homes if os.path.isdir(f"{home}/nvtx3")]
    return folders
