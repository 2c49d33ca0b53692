"""PTX to a cubin, by the driver's compiler or by a ptxas that the machine has, with the results kept on disk."""

from __future__ import annotations

import ctypes
import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from dispatch.driver.session import Session
from fatbin.errors import FatbinError
from fatbin.formats.device import ptx as ptx_format
from fatbin.formats.device.image import StoredImage
from fatbin.support.cache import Cache, file_identity, make_key
from fatbin.support.log import log
from fatbin.targets.gpu import Gpu
from fatbin.targets.status import Status
from fatbin.targets.target import Target

if TYPE_CHECKING:
    from fatbin.toolchain.toolkit import Toolkit

_LOG_SIZE = 16384
_INPUT_PTX = 1
_OPTION_MAX_REGISTERS = 0
_OPTION_ERROR_LOG = 5
_OPTION_ERROR_LOG_SIZE = 6
_OPTION_TARGET = 9
_OPTION_DEBUG = 11
_OPTION_LINE_INFO = 13
#: What a CUjit_target adds to its number, for each suffix.
_TARGET_BASES = {"a": 0x10000, "f": 0x20000}
#: The cache holds this in place of a cubin, for PTX that only the driver's module loader takes.
_NOT_LINKABLE = b"not linkable"
#: Where NVIDIA's and Triton's wheels keep a bin/ptxas.
_WHEEL_TOOLKITS = ("nvidia/cuda_nvcc", "nvidia/cu13", "triton/backends/nvidia")


class JitResult(NamedTuple):
    status: int
    #: What to load: a cubin, or the PTX itself if the driver's linker is known to refuse it.
    code: bytes = b""
    log: str = ""
    cached: bool = False


class JitCompiler(NamedTuple):
    name: str
    #: Tells its results from any other compiler's: the virtual driver's from a real one's, for one.
    identity: str
    #: Takes the PTX and the ptxas options that came with it.
    run: Callable[[bytes, str], JitResult]
    is_driver: bool = False


def compile_cached(compiler: JitCompiler, ptx: bytes, image: StoredImage, gpu: Gpu, name: str) -> Iterator[JitResult]:
    """Yield cubins to try, in order: any that is cached, and last a new compile's result, which may be a failure.

    The caller stops at the first that its driver takes. So a cached cubin that is refused gets replaced.
    """
    cache, key = _cache_entry(compiler, ptx, image, gpu)
    first_found = cache.get(key)
    if first_found:
        yield _from_cache(first_found, ptx)
    with cache.lock(key):
        cubin = cache.get(key)
        if cubin and cubin != first_found:  # Another process made it while we waited.
            compiled = _from_cache(cubin, ptx)
        else:
            start = time.perf_counter()
            compiled = compiler.run(ptx, image.options)
            if not compiled.status:
                how = f"{image.target} for {gpu.target} with {compiler.name}"
                log.info("%s: JIT-compiled %s in %.3f s", name, how, time.perf_counter() - start)
                cache.put(key, compiled.code)
                cache.trim()
    yield compiled
    if compiled.cached:
        yield compiler.run(ptx, image.options)


def note_not_linkable(compiler: JitCompiler, ptx: bytes, image: StoredImage, gpu: Gpu) -> None:
    """A link that fails takes as long as a compile, so later loads go straight to the module loader."""
    cache, key = _cache_entry(compiler, ptx, image, gpu)
    cache.put(key, _NOT_LINKABLE)


def _cache_entry(compiler: JitCompiler, ptx: bytes, image: StoredImage, gpu: Gpu) -> tuple[Cache, str]:
    cache = Cache("jit", enabled=os.environ.get("CUDA_CACHE_DISABLE") != "1")
    return cache, make_key(compiler.identity, str(gpu.target), image.options, ptx)


def _from_cache(stored: bytes, ptx: bytes) -> JitResult:
    return JitResult(Status.SUCCESS, ptx if stored == _NOT_LINKABLE else stored, cached=True)


def driver_compiler(driver: Session, gpu: Gpu) -> JitCompiler:
    """The driver's own JIT. It compiles for the current context, which has to be on `gpu`."""
    try:
        identity = file_identity(driver.path)
    except OSError:  # An upgrade has removed the library that we are running.
        identity = driver.path
    run = partial(_link, driver, gpu.target)
    return JitCompiler("the driver", f"{identity}:{driver.version}", run, is_driver=True)


def load_ptx(driver: Session, ptx: bytes, ptxas_options: str) -> tuple[int, int]:
    """Give PTX to the module loader, which compiles it as a whole program. Return the status and the module."""
    count, keys, values = _as_arrays(_translate(ptxas_options))
    status, handle = driver.function("cuModuleLoadDataEx")(ptx + b"\0", count, keys, values)
    return status, handle


def _as_arrays(options: dict[int, int]) -> tuple[int, ctypes.Array[ctypes.c_int], ctypes.Array[ctypes.c_void_p]]:
    count = len(options)
    return count, (ctypes.c_int * count)(*options), (ctypes.c_void_p * count)(*options.values())


def _link(driver: Session, target: Target, ptx: bytes, ptxas_options: str) -> JitResult:
    """The linker calls are used because they give back a cubin that can be kept."""
    errors = ctypes.create_string_buffer(_LOG_SIZE)
    options = _translate(ptxas_options)
    options[_OPTION_ERROR_LOG] = ctypes.addressof(errors)
    options[_OPTION_ERROR_LOG_SIZE] = len(errors)
    if suffix := ptx_format.read_header(ptx).target.suffix:  # Left to itself, the linker takes the plain target.
        options[_OPTION_TARGET] = _TARGET_BASES[suffix] + target.number
    count, keys, values = _as_arrays(options)  # The driver writes to these until the link is destroyed.
    status, state = driver.function("cuLinkCreate")(count, keys, values)
    if status:
        return JitResult(int(status))
    try:
        text = ptx + b"\0"
        (status,) = driver.function("cuLinkAddData")(state, _INPUT_PTX, text, len(text), b"ptx", 0, None, None)
        if not status:
            status, address, size = driver.function("cuLinkComplete")(state)
        if status:
            return JitResult(int(status), log=errors.value.decode("utf-8", "replace").strip())
        return JitResult(Status.SUCCESS, ctypes.string_at(int(address), size))
    finally:
        driver.function("cuLinkDestroy")(state)


def _translate(ptxas_options: str) -> dict[int, int]:
    """Those of the entry's ptxas options that the driver's interface has a word for."""
    words = set(ptxas_options.split())
    options = {}
    if registers := re.search(r"-maxrregcount[= ]+([0-9]{1,3})", ptxas_options):
        options[_OPTION_MAX_REGISTERS] = int(registers[1])
    if words & {"-g", "--device-debug"}:
        options[_OPTION_DEBUG] = 1
    if words & {"-lineinfo", "--generate-line-info"}:
        options[_OPTION_LINE_INFO] = 1
    return options


def local_compiler(image: StoredImage, gpu: Gpu) -> JitCompiler | None:
    """A ptxas on this machine that knows `image`, and whose cubins the driver takes. Nothing is downloaded."""
    from fatbin.toolchain.process import Runner
    from fatbin.toolchain.ptxas import run_ptxas, stored_options

    assert image.target
    assert image.ptx_isa
    target = gpu.target._replace(suffix=image.target.suffix)

    def run(toolkit: Toolkit, ptx: bytes, options: str) -> JitResult:
        try:
            assembly = run_ptxas(toolkit, ptx, target, stored_options(options), Runner())
        except FatbinError as error:
            return JitResult(Status.JIT_COMPILER_NOT_FOUND, log=str(error))
        if not assembly.cubin:
            return JitResult(Status.INVALID_PTX, log=assembly.log)
        return JitResult(Status.SUCCESS, assembly.cubin)

    for toolkit in _toolkits():
        if toolkit.builds(target) and toolkit.ptx_isa >= image.ptx_isa and gpu.driver.loads_cubins_of(toolkit.version):
            return JitCompiler(f"ptxas {toolkit.release}", toolkit.identity, partial(run, toolkit))
    return None


def _toolkits() -> Iterator[Toolkit]:
    from fatbin.toolchain.process import Runner
    from fatbin.toolchain.resolver import Toolchain
    from fatbin.toolchain.toolkit import toolkit_at

    with suppress(FatbinError):
        yield from Toolchain(Runner()).available()
    for folder in filter(os.path.isabs, sys.path):
        for name in _WHEEL_TOOLKITS:
            with suppress(FatbinError):
                yield toolkit_at(os.path.join(folder, name), "installed")
