"""Building `libcuda.so.1`, on first use, with the exports of one driver version."""

from __future__ import annotations

import re
import tempfile
from functools import cache
from pathlib import Path

from fatbin.errors import InputError, ToolchainError
from fatbin.support.cache import Cache, make_key
from fatbin.support.files import write_file
from fatbin.toolchain.process import Runner
from fatbin.toolchain.tools import Clang

SOURCES = Path(__file__).with_name("library")
_LIBRARIES = ("-lpthread", "-ldl", "-lm")
_EXPORT = re.compile(r"^(?:EXPORT|ALIAS|FAILING)\((\d+), (\w+)", re.MULTILINE)


def link_shared(clang: Clang, arguments: list[str], work: Path, runner: Runner) -> bytes:
    output = work / "output.so"
    finished = runner.run([*clang.command, "-std=gnu11", "-shared", "-fPIC", *arguments, "-o", str(output)])
    if not finished.ok:
        raise ToolchainError(
            f"cannot compile for the virtual GPU:\n{finished.log.strip()}\n"
            "It needs the system's linker and C library headers (on Debian and Ubuntu: apt install gcc)."
        )
    return output.read_bytes()


@cache
def _sources() -> dict[Path, str]:
    return {path: path.read_text(encoding="utf-8") for path in sorted(SOURCES.glob("*.[ch]"))}


def exports() -> list[tuple[int, str]]:
    """Each symbol, with the first driver version that has it."""
    return [(int(since), name) for text in _sources().values() for since, name in _EXPORT.findall(text)]


def library_folder(cuda: int, clang: Clang, runner: Runner) -> Path:
    """A folder with the library that a driver reporting version `cuda` (such as 11040) has."""
    sources, symbols = _sources(), [name for since, name in exports() if since <= cuda]
    store, key = Cache("vgpu"), make_key("libcuda", list(sources.values()), symbols, _LIBRARIES)
    with store.lock(key):
        library = store.get(key)
        if library is None:
            with tempfile.TemporaryDirectory(prefix="fatbin-") as work:
                script = Path(work, "exports")
                script.write_text(f"{{ global: {'; '.join(symbols)}; local: *; }};")
                # One translation unit compiles in a fraction of the time.
                whole = Path(work, "whole.c")
                whole.write_text("".join(f'#include "{path.name}"\n' for path in sources if path.suffix == ".c"))
                link = [
                    f"-Wl,--version-script={script},-soname,libcuda.so.1,-Bsymbolic,-z,nodelete,-z,defs",
                    *_LIBRARIES,
                ]
                library = link_shared(clang, ["-O2", f"-I{SOURCES}", str(whole), *link], Path(work), runner)
            store.put(key, library)
        try:
            return _install(library, Path(store.folder, f"lib-{key[:12]}"))
        except (InputError, OSError):
            return _install(library, Path(tempfile.mkdtemp(prefix="fatbin-vgpu-")))


def _install(library: bytes, folder: Path) -> Path:
    path = folder / "libcuda.so.1"
    if not path.is_file() or path.read_bytes() != library:
        write_file(path, library)
    unversioned = folder / "libcuda.so"  # The name that LLVM's offload plugin opens.
    if not unversioned.is_symlink():
        unversioned.symlink_to(path.name)
    return folder
