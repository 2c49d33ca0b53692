"""What this machine can do: its driver, devices, JIT, toolchain and caches."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from dispatch.context import context_for
from dispatch.device import Device, devices
from dispatch.driver.session import Session, session
from dispatch.jit import driver_compiler, local_compiler
from dispatch.selection import is_set
from fatbin.errors import FatbinError
from fatbin.formats.device.image import Image
from fatbin.support.cache import AREAS, Cache
from fatbin.targets.advice import JIT_FIXES
from fatbin.targets.driver_version import Driver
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
    findings = []
    for topic, examine in (
        ("driver", _driver),
        ("environment", _environment),
        ("toolchain", _tools),
        ("cache", _caches),
    ):
        try:
            for finding in examine():
                findings.append(finding)
        except FatbinError as error:
            findings.append(Finding(topic, "fault", str(error), getattr(error, "code", None)))
    return findings


def _driver() -> Iterator[Finding]:
    library = Session()
    status, _ = library.function("cuDriverGetVersion")()
    found = Driver.for_cuda(library.version) if not status else None
    yield Finding("driver", "ok", f"{library.path}: {found}, PTX up to {found.ptx_isa}" if found else library.path)
    with suppress(OSError), open("/proc/driver/nvidia/version") as file:
        if module := re.search(r"\b[0-9]{3}\.[0-9.]+", file.read()):
            yield Finding("driver", "ok", f"kernel module {module[0]}")
    yield Finding("driver", "ok", f"called through {session().binding.name}")
    visible = devices()
    for device in visible:
        yield Finding("device", "ok", f"{device.ordinal}: {device.gpu.name} ({device.gpu.capability})")
    yield from map(_jit, visible[:1])


def _jit(device: Device) -> Finding:
    if is_set("CUDA_DISABLE_PTX_JIT"):
        return Finding("JIT", "warning", f"only cubins will load. {JIT_FIXES[223]}.", 223)
    with context_for(device).entered() as driver:
        start = time.perf_counter()
        status = driver_compiler(driver).run(_PROBE, "").status
    if not status:
        return Finding("JIT", "ok", f"compiled an empty kernel in {time.perf_counter() - start:.2f} s")
    fix = JIT_FIXES.get(status, "Reinstall the driver")
    spare = local_compiler(Image.from_bytes(_PROBE), device.gpu) if status == 221 else None
    meanwhile = f" Meanwhile dispatch uses {spare.name}." if spare else ""
    text = f"the driver cannot compile PTX ({driver.error_name(status)}). {fix}.{meanwhile}"
    return Finding("JIT", "warning" if spare else "fault", text, status)


def _environment() -> Iterator[Finding]:
    for name in _VARIABLES:
        if name in os.environ:
            slow = name == "CUDA_FORCE_PTX_JIT" and is_set(name)
            text = f"{name}={os.environ[name]}" + ": cubins are ignored until it is unset" * slow
            yield Finding("environment", "warning" if slow else "ok", text)


def _tools() -> Iterator[Finding]:
    tools = [tool for tool in list_tools() if tool.path]
    for tool in tools:
        yield Finding("toolchain", "ok", f"{tool.name.partition('-')[0]} {tool.version}, {tool.state}: {tool.path}")
    if not tools:
        yield Finding("toolchain", "ok", "none yet; `fatbin build` fetches what it needs")


def _caches() -> Iterator[Finding]:
    for area in AREAS:
        cache = Cache(area)
        text = f"{cache.folder}: {cache.size() / 2**20:,.1f} of {cache.limit / 2**20:,.0f} MiB"
        nearest = cache.folder
        while not os.path.lexists(nearest):
            nearest = os.path.dirname(nearest)
        if os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK):
            yield Finding("cache", "ok", text)
        else:
            yield Finding("cache", "warning", f"{text}. It cannot be written to; point FATBIN_CACHE_DIR elsewhere.")
