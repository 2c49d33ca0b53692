"""The public functions that take a user's spellings of targets and GPUs, which may mean this machine's.

Each command calls the function of its name, and only prints what that returns. Each function imports what it needs
when it is called, so that no command pays for another's imports.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from fatbin.errors import InputError, NoGpuError
from fatbin.support.files import StrPath, refuse_overwriting
from fatbin.support.progress import Progress

if TYPE_CHECKING:
    from dispatch.gpus import Device
    from fatbin.audit.difference import Diff
    from fatbin.audit.plan import Plan
    from fatbin.audit.policy import Policy
    from fatbin.audit.releases import Compared
    from fatbin.audit.report import Report
    from fatbin.audit.result import Result
    from fatbin.formats.binary import Binary
    from fatbin.formats.bundle import Bundle
    from fatbin.formats.exclusions import Exclusions
    from fatbin.rewrite.job import RewriteJob
    from fatbin.rewrite.outcome import Rewritten
    from fatbin.targets.gpu import Gpu
    from fatbin.targets.ranking import Loader
    from fatbin.toolchain.resolver import ToolChoices

    Gpus = str | Iterable[str | Gpu | Device | tuple[int, int]]

Paths = StrPath | Iterable[StrPath]

_NO_GPU_NAMED = "no GPU is named; give --gpu v100,a100 or --fleet nodes.csv"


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
    system_include_dirs: Paths = (),
    pre_includes: Paths = (),
    defines: Mapping[str, object] | Sequence[str] = (),
    undefines: Sequence[str] = (),
    optimize: int | None = None,
    debug: bool = False,
    device_debug: bool = False,
    lineinfo: bool = False,
    fast_math: bool = False,
    fmad: bool = True,
    ftz: bool | None = None,
    prec_div: bool | None = None,
    prec_sqrt: bool | None = None,
    warnings: bool = True,
    max_registers: int | None = None,
    std: str | None = None,
    clang_flags: Sequence[str] = (),
    ptxas_flags: Sequence[str] = (),
    jobs: int | None = None,
    clang: StrPath | None = None,
    cuda_paths: Paths = (),
    output: StrPath | None = None,
    depfile: StrPath | None = None,
    progress: Progress | None = None,
) -> Bundle:
    """Compile `sources` into one module for every target in `arch`, as `fatbin build` does.

    Arguments mean what the command's flags do. An item of `arch` may be a value of -gencode. `include_dirs` is -I,
    `system_include_dirs` is -isystem, `pre_includes` is -include, `defines` is -D, `undefines` is -U and wins over it,
    `optimize` is -O, `debug` is -g, `device_debug` is -G, `fast_math` is --use-fast-math, `max_registers` is
    --maxrregcount, `ptxas_flags` is -Xptxas, and `warnings=False` is -w.

    With no `output`, nothing is written. Warnings go to `progress`, and by default to the "fatbin" logger. Raises
    `CompileError` with the compiler's messages, or `ToolchainError` if a tool cannot be had.
    """
    from fatbin.builder import pipeline
    from fatbin.builder.options import BuildOptions
    from fatbin.builder.outputs import OutputFiles
    from fatbin.builder.sources import read_sources
    from fatbin.formats.bundle import Bundle
    from fatbin.targets.gencode import parse_gencodes

    if isinstance(defines, Mapping):
        defines = [name if value is None else f"{name}={value}" for name, value in defines.items()]
    if not isinstance(ptx, str):
        ptx = ",".join(map(str, ptx)) or "none"
    options = BuildOptions(
        ptx=ptx,
        compress=compress,
        manifest=manifest,
        tools=_tool_choices(clang, cuda_paths, cuda, offline),
        include_dirs=_strings(include_dirs),
        system_include_dirs=_strings(system_include_dirs),
        pre_includes=_strings(pre_includes),
        defines=_strings(defines),
        undefines=_strings(undefines),
        optimize=optimize,
        debug=debug,
        device_debug=device_debug,
        lineinfo=lineinfo,
        fast_math=fast_math,
        fmad=fmad,
        ftz=ftz,
        prec_div=prec_div,
        prec_sqrt=prec_sqrt,
        warnings=warnings,
        max_registers=max_registers,
        std=std,
        clang_flags=_strings(clang_flags),
        ptxas_flags=_strings(ptxas_flags),
        jobs=jobs,
    )
    gencodes = parse_gencodes(arch, local_gpus)
    files = OutputFiles(_string(output), _string(depfile))
    paths = _strings(sources)
    files.check(paths)
    progress = progress or Progress()
    built = pipeline.build(read_sources(paths), gencodes, options, progress)
    for diagnostic in built.diagnostics:
        progress.diagnostic(str(diagnostic))
    files.write(built.bundle.data, built.inputs)
    for note in built.notes:
        progress.note(note)
    return Bundle(built.bundle.data, built.bundle.name)


def inspect(paths: Paths | Bundle) -> list[Binary]:
    """The binaries in these files, archives and folders, each with its containers and what could not be read."""
    return list(inspect_each(paths))


def inspect_each(paths: Paths | Bundle) -> Iterator[Binary]:
    """As `inspect`, one at a time. The command uses this form, so that a large folder is never in memory whole."""
    from fatbin.formats.binary import public_binary
    from fatbin.formats.scan import scan

    for path in _inputs(paths):
        yield from map(public_binary, scan(path))


def check(
    paths: Paths | Bundle,
    gpus: Gpus = (),
    *,
    fleet: Paths | None = None,
    driver: str | int | None = None,
    loader: Loader = "driver",
    packages: str | Iterable[str] = (),
    exclude: str | Iterable[str] = (),
    strict: bool = False,
    progress: Progress | None = None,
) -> list[Result]:
    """A verdict for each binary and GPU, as `fatbin check` gives. `packages` is --package, and `paths` may then be [].

    With no GPU named, this machine's are checked: on `driver` if that is given, and else on their own.
    What cannot be read has a result that fails, and so has a check that finds nothing to judge.
    """
    from fatbin.audit.explanation import not_judged
    from fatbin.audit.policy import Policy

    progress = progress or Progress()
    policy = Policy().with_flags(loader=loader, strict=strict, exclude=_strings(exclude))
    chosen = gpus_to_check(gpus, fleet, driver, policy, progress)
    report = check_report(paths, _strings(packages), chosen, policy, progress)
    for note in report.unused_exclusions:
        progress.note(note)
    return report.results or [not_judged(path, why, gpu) for path, why in report.not_judged for gpu in chosen]


def gpus_to_check(
    gpus: Gpus, fleet: Paths | None, driver: str | int | None, policy: Policy, progress: Progress
) -> list[Gpu]:
    """The GPUs that are named, or else the policy's, or else this machine's. Raises `NoGpuError` if it has none."""
    from fatbin.targets.gpu import on_driver

    named = _named_or_of_policy(gpus, fleet, driver, policy, progress)
    chosen = named or on_driver(local_gpus(), _string(driver) or policy.driver)
    if not chosen:
        raise NoGpuError(_NO_GPU_NAMED)
    return chosen


def check_report(
    paths: Paths | Bundle,
    packages: Sequence[str],
    gpus: Sequence[Gpu],
    policy: Policy,
    progress: Progress,
    *,
    detailed: bool = False,
    with_breakdown: bool = False,
    exclusions: Exclusions | None = None,
) -> Report:
    """As `check`, with the verdicts by package and all else that the command prints.

    `detailed` adds what `diff` compares, and `with_breakdown` where each binary's bytes go. Checks that share
    their `exclusions` know together which of the policy's have matched.
    """
    from fatbin.audit.gathering import read_inputs
    from fatbin.audit.report import make_report
    from fatbin.formats.exclusions import Exclusions

    exclusions = exclusions or Exclusions(policy.exclude)
    named = _inputs(paths) if paths or not packages else []
    loader = policy.rules.loader
    inputs = read_inputs(named, packages, exclusions, gpus, loader, progress, with_breakdown=with_breakdown)
    if not inputs:
        raise InputError("every file is excluded, so there is nothing to check")
    return make_report(inputs, gpus, policy, exclusions, detailed=detailed)


def diff(
    old: StrPath | Bundle,
    new: StrPath | Bundle,
    gpus: Gpus = (),
    *,
    fleet: Paths | None = None,
    driver: str | int | None = None,
    config: StrPath | None = None,
    loader: Loader | None = None,
    exclude: str | Iterable[str] = (),
    strict: bool | None = None,
    max_size: str | int | None = None,
    progress: Progress | None = None,
) -> Diff:
    """How `new` differs from `old`, as `fatbin diff` gives. `old` may be the saved output of `fatbin check --json`.

    With no GPU named, every generation is compared, or all that a saved check has. A policy is read only from
    `config`, and the other arguments win over it. Raises `InputError` if a part of either side cannot be read.
    """
    from fatbin.audit.policy import Policy, read_policy

    progress = progress or Progress()
    policy = Policy() if config is None else read_policy(os.fspath(config))
    policy = policy.with_flags(loader=loader, strict=strict, exclude=_strings(exclude), max_size=max_size)
    compared = compare(old, new, gpus, fleet, driver, policy, progress)
    for warning in (*compared.report.unused_exclusions, *compared.warnings):
        progress.note(warning)
    return compared.diff


def compare(
    old: StrPath | Bundle,
    new: StrPath | Bundle,
    gpus: Gpus,
    fleet: Paths | None,
    driver: str | int | None,
    policy: Policy,
    progress: Progress,
    *,
    with_breakdown: bool = False,
) -> Compared:
    """As `diff`, with the check of the new release and all else that the command prints."""
    from fatbin.audit.releases import compare_releases, fit_saved, snapshot_of
    from fatbin.audit.snapshot import is_saved_check, load_snapshot
    from fatbin.formats.bundle import Bundle
    from fatbin.formats.exclusions import Exclusions
    from fatbin.targets.gpu import on_driver, representatives

    if not isinstance(new, Bundle) and os.path.isfile(new) and is_saved_check(os.fspath(new)):
        raise InputError(f"{os.fspath(new)} is JSON, and only the old release may be a saved check; it comes first")
    chosen = _named_or_of_policy(gpus, fleet, driver, policy, progress)
    any_driver = _string(driver) or policy.driver
    exclusions = Exclusions(policy.exclude)
    check_release = partial(check_report, policy=policy, progress=progress, detailed=True, exclusions=exclusions)
    old_name = old.name if isinstance(old, Bundle) else os.fspath(old)
    if not isinstance(old, Bundle) and is_saved_check(old_name):
        saved = load_snapshot(old_name)
        before = fit_saved(saved, old_name, chosen or on_driver(saved.gpus, any_driver), policy.rules, exclusions)
    else:
        chosen = chosen or on_driver(representatives(), any_driver)
        before = snapshot_of(check_release(old, (), chosen))
    report = check_release(new, (), before.gpus, with_breakdown=with_breakdown)
    return compare_releases(old_name, before, report)


def plan(gpus: Gpus = (), *, fleet: Paths | None = None, driver: str | int | None = None) -> Plan:
    """The smallest list of targets that serves these GPUs natively, as `fatbin plan` gives."""
    from fatbin.audit.plan import plan_for

    return plan_for(_required_gpus(gpus, fleet, driver))


def prune(
    path: StrPath,
    output: StrPath | None,
    gpus: Gpus = (),
    *,
    fleet: Paths | None = None,
    driver: str | int | None = None,
    keep_ptx: bool = False,
    compress: str = "keep",
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Rewritten:
    """Copy a file or folder with only the images that these GPUs would use, as `fatbin prune` does.

    No `output` is a dry run. `compress` is "keep", "lz4" or "zstd".
    """
    from fatbin.rewrite.job import RewriteJob
    from fatbin.rewrite.prune import PrunePass
    from fatbin.rewrite.repack import ZSTD_DRIVER, check_codec
    from fatbin.toolchain.process import Runner

    chosen = _gpus_for_rewriting(path, output, gpus, fleet, driver)
    check_codec(compress, chosen)
    runner = Runner(progress, jobs)
    make_pass = partial(PrunePass, chosen, keep_ptx, compress, runner)
    options = {"keep_ptx": keep_ptx, "compress": compress}
    result = _rewrite(path, output, RewriteJob("prune", options, chosen, make_pass, runner))
    if compress == "zstd" and any(gpu.driver_assumed for gpu in chosen):
        runner.progress.note(f"What is packed with zstd needs driver {ZSTD_DRIVER.version} or later")
    return result


def retarget(
    path: StrPath,
    output: StrPath | None,
    gpus: Gpus = (),
    *,
    fleet: Paths | None = None,
    driver: str | int | None = None,
    lower_target: bool = False,
    cuda: str | None = None,
    cuda_paths: Paths = (),
    offline: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Rewritten:
    """Copy a file or folder with its PTX assembled for these GPUs, as `fatbin retarget` does.

    No `output` is a dry run. `lower_target` lets PTX for a newer GPU serve; the result's `warnings` say where.
    """
    from fatbin.rewrite.job import RewriteJob
    from fatbin.rewrite.retarget import RetargetPass
    from fatbin.support.cache import Cache
    from fatbin.toolchain.process import Runner
    from fatbin.toolchain.resolver import Toolchain

    chosen = _gpus_for_rewriting(path, output, gpus, fleet, driver)
    toolchain = Toolchain(Runner(progress, jobs), _tool_choices(None, cuda_paths, cuda, offline))
    cache = Cache("build")
    make_pass = partial(RetargetPass, chosen, lower_target, toolchain, cache)
    options = {"lower_target": True} if lower_target else {}
    try:
        return _rewrite(path, output, RewriteJob("retarget", options, chosen, make_pass, toolchain.runner))
    finally:
        cache.trim()


def _rewrite(path: StrPath, output: StrPath | None, job: RewriteJob) -> Rewritten:
    from fatbin.rewrite.folder_copy import rewrite_folder
    from fatbin.rewrite.rewriter import rewrite_file

    if os.path.isdir(path):
        return rewrite_folder(os.fspath(path), _string(output), job)
    return rewrite_file(path, output, job)


def local_gpus() -> list[Gpu]:
    """This machine's GPUs; none if it has no driver, or that sees none. A driver that is broken is an error."""
    from dispatch.errors import NoDeviceError
    from dispatch.gpus import devices
    from fatbin.targets.status import Status

    try:
        return [device.gpu for device in devices()]
    except NoDeviceError as error:
        if error.code in (None, Status.NO_DEVICE):
            return []
        raise NoDeviceError(f"{error}. Or name the GPUs, so that the driver is not asked", error.code) from None


def _named_gpus(
    gpus: Gpus, fleet: Paths | None, driver: str | int | None, progress: Progress | None = None
) -> list[Gpu]:
    """The distinct GPUs of a list and of fleet files."""
    from fatbin.targets.gpu import distinct, parse_gpus

    listed = [_as_gpu(item) for item in ([gpus] if isinstance(gpus, str | float) else gpus)]
    fleet_files = () if fleet is None else _strings(fleet)
    # An empty value comes from a variable that is not set, and must not stand for this machine or the newest driver.
    for flag, values in (("--gpu", listed), ("--fleet", fleet_files), ("--driver", [driver])):
        if any(isinstance(value, str) and not value.strip(" ,;") for value in values):
            raise InputError(f"{flag} is empty; give it a value, or leave it out")
    found = parse_gpus(listed, _string(driver)) if listed else []
    for path in fleet_files:
        from fatbin.audit.fleet import read_fleet

        found += read_fleet(path, _string(driver), progress)
    return distinct(found)


def _named_or_of_policy(
    gpus: Gpus, fleet: Paths | None, driver: str | int | None, policy: Policy, progress: Progress
) -> list[Gpu]:
    """A `driver` wins over the policy, even where that names one for a GPU."""
    from fatbin.targets.gpu import on_driver

    if named := _named_gpus(gpus, fleet, policy.driver if driver is None else driver, progress):
        return named
    return on_driver(_named_gpus(policy.gpus, policy.fleet, policy.driver, progress), _string(driver))


def _required_gpus(gpus: Gpus, fleet: Paths | None, driver: str | int | None) -> list[Gpu]:
    if found := _named_gpus(gpus, fleet, driver):
        return found
    raise InputError(_NO_GPU_NAMED)


def _gpus_for_rewriting(
    path: StrPath, output: StrPath | None, gpus: Gpus, fleet: Paths | None, driver: str | int | None
) -> list[Gpu]:
    """A fleet file is an input too, which the output must not replace."""
    from fatbin.rewrite.rewriter import output_path

    fleet_files = _strings(fleet or ())
    if output is not None:
        refuse_overwriting(output_path(path, output), fleet_files)
    return _required_gpus(gpus, fleet_files, driver)


def _as_gpu(item: object) -> str | Gpu:
    """Besides a name, it may be one of `dispatch.devices()`, or a capability as PyTorch gives it: (8, 6)."""
    from fatbin.targets.gpu import Gpu

    item = getattr(item, "gpu", item)
    if isinstance(item, Gpu):
        return item
    if isinstance(item, tuple):
        return ".".join(map(str, item))
    return str(item)


def _tool_choices(clang: StrPath | None, cuda_paths: Paths, cuda: str | None, offline: bool) -> ToolChoices:
    from fatbin.toolchain.resolver import ToolChoices

    return ToolChoices(_string(clang), _strings(cuda_paths), _string(cuda), offline)


def _inputs(items: Paths | Bundle) -> list[StrPath | Bundle]:
    from fatbin.formats.bundle import Bundle

    listed: list[StrPath | Bundle] = [items] if isinstance(items, str | os.PathLike | Bundle) else list(items)
    if not listed:  # As from a glob that matched nothing, which must not count as a pass.
        raise InputError("no file is named")
    return listed


def _string(value: StrPath | int | None) -> str | None:
    """A path, or a version that may be given as a number."""
    if not value:
        return None
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _strings(items: Paths) -> tuple[str, ...]:
    if isinstance(items, str | os.PathLike):
        return (os.fspath(items),)
    return tuple(os.fspath(item) for item in items)
