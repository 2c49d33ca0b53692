"""A kernel as a shared library for this machine's processor: translated, compiled by clang, and cached."""

from __future__ import annotations

import json
import os
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from pathlib import Path

from fatbin.support.cache import Cache, make_key
from fatbin.support.files import write_file
from fatbin.support.scratch import scratch_folder
from fatbin.toolchain.clang import Clang
from fatbin.toolchain.process import Runner
from fatbin.vgpu.c_library import HostCompiler
from fatbin.vgpu.driver.libcuda import SOURCES
from fatbin.vgpu.ptx.parser import PtxModule

_TRANSLATOR = Path(__file__).parents[1] / "ptx"
#: PTX defines what C leaves open: no fused operations unless asked for, any pointer may alias, and integers wrap.
_FLAGS = ["-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv", "-fno-math-errno", "-w", "-nostartfiles"]
#: Beyond these counts of instructions, the time that optimising takes outweighs what it gains in a test.
_MOST_FOR_O2 = 2000
_MOST_FOR_FULL_BACK_END = 6000
_QUICK_BACK_END = ["-mllvm", "-fast-isel", "-mllvm", "-optimize-regalloc=0"]
#: `LONG_KERNEL` makes `kernel.h` check a global address in a call, and not inline.
_LESS_CODE = ["-DLONG_KERNEL", "-Xclang", "-disable-lifetime-markers"]


class KernelLibraries:
    """Hands out libraries in a folder of its own, where no trimming of the cache reaches. `cleanup` removes it."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._cache = Cache("vgpu")
        self._clang = Clang(*json.loads(os.environ["FATBIN_VGPU_CLANG"]))

    def path_for(self, module: PtxModule, text: bytes, kernel: str) -> str:
        """The library that runs `kernel` of `module`, which was parsed from `text`."""
        key = make_key("kernel", _translator_identity(), self._clang.identity, text, kernel)
        path = os.path.join(self._folder, f"{key}.so")
        if not os.path.exists(path) and not self._cache.copy_file(key, path):
            library = self._compile(module, kernel)
            write_file(path, library)
            self._cache.put_file(key, library)
            self._cache.trim()
        return path

    @cached_property
    def _folder(self) -> str:
        """Beside the cache if it can be: there a library needs no copy, and /tmp may forbid running code."""
        if self._cache.folder:
            with suppress(OSError):
                return self._cleanup.enter_context(scratch_folder(self._cache.folder))
        return self._cleanup.enter_context(scratch_folder())

    def _compile(self, module: PtxModule, kernel: str) -> bytes:
        from fatbin.vgpu.ptx.translate import translate

        source, instruction_count = translate(module, kernel)
        native = "-march=native" if os.uname().machine == "x86_64" else "-mcpu=native"
        includes = [f"-I{SOURCES}", f"-I{_TRANSLATOR / 'runtime'}"]
        flags = [*_optimisation(instruction_count), native, *_FLAGS, *includes, "-lm"]
        return HostCompiler(self._clang, Runner()).compile_and_link(source, flags)


def _optimisation(instruction_count: int) -> list[str]:
    if instruction_count <= _MOST_FOR_O2:
        return ["-O2"]
    if instruction_count <= _MOST_FOR_FULL_BACK_END:
        return ["-O1"]
    return ["-O1", *_LESS_CODE, *_QUICK_BACK_END]


@cache
def _translator_identity() -> str:
    """A hash of the translator, and of the processor that -march=native compiles for."""
    translator = sorted(path for path in _TRANSLATOR.rglob("*") if path.suffix in (".py", ".h", ".csv"))
    files = [*translator, SOURCES / "abi.h", Path(__file__)]
    with open("/proc/cpuinfo", encoding="latin-1") as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return make_key(features, *(path.read_bytes() for path in files))
