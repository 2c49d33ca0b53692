"""What this machine can do: its driver, devices, JIT, toolchain and caches."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from dispatch.context import context_for
from dispatch.driver.session import Session, session
from dispatch.errors import DriverError
from dispatch.gpus import Device, devices
from dispatch.jit import driver_compiler, local_compiler
from fatbin.errors import FatbinError
from fatbin.formats.device.image import StoredImage
from fatbin.support.cache import AREAS, Cache
from fatbin.support.settings import is_set
from fatbin.targets.advice import JIT_FIXES
from fatbin.targets.driver_version import Driver
from fatbin.targets.status import Status
from fatbin.toolchain.inventory import list_tools

_PROBE = b".version 3.1\n.target sm_30\n.address_size 64\n.visible .entry probe()\n{\nret;\n}\n"
_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_FORCE_PTX_JIT",
    "CUDA_DISABLE_PTX_JIT",
    "CUDA_CACHE_DISABLE",
    "FATBIN_RECORD",
)


class Finding(NamedTuple):
    """A "fault" stops programs from running; a "warning" stops only some, or slows them. Both say what to do."""

    topic: str
    state: Literal["ok", "warning", "fault"]
    text: str
    #: The driver's error, if it gave one.
    error: int | None = None


def diagnose() -> list[Finding]:
    """Examine this machine, as `fatbin doctor` does. To try the JIT, it makes a context on one device."""
    examiners = {"driver": _driver, "environment": _environment, "toolchain": _tools, "cache": _caches}
    findings: list[Finding] = []
    for topic, examine in examiners.items():
        try:
            findings.extend(examine())  # What it yields before it raises is kept.
        except FatbinError as error:
            findings.append(Finding(topic, "fault", str(error), error.code if isinstance(error, DriverError) else None))
    return findings


def _driver() -> Iterator[Finding]:
    library = Session()
    status, _ = library.function("cuDriverGetVersion")()
    if status:
        yield Finding("driver", "ok", library.path)
    else:
        driver = Driver.for_cuda(library.version)
        yield Finding("driver", "ok", f"{library.path}: {driver}, PTX up to {driver.ptx_isa}")
    with suppress(OSError), open("/proc/driver/nvidia/version") as file:
        if module := re.search(r"\b[0-9]{3}\.[0-9.]+", file.read()):
            yield Finding("driver", "ok", f"kernel module {module[0]}")
    yield Finding("driver", "ok", f"called through {session().binding.name}")
    visible = devices()
    for device in visible:
        yield Finding("device", "ok", f"{device.ordinal}: {device.gpu.name} ({device.gpu.capability})")
    if visible:
        yield _jit(visible[0])


def _jit(device: Device) -> Finding:
    if is_set("CUDA_DISABLE_PTX_JIT"):
        disabled = Status.JIT_COMPILATION_DISABLED
        return Finding("JIT", "warning", f"only cubins will load. {JIT_FIXES[disabled]}.", disabled.value)
    with context_for(device).entered() as driver:
        start = time.perf_counter()
        status = driver_compiler(driver, device.gpu).run(_PROBE, "").status
    if not status:
        return Finding("JIT", "ok", f"compiled an empty kernel in {time.perf_counter() - start:.2f} s")
    fix = JIT_FIXES.get(status, "Reinstall the driver")
    text = f"the driver cannot compile PTX ({driver.error_name(status)}). {fix}."
    if status == Status.JIT_COMPILER_NOT_FOUND and (
        ptxas := local_compiler(StoredImage.from_bytes(_PROBE), device.gpu)
    ):
        return Finding("JIT", "warning", f"{text} Meanwhile dispatch uses {ptxas.name}.", status)
    return Finding("JIT", "fault", text, status)


def _environment() -> Iterator[Finding]:
    for name in _VARIABLES:
        if name not in os.environ:
            continue
        setting = f"{name}={os.environ[name]}"
        if name == "CUDA_FORCE_PTX_JIT" and is_set(name):
            yield Finding("environment", "warning", f"{setting}: cubins are ignored until it is unset")
        else:
            yield Finding("environment", "ok", setting)


def _tools() -> Iterator[Finding]:
    tools = [tool for tool in list_tools() if tool.path]
    for tool in tools:
        yield Finding("toolchain", "ok", f"{tool.name.partition('-')[0]} {tool.version}, {tool.state}: {tool.path}")
    if not tools:
        yield Finding("toolchain", "ok", "none yet; `fatbin build` fetches what it needs")


def _caches() -> Iterator[Finding]:
    for area in AREAS:
        cache = Cache(area)
        if cache.folder is None:
            yield Finding("cache", "warning", "this user has no home folder, so nothing is kept; set FATBIN_CACHE_DIR.")
            return
        text = f"{cache.folder}: {cache.size() / 2**20:,.1f} of {cache.limit / 2**20:,.0f} MiB"
        nearest = cache.folder
        while not os.path.lexists(nearest):
            nearest = os.path.dirname(nearest)
        if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
            yield Finding("cache", "ok", text)
        else:
            yield Finding("cache", "warning", f"{text}. It cannot be written to; point FATBIN_CACHE_DIR elsewhere.")
