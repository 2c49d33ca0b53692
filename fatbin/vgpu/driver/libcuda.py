"""Building `libcuda.so.1`, on first use, with the exports of one driver version."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fatbin.errors import InputError, ToolchainError
from fatbin.support.cache import Cache, make_key
from fatbin.support.files import read_file, write_file
from fatbin.support.scratch import inherited_folder
from fatbin.toolchain.clang import Clang
from fatbin.toolchain.process import Runner

SOURCES = Path(__file__).with_name("library")
_LIBRARIES = ("-lpthread", "-ldl", "-lm")
_EXPORT = re.compile(r"^(?:EXPORT|ALIAS|FAILING)\((\d+), (\w+)", re.MULTILINE)


class Export(NamedTuple):
    #: The first driver version that has it, such as 11040.
    since: int
    symbol: str


def exports() -> list[Export]:
    return [Export(int(since), symbol) for text in _sources().values() for since, symbol in _EXPORT.findall(text)]


def library_folder(cuda: int, clang: Clang, runner: Runner) -> Path:
    """A folder with the library that a driver reporting version `cuda` (such as 11040) has."""
    symbols = [export.symbol for export in exports() if export.since <= cuda]
    store = Cache("vgpu")
    key = make_key("libcuda", list(_sources().values()), symbols, _LIBRARIES)
    with store.lock(key):
        library = store.get(key)
        if library is None:
            library = _compile(symbols, clang, runner)
            store.put(key, library)
        if store.folder:
            with suppress(InputError, OSError):
                return _install(library, Path(store.folder, f"lib-{key[:12]}"))
    return _install(library, Path(inherited_folder()))


def link_shared(clang: Clang, arguments: list[str], folder: str, runner: Runner) -> bytes:
    """Compile and link C into a shared library, working in `folder`. Return the library's content."""
    output = f"{folder}/output.so"
    finished = runner.run([*clang.command, "-std=gnu11", "-shared", "-fPIC", *arguments, "-o", output])
    if not finished.ok:
        raise ToolchainError(
            f"cannot compile for the virtual GPU:\n{finished.log.strip()}\n"
            "It needs the system's linker and C library headers (on Debian and Ubuntu: apt install gcc)."
        )
    return read_file(output)


@cache
def _sources() -> dict[Path, str]:
    return {path: path.read_text(encoding="utf-8") for path in sorted(SOURCES.glob("*.[ch]"))}


def _compile(symbols: list[str], clang: Clang, runner: Runner) -> bytes:
    """As one translation unit, which takes a fraction of the time."""
    includes = "".join(f'#include "{path.name}"\n' for path in _sources() if path.suffix == ".c")
    with runner.scratch() as folder:
        source = f"{folder}/whole.c"
        script = f"{folder}/exports"
        write_file(source, includes.encode())
        write_file(script, f"{{ global: {'; '.join(symbols)}; local: *; }};".encode())
        linking = f"-Wl,--version-script={script},-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-z,defs"
        return link_shared(clang, ["-O2", f"-I{SOURCES}", source, linking, *_LIBRARIES], folder, runner)


def _install(library: bytes, folder: Path) -> Path:
    path = folder / "libcuda.so.1"
    if not path.is_file() or path.read_bytes() != library:
        write_file(path, library)
    unversioned = folder / "libcuda.so"  # The name that LLVM's offload plugin opens.
    if not unversioned.is_symlink():
        unversioned.symlink_to(path.name)
    return folder
