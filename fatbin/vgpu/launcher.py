"""The environment in which a program finds the virtual driver and our runtime instead of NVIDIA's."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from pathlib import Path

from fatbin.errors import InputError
from fatbin.formats.scan import scan
from fatbin.support.cache import Cache
from fatbin.support.csv_data import read_table
from fatbin.support.files import StrPath, absolute_path, refuse_overwriting
from fatbin.support.progress import Progress
from fatbin.targets.arch_list import buildable
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu, parse_gpus
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain
from fatbin.vgpu import interposer
from fatbin.vgpu.c_library import HostCompiler
from fatbin.vgpu.driver.libcuda import exports
from fatbin.vgpu.interposer.notes import move_to_cache
from fatbin.vgpu.libraries import library_folder

_MOST_GPUS = 64
#: Under LD_AUDIT, glibc lays out static thread-local storage before it has seen the program's libraries. One that
#: needs much of it, such as jemalloc, would then fail to load.
_ROOM_FOR_THREAD_LOCALS = "glibc.rtld.optional_static_tls=32768"


def environment(
    gpus: str | Iterable[str],
    *,
    bundles: Sequence[StrPath] = (),
    threads: int | None = None,
    faults: Sequence[str] = (),
    trace: StrPath | None = None,
    progress: Progress | None = None,
) -> dict[str, str]:
    """The variables to add to a process's environment. Builds the libraries if this is their first use."""
    devices = _on_one_driver(gpus if isinstance(gpus, str) else ",".join(gpus))
    for fault in faults:
        _check_fault(fault)
    for path in bundles:
        _check_bundle(path)
    if trace:
        _check_trace(trace, bundles)
    toolchain = Toolchain(Runner(progress))
    _fetch_assemblers(toolchain, devices)
    cuda = devices[0].driver.cuda
    reported_version = cuda.major * 1000 + cuda.minor * 10
    clang = toolchain.clang()
    libraries = library_folder(reported_version, HostCompiler(clang, toolchain.runner))
    notes = libraries / "notes"
    move_to_cache(notes, Cache("vgpu"))
    return {
        "LD_LIBRARY_PATH": _with_first("LD_LIBRARY_PATH", str(libraries)),
        "LD_AUDIT": _with_first("LD_AUDIT", str(libraries / interposer.SONAME)),
        "GLIBC_TUNABLES": _with_first("GLIBC_TUNABLES", _ROOM_FOR_THREAD_LOCALS),
        "FATBIN_VGPU_LIBRARIES": str(libraries),
        "FATBIN_VGPU_NOTES": str(notes),
        "FATBIN_VGPU_CUDA": str(reported_version),
        "FATBIN_VGPU_DEVICES": ";".join(map(_describe, devices)),
        "FATBIN_VGPU_BUNDLES": json.dumps([absolute_path(path) for path in bundles]),
        "FATBIN_VGPU_THREADS": str(threads or os.environ.get("FATBIN_VGPU_THREADS", "")),
        "FATBIN_VGPU_CLANG": json.dumps(clang),
        "FATBIN_VGPU_FAULTS": ",".join(faults),
        "FATBIN_VGPU_TRACE": absolute_path(trace) if trace else "",
        "FATBIN_VGPU_PYTHON": sys.executable,
        "FATBIN_VGPU_PACKAGES": json.dumps(_import_path()),
    }


def _import_path() -> list[str]:
    """Where the service finds what we import. The command may set a PYTHONPATH that is for another Python."""
    inherited = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(":") if folder]
    return [str(Path(__file__).parents[2]), *inherited]


def _with_first(variable: str, item: str) -> str:
    """The variable's list, with `item` at its head. An interposer from an outer `fatbin vgpu` is left out."""
    inherited = [other for other in os.environ.get(variable, "").split(":") if other and other != item]
    return ":".join([item, *(other for other in inherited if not other.endswith(interposer.SONAME))])


def _fetch_assemblers(toolchain: Toolchain, gpus: Sequence[Gpu]) -> None:
    """The JIT needs a ptxas for each GPU. It is fetched now, while progress can be shown."""
    available = toolchain.available()
    targets = [gpu.target for gpu in gpus if gpu.target in buildable()]
    lacking = [target for target in targets if not any(toolkit.builds(target) for toolkit in available)]
    toolchain.prepare(lacking, compile=False)


def _check_fault(fault: str) -> None:
    match = re.fullmatch(r"(cu\w+)=[0-9]{1,3}(x[0-9]{1,6})?", fault)
    if not match:
        raise InputError(f"cannot read --fail {fault}; write it like cuInit=803, or cuModuleLoadData=200x1 for once")
    symbols = {export.symbol for export in exports()}
    calls = symbols | {re.sub(r"_v\d$", "", symbol) for symbol in symbols}
    if match[1] not in calls:
        close = get_close_matches(match[1], calls, n=1, cutoff=0)[0]
        raise InputError(f"--fail {fault}: the virtual driver has no such call; did you mean {close}?")


def _check_bundle(path: StrPath) -> None:
    files = list(scan(path))
    for file in files:
        if file.failures:
            raise InputError(file.failures[0].message)
    if not any(image.kind == "ptx" for file in files for image in file.images):
        raise InputError(
            f"--bundle {os.fspath(path)} has no PTX, which is what the virtual GPU runs; build it with PTX"
        )


def _check_trace(path: StrPath, bundles: Sequence[StrPath]) -> None:
    refuse_overwriting(path, bundles)
    try:
        open(path, "a").close()
    except OSError as error:
        raise InputError(f"cannot write {os.fspath(path)}: {error.strerror}") from None


def _on_one_driver(text: str) -> list[Gpu]:
    """A machine has one driver: the one that is named, or else the newest that supports all of its GPUs."""
    named = {Driver.parse(part.partition("@")[2]) for part in re.split("[,;]", text) if "@" in part}
    if len({driver.cuda for driver in named}) > 1:
        raise InputError(f"--gpu {text} names several drivers, and a machine has one")
    driver = min(named or {gpu.driver for gpu in parse_gpus(text)})
    gpus = parse_gpus(text, str(driver.cuda))
    if len(gpus) > _MOST_GPUS:
        raise InputError(f"--gpu names {len(gpus)} GPUs; the limit is {_MOST_GPUS}")
    advice = "Name a driver that supports it" if named else "No driver supports all of these GPUs: run them apart"
    for gpu in gpus:
        if mismatch := gpu.driver_mismatch():
            raise InputError(f"--gpu {text}: {mismatch}. {advice}")
    return gpus


def _describe(gpu: Gpu) -> str:
    """A device's figures and name, as library/device.c reads them."""
    number = gpu.capability.number
    rows = read_table(__file__, "machines.csv")
    row = next((row for row in reversed(rows) if int(row["sm"]) <= number), rows[0])
    name = f"Virtual GPU {gpu.name}" if gpu.name == str(gpu.capability) else gpu.name
    return f"{number} {row['shared_opt_in']} {row['shared_per_sm']} {row['threads_per_sm']} {name}"
