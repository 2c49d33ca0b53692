"""The folder with the libraries that a program loads: the driver, a runtime for each major CUDA, and the interposer.

Each is built on first use, and cached. Only the driver differs between driver versions, and only in its exports.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fatbin.errors import InputError
from fatbin.support.cache import Cache, make_key
from fatbin.support.files import write_file
from fatbin.support.scratch import inherited_folder
from fatbin.vgpu import interposer
from fatbin.vgpu.c_library import LINK_FLAGS, HostCompiler, sources_in, version_script, whole_source
from fatbin.vgpu.driver import libcuda
from fatbin.vgpu.runtime import libcudart


def library_folder(cuda: int, compiler: HostCompiler) -> Path:
    """A folder with the libraries of a machine whose driver reports version `cuda`, such as 11040."""
    store = Cache("vgpu")
    with store.lock(make_key("libraries")):
        builder = _Builder(compiler, store)
        libraries = {libcuda.SONAME: builder.driver(cuda), interposer.SONAME: builder.interposer()}
        for major, soname in libcudart.SONAMES.items():
            libraries[soname] = builder.runtime(major)
        if store.folder:
            with suppress(InputError, OSError):
                return _install(libraries, Path(store.folder, f"lib-{make_key(*libraries.values())[:12]}"))
    return _install(libraries, Path(inherited_folder()))


class _Builder:
    def __init__(self, compiler: HostCompiler, store: Cache) -> None:
        self._compiler = compiler
        self._store = store

    def driver(self, cuda: int) -> bytes:
        script = version_script(export.symbol for export in libcuda.exports() if export.since <= cuda)
        return self._library(libcuda.SONAME, libcuda.SOURCES, libcuda.generated_source(), ["-O2"], script)

    def runtime(self, major: int) -> bytes:
        soname = libcudart.SONAMES[major]
        script = version_script(libcudart.exports(major), version=soname)
        flags = [f"-DCUDA_MAJOR={major}"]
        return self._library(soname, libcudart.SOURCES, libcudart.generated_source(major), flags, script)

    def interposer(self) -> bytes:
        return self._library(interposer.SONAME, interposer.SOURCES, [], [], version_script(["la_*"]))

    def _library(self, soname: str, folder: Path, generated: list[str], flags: list[str], script: str) -> bytes:
        source = whole_source(folder, generated)
        key = make_key("object", *sources_in(folder).values(), source, flags)

        def link() -> bytes:
            code = self._cached(key, partial(self._compiler.compile, source, [*flags, f"-I{folder}"]))
            return self._compiler.link(code, soname, script)

        return self._cached(make_key("library", key, script, LINK_FLAGS), link)

    def _cached(self, key: str, make: Callable[[], bytes]) -> bytes:
        data = self._store.get(key)
        if data is None:
            data = make()
            self._store.put(key, data)
        return data


def _install(libraries: dict[str, bytes], folder: Path) -> Path:
    for name, library in libraries.items():
        path = folder / name
        if not path.is_file() or path.read_bytes() != library:
            write_file(path, library)
    unversioned = folder / "libcuda.so"  # The name that LLVM's offload plugin opens.
    if not unversioned.is_symlink():
        unversioned.symlink_to(libcuda.SONAME)
    return folder
