"""A kernel as a shared library for this machine's processor: translated, compiled by clang, and cached."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

from fatbin.support.cache import Cache, make_key
from fatbin.toolchain.process import Runner
from fatbin.toolchain.tools import Clang
from fatbin.vgpu.driver.libcuda import SOURCES, link_shared
from fatbin.vgpu.ptx.parser import PtxModule

_TRANSLATOR = Path(__file__).parents[1] / "ptx"
#: PTX defines what C leaves open: no fused operations unless asked for, any pointer may alias, and integers wrap.
_FLAGS = ["-ffp-contract=off", "-fno-strict-aliasing", "-fwrapv", "-fno-math-errno", "-w", "-nostartfiles"]
#: Beyond this many lines of C, the time that -O2 takes outweighs what it gains in a test.
_LARGE = 4000


@cache
def _identity() -> str:
    """The translator, and the processor that -march=native compiles for."""
    files = [*sorted(_TRANSLATOR.rglob("*.py")), *sorted(_TRANSLATOR.rglob("*.h")), SOURCES / "abi.h", Path(__file__)]
    with open("/proc/cpuinfo", encoding="latin-1") as lines:
        features = next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return make_key(features, *(path.read_bytes() for path in files))


def kernel_library(module: PtxModule, text: bytes, kernel: str) -> str:
    clang = Clang(*json.loads(os.environ["FATBIN_VGPU_CLANG"]))
    store, key = Cache("vgpu"), make_key("kernel", _identity(), clang.identity, text, kernel)
    if path := store.get_file(key):
        return path
    from fatbin.vgpu.ptx.translate import translate

    source, runner = translate(module, kernel), Runner()
    native = "-march=native" if os.uname().machine == "x86_64" else "-mcpu=native"
    level = "-O1" if source.count("\n") > _LARGE else "-O2"
    with runner.scratch() as folder:
        Path(folder, "kernel.c").write_text(source, encoding="utf-8")
        includes = [f"-I{SOURCES}", f"-I{_TRANSLATOR / 'runtime'}"]
        library = link_shared(
            clang, [level, native, *_FLAGS, *includes, f"{folder}/kernel.c", "-lm"], Path(folder), runner
        )
    store.trim()
    return store.put_file(key, library) or _uncached(key, library)


def _uncached(name: str, library: bytes) -> str:
    folder = tempfile.mkdtemp(prefix="fatbin-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    Path(folder, name).write_bytes(library)
    return os.path.join(folder, name)
