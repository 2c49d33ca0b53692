"""The environment in which a program finds the virtual driver instead of a real one."""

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
from fatbin.support.files import StrPath
from fatbin.support.progress import Progress
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu, parse_gpus
from fatbin.targets.tables import architectures, read_table
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain
from fatbin.vgpu.driver.libcuda import exports, library_folder


def environment(
    gpus: str | Iterable[str],
    *,
    bundles: Sequence[StrPath] = (),
    threads: int | None = None,
    faults: Sequence[str] = (),
    trace: StrPath | None = None,
    progress: Progress | None = None,
) -> dict[str, str]:
    """The variables to add to a process's environment. Builds the library if this is its first use."""
    found = _on_one_driver(gpus if isinstance(gpus, str) else ",".join(gpus))
    for fault in faults:
        _check_fault(fault)
    if trace:
        try:
            open(trace, "a").close()
        except OSError as error:
            raise InputError(f"cannot write {os.fspath(trace)}: {error.strerror}") from None
    for path in bundles:
        _check_bundle(path)
    toolchain = Toolchain(Runner(progress))
    at_hand = toolchain.at_hand()
    lacking = [gpu.target for gpu in found if not any(toolkit.builds(gpu.target) for toolkit in at_hand)]
    toolchain.prepare(
        [target for target in lacking if target in architectures() and target.number >= 35], compile=False
    )
    cuda = found[0].driver.cuda.major * 1000 + found[0].driver.cuda.minor * 10
    clang = toolchain.clang()
    folder = library_folder(cuda, clang, toolchain.runner)
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("LD_LIBRARY_PATH")))),
        "FATBIN_VGPU_CUDA": str(cuda),
        "FATBIN_VGPU_DEVICES": ";".join(map(_describe, found)),
        "FATBIN_VGPU_BUNDLES": json.dumps([os.path.abspath(path) for path in bundles]),
        "FATBIN_VGPU_THREADS": str(threads or os.environ.get("FATBIN_VGPU_THREADS", "")),
        "FATBIN_VGPU_CLANG": json.dumps(clang),
        "FATBIN_VGPU_FAULTS": ",".join(faults),
        "FATBIN_VGPU_TRACE": os.path.abspath(trace) if trace else "",
        "FATBIN_VGPU_PYTHON": sys.executable,
        "FATBIN_VGPU_PACKAGES": str(Path(__file__).parents[2]),
    }


def _check_fault(fault: str) -> None:
    if not (match := re.fullmatch(r"(cu\w+)=[0-9]{1,3}(x[0-9]{1,6})?", fault)):
        raise InputError(f"cannot read --fail {fault}; write it like cuInit=803, or cuModuleLoadData=200x1 for once")
    calls = {form for _, name in exports() for form in (name, re.sub(r"_v\d$", "", name))}
    if match[1] not in calls:
        close = get_close_matches(match[1], calls, n=1, cutoff=0)[0]
        raise InputError(f"--fail {fault}: the virtual driver has no such call; did you mean {close}?")


def _check_bundle(path: StrPath) -> None:
    binaries = list(scan(path))
    if errors := [error for binary in binaries for error in binary.errors]:
        raise InputError(errors[0])
    if not any(image.kind == "ptx" for binary in binaries for found in binary.containers for image in found.images):
        raise InputError(
            f"--bundle {os.fspath(path)} has no PTX, which is what the virtual GPU runs; build it with PTX"
        )


def _on_one_driver(text: str) -> list[Gpu]:
    """A machine has one driver: the one that is named, or else the newest that supports all of its GPUs."""
    named = {Driver.parse(part.partition("@")[2]) for part in re.split("[,;]", text) if "@" in part}
    if len({driver.cuda for driver in named}) > 1:
        raise InputError(f"--gpu {text} names several drivers, and a machine has one")
    driver = min(named or {gpu.driver for gpu in parse_gpus(text)})
    gpus = parse_gpus(text, str(driver.cuda))
    if len(gpus) > 64:
        raise InputError(f"--gpu names {len(gpus)} GPUs; the limit is 64")
    for gpu in gpus:
        if mismatch := gpu.driver_mismatch():
            advice = (
                "Name a driver that supports it" if named else "No driver supports all of these GPUs: run them apart"
            )
            raise InputError(f"--gpu {text}: {mismatch[0]}. {advice}")
    return gpus


def _describe(gpu: Gpu) -> str:
    """As library/device.c reads it."""
    rows = read_table(__file__, "machines.csv")
    row = next((row for row in reversed(rows) if int(row["sm"]) <= gpu.capability.number), rows[0])
    name = f"Virtual GPU {gpu.name}" if gpu.name == str(gpu.capability) else gpu.name
    return f"{gpu.capability.number} {row['shared_opt_in']} {row['shared_per_sm']} {row['threads_per_sm']} {name}"
