"""The public functions that take a user's spellings of targets and GPUs, which may mean this machine's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from fatbin.errors import InputError
from fatbin.support.files import StrPath

if TYPE_CHECKING:
    from dispatch.device import Device
    from fatbin.audit.plan import Plan
    from fatbin.audit.verdict import Result
    from fatbin.formats.bundle import Bundle
    from fatbin.formats.locate import Binary
    from fatbin.rewrite.rewriter import Rewritten
    from fatbin.targets.gpu import Gpu
    from fatbin.targets.ranking import Loader

    Gpus = str | Iterable[str | Gpu | Device | tuple[int, int]]

Paths = StrPath | Iterable[StrPath]


def local_gpus() -> list[Gpu]:
    """This machine's GPUs; none if it has no working driver."""
    from dispatch.device import devices
    from dispatch.errors import NoDeviceError

    try:
        return [device.gpu for device in devices()]
    except NoDeviceError:
        return []


def named_gpus(gpus: Gpus, fleet: Paths | None, driver: str | int | None, *, required: bool = False) -> list[Gpu]:
    """The distinct GPUs of a list and of fleet files."""
    from fatbin.targets.gpu import parse_gpus

    version = str(driver) if driver else None
    listed = [_as_gpu(item) for item in ([gpus] if isinstance(gpus, str | float) else gpus) if item != ""]
    found = parse_gpus(listed, version) if listed else []
    for path in _strings(fleet or ()):
        from fatbin.audit.fleet import read_fleet

        found += read_fleet(path, version)
    if required and not found:
        raise InputError("no GPU is named; give --gpu v100,a100 or --fleet nodes.csv")
    return list(dict.fromkeys(found))


def _as_gpu(item: object) -> str | Gpu:
    """Besides a name, it may be one of `dispatch.devices()`, or a capability as PyTorch gives it: (8, 6)."""
    from fatbin.targets.gpu import Gpu

    item = getattr(item, "gpu", item)
    return item if isinstance(item, Gpu) else ".".join(map(str, item)) if isinstance(item, tuple) else str(item)


def _inputs(items: Paths | Bundle) -> list[StrPath | Bundle]:
    from fatbin.formats.bundle import Bundle

    listed: list[StrPath | Bundle] = [items] if isinstance(items, str | os.PathLike | Bundle) else list(items)
    if not listed:  # As from a glob that matched nothing, which must not count as a pass.
        raise InputError("no file is named")
    return listed


def _strings(items: Paths) -> tuple[str, ...]:
    return (os.fspath(items),) if isinstance(items, str | os.PathLike) else tuple(os.fspath(item) for item in items)


def build(
    sources: Paths = (),
    *,
    arch: str | Iterable[str],
    ptx: str | Iterable[str] = "auto",
    compress: str = "lz4",
    manifest: bool = True,
    cuda: str | None = None,
    offline: bool = False,
    include_dirs: Paths = (),
    defines: Mapping[str, object] | Sequence[str] = (),
    optimize: int | None = None,
    debug: bool = False,
    lineinfo: bool = False,
    fast_math: bool = False,
    max_registers: int | None = None,
    std: str | None = None,
    clang_flags: Sequence[str] = (),
    ptxas_flags: Sequence[str] = (),
    jobs: int | None = None,
    clang: StrPath | None = None,
    cuda_paths: Paths = (),
) -> Bundle:
    """Compile `sources` into one module for every target in `arch`, as `fatbin build` does.

    Each argument means what the flag of that name does: `defines` is -D, `optimize` is -O, `debug` is -g and
    `max_registers` is --maxrregcount. Warnings go to the "fatbin" logger. Raises `CompileError` with the
    compiler's messages, or `ToolchainError` if a tool cannot be had.
    """
    from fatbin.builder import pipeline
    from fatbin.builder.options import Options
    from fatbin.support.log import log
    from fatbin.targets.arch_list import parse_arch

    if isinstance(defines, Mapping):
        defines = [name if value is None else f"{name}={value}" for name, value in defines.items()]
    options = Options(
        ptx=ptx if isinstance(ptx, str) else ",".join(map(str, ptx)) or "none",
        compress=compress,
        manifest=manifest,
        cuda=str(cuda) if cuda else None,
        offline=offline,
        clang=os.fspath(clang) if clang else None,
        cuda_paths=_strings(cuda_paths),
        include_dirs=_strings(include_dirs),
        defines=_strings(defines),
        optimize=optimize,
        debug=debug,
        lineinfo=lineinfo,
        fast_math=fast_math,
        max_registers=max_registers,
        std=std,
        clang_flags=_strings(clang_flags),
        ptxas_flags=_strings(ptxas_flags),
        jobs=jobs,
    )
    result = pipeline.build(_strings(sources), parse_arch(arch, local_gpus), options)
    for message in (*result.diagnostics, *result.notes):
        log.warning("%s", message)
    return result.bundle


def inspect(paths: Paths | Bundle) -> list[Binary]:
    """The binaries in these files, archives and folders, each with its containers and what could not be read."""
    from fatbin.formats.scan import scan

    return [binary for path in _inputs(paths) for binary in scan(path)]


def check(
    paths: Paths | Bundle,
    gpus: Gpus = (),
    *,
    fleet: Paths | None = None,
    driver: str | int | None = None,
    loader: Loader = "driver",
) -> list[Result]:
    """A verdict for each binary and GPU, as `fatbin check` gives. With no GPU named, this machine's are checked."""
    from fatbin.audit.verdict import check_paths

    if loader not in ("driver", "dispatch"):
        raise InputError(f"unknown loader {loader!r}; choose driver or dispatch")
    chosen = named_gpus(gpus, fleet, driver) or named_gpus(local_gpus(), None, None, required=True)
    return check_paths(_inputs(paths), chosen, loader)


def plan(gpus: Gpus = (), *, fleet: Paths | None = None, driver: str | int | None = None) -> Plan:
    """The smallest list of targets that serves these GPUs natively, as `fatbin plan` gives."""
    from fatbin.audit.plan import plan_for

    return plan_for(named_gpus(gpus, fleet, driver, required=True))


def prune(
    path: StrPath,
    output: StrPath | None,
    gpus: Gpus = (),
    *,
    fleet: Paths | None = None,
    driver: str | int | None = None,
    keep_ptx: bool = False,
) -> Rewritten:
    """Copy `path` with only the images that these GPUs would use, as `fatbin prune` does. No `output` is a dry run."""
    from fatbin.rewrite.prune import Pruning
    from fatbin.rewrite.rewriter import mend

    chosen = named_gpus(gpus, fleet, driver, required=True)
    return mend(path, output, chosen, Pruning(chosen, keep_ptx))


def retarget(
    path: StrPath,
    output: StrPath | None,
    gpus: Gpus = (),
    *,
    fleet: Paths | None = None,
    driver: str | int | None = None,
    cuda: str | None = None,
    cuda_paths: Paths = (),
    offline: bool = False,
    jobs: int | None = None,
) -> Rewritten:
    """Copy `path` with its PTX assembled for these GPUs, as `fatbin retarget` does. No `output` is a dry run."""
    from fatbin.rewrite.retarget import retarget_for

    chosen, version = named_gpus(gpus, fleet, driver, required=True), str(cuda) if cuda else None
    return retarget_for(path, output, chosen, jobs=jobs, cuda=version, cuda_paths=_strings(cuda_paths), offline=offline)
