"""Compiling the virtual GPU's C into shared libraries, with clang and the system's linker."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from fatbin.errors import ToolchainError
from fatbin.support.files import read_file, write_file
from fatbin.toolchain.clang import Clang
from fatbin.toolchain.process import Runner

#: A library resolves its own symbols, stays loaded, and has none undefined.
LINK_FLAGS = ("-Wl,-Bsymbolic,-z,nodelete,-z,defs", "-lpthread", "-ldl", "-lm")


@cache
def sources_in(folder: Path) -> dict[Path, str]:
    """The text of the C files and headers in `folder`, and of the headers that all the libraries share."""
    paths = [*sorted(Path(__file__).parent.glob("*.h")), *sorted(folder.glob("*.[ch]"))]
    return {path: path.read_text(encoding="utf-8") for path in paths}


def whole_source(folder: Path, generated: Iterable[str] = ()) -> str:
    """One translation unit of the C files in `folder`, and of `generated` lines. It compiles far faster than many."""
    includes = [f'#include "{path.name}"' for path in sources_in(folder) if path.suffix == ".c"]
    return "\n".join([*includes, *generated, ""])


def without_stream_suffix(symbol: str) -> str:
    """The call of which `symbol` is the per-thread form, or else `symbol` itself."""
    return symbol.removesuffix("_ptds").removesuffix("_ptsz")


def version_script(symbols: Iterable[str], version: str = "") -> str:
    """A script for the linker that exports only `symbols`."""
    return f"{version} {{ global: {'; '.join(symbols)}; local: *; }};"


class HostCompiler:
    def __init__(self, clang: Clang, runner: Runner) -> None:
        self._clang = clang
        self._runner = runner

    def compile(self, source: str, flags: Iterable[str]) -> bytes:
        """Return an object file."""
        with self._runner.scratch() as folder:
            write_file(f"{folder}/input.c", source.encode())
            return self._run(folder, ["-c", f"{folder}/input.c", *flags])

    def link(self, code: bytes, soname: str, script: str) -> bytes:
        """Return the library that the object file `code` makes under the version script."""
        with self._runner.scratch() as folder:
            write_file(f"{folder}/input.o", code)
            write_file(f"{folder}/exports", script.encode())
            naming = ["-Xlinker", f"--version-script={folder}/exports", f"-Wl,-soname,{soname}"]
            return self._run(folder, ["-shared", f"{folder}/input.o", *naming, *LINK_FLAGS])

    def compile_and_link(self, source: str, flags: Iterable[str]) -> bytes:
        """Return a library that exports everything, in one run of clang."""
        with self._runner.scratch() as folder:
            write_file(f"{folder}/input.c", source.encode())
            return self._run(folder, ["-shared", f"{folder}/input.c", *flags])

    def _run(self, folder: str, arguments: list[str]) -> bytes:
        output = f"{folder}/output"
        finished = self._runner.run([*self._clang.command, "-std=gnu11", "-fPIC", *arguments, "-o", output])
        if not finished.ok:
            raise ToolchainError(
                f"cannot compile for the virtual GPU:\n{finished.log.strip()}\n"
                "It needs the system's linker and C library headers (on Debian and Ubuntu: apt install gcc)."
            )
        return read_file(output)
