"""A build from end to end."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fatbin.builder.assembler import assemble_oldest
from fatbin.builder.diagnostics import Diagnostic, advise, merge
from fatbin.builder.frontend import Frontend
from fatbin.builder.jobs import Job, plan_jobs
from fatbin.builder.options import Options
from fatbin.builder.sources import Source, read_sources
from fatbin.errors import CompileError, InputError, ToolchainError
from fatbin.formats.bundle import Bundle
from fatbin.formats.device import ptx
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import describe, write_container
from fatbin.support.cache import Cache, make_key
from fatbin.support.files import StrPath
from fatbin.support.progress import Progress
from fatbin.targets.arch_list import buildable
from fatbin.targets.gpu import representatives
from fatbin.targets.ranking import Standing, fit, reach
from fatbin.targets.target import Target
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain

#: Raise this when the same images come to be packed into other bytes.
_PACKING_REVISION = 1


class Result(NamedTuple):
    bundle: Bundle
    diagnostics: list[Diagnostic]
    #: What the user should know of the bundle, a sentence each.
    notes: list[str]
    #: The sources and every header that they read, outside the fetched toolchain.
    inputs: list[str]


class _Made(NamedTuple):
    """What one job gave. `cubin` is empty if it failed."""

    log: str
    cubin: bytes = b""
    ptx: bytes = b""
    tools: tuple[tuple[str, str], ...] = ()
    types: tuple[tuple[str, str], ...] = ()
    inputs: tuple[str, ...] = ()


def build(
    paths: Sequence[StrPath], targets: Sequence[Target], options: Options, progress: Progress | None = None
) -> Result:
    sources = read_sources(paths)
    cache = Cache("build")
    runner = Runner(progress, options.jobs)
    try:
        with runner.scratch() as scratch:
            return _Build(sources, options, runner, cache, scratch).run(targets)
    finally:
        cache.trim()


class _Build:
    def __init__(self, sources: list[Source], options: Options, runner: Runner, cache: Cache, scratch: str) -> None:
        self.sources, self.options, self.runner, self.cache, self.scratch = sources, options, runner, cache, scratch
        self.toolchain = Toolchain(
            runner, clang=options.clang, cuda_paths=options.cuda_paths, cuda=options.cuda, offline=options.offline
        )
        self.frontend: Frontend | None = None
        self.name = sources[0].name if len(sources) == 1 else f"{sources[0].name} and {len(sources) - 1} more"
        self.made: dict[Target, _Made] = {}

    def run(self, targets: Sequence[Target]) -> Result:
        jobs = plan_jobs(targets, self.options.ptx)
        self._find_tools([job.target for job in jobs])
        left_out: frozenset[Target] = frozenset()
        while waiting := [job.target for job in jobs if job.target not in self.made]:
            self.made.update(zip(waiting, self.runner.map("Building", self._make, waiting), strict=True))
            failed = [job for job in jobs if not self.made[job.target].cubin]
            if required := [job.target for job in failed if not job.optional]:
                raise CompileError(self._explain(required, [job.target for job in jobs]))
            left_out |= {job.target for job in failed}
            jobs = plan_jobs(targets, self.options.ptx, left_out)
        bundle = Bundle(self._pack(jobs), os.path.splitext(os.path.basename(self.sources[0].name))[0] + ".fatbin")
        headers = {os.path.normpath(path) for job in jobs for path in self.made[job.target].inputs}
        return Result(
            bundle,
            merge((job.target, self.made[job.target].log) for job in jobs),
            self._notes(bundle, left_out),
            sorted(headers | {source.path for source in self.sources}),
        )

    def _find_tools(self, targets: list[Target]) -> None:
        compiled = self.sources[0].language != "ptx"
        self.toolchain.prepare(targets, compile=compiled)
        if compiled:
            self.frontend = Frontend(
                self.toolchain.clang(targets), self.toolchain, self.options, self.cache, self.scratch
            )

    def _make(self, target: Target) -> _Made:
        made, code_target = _Made(""), target
        if self.frontend:
            output, command = self.frontend.compile(self.sources, target), self.frontend.command(target)
            tools = ("clang", command.clang.version), ("headers", command.toolkit.release)
            inputs = tuple(path for path, _, _ in output.inputs.files)
            made = _Made(output.log, b"", output.code, tools, tuple(output.types.items()), inputs)
            if not output.code:
                return made
        else:
            made = made._replace(ptx=self.sources[0].content)
            code_target = ptx.read_header(made.ptx).target
            if fit(code_target, target.capability) is not Standing.LOADS or (code_target.suffix == "a") > (
                target.suffix == "a"
            ):
                return _Made(f"{self.name}: error: this PTX is {code_target}, which is for {reach(code_target)}\n")
        result = assemble_oldest(
            made.ptx, code_target, target, self.options.assembler_flags, self.toolchain, self.cache
        )
        assembler = (("ptxas", result.toolkit.release),) if result.toolkit else ()
        return made._replace(
            log=made.log + result.log, cubin=result.cubin, ptx=result.ptx, tools=made.tools + assembler
        )

    def _pack(self, jobs: list[Job]) -> bytes:
        made = [self.made[job.target] for job in jobs]
        key = make_key(
            "pack",
            _PACKING_REVISION,
            (self.options.compress, self.options.manifest, self.options.assembler_flags, jobs),
            *(part for item in made for part in (item.cubin, item.ptx, item.tools, item.types)),
        )
        if (stored := self.cache.get(key)) is None:
            stored = write_container(self._images(jobs), self.options.compress, self.options.manifest)
            self.cache.put(key, stored)
        return stored

    def _images(self, jobs: list[Job]) -> list[StoredImage]:
        from fatbin.formats.device.demangle import declare, demangle, split_signature

        for_the_jit = " ".join(flag for flag in self.options.assembler_flags if flag not in ("-v", "--verbose"))
        images: dict[Target | None, StoredImage] = {}
        for job in jobs:
            made = self.made[job.target]
            text = StoredImage.from_bytes(made.ptx, for_the_jit)
            types = {name: split_signature(demangle(f"_Z1f{code[2:-1]}"))[1] for name, code in made.types}
            signatures = {kernel.name: declare(kernel.params, types.get(kernel.name)) for kernel in text.kernels}
            for image in [StoredImage.from_bytes(made.cubin)] * job.cubin + [text] * job.ptx:
                labelled = replace(image, debug=self.options.full_debug)
                images.setdefault(image.target, describe(labelled, dict(made.tools), signatures))
        return sorted(images.values(), key=lambda image: image.target or ())

    def _notes(self, bundle: Bundle, left_out: frozenset[Target]) -> list[str]:
        notes = []
        held = [image.target for image in bundle.images if image.target]
        if left_out:
            unserved = [
                str(gpu.capability)
                for gpu in representatives()
                if gpu.capability >= min(target.capability for target in held)
                and all(fit(target, gpu.capability) is not Standing.LOADS for target in held)
            ]
            listed = ", ".join(str(target.as_ptx) for target in sorted(left_out))
            notes.append(
                f"{self.name} builds only with the a or f suffix, so the bundle has no {listed}."
                + (f" GPUs left out: {', '.join(unserved)} and any newer." if unserved else "")
            )
        if any(image.grouped for image in bundle.images):
            notes.append(
                "A solid bundle needs our loader, dispatch or fatbin_loader.h: the driver's own ignores groups."
            )
        if self.options.compress == "zstd" and any(target.number < 50 for target in held):
            notes.append("No driver for Kepler reads zstd, so there this bundle needs dispatch or fatbin_loader.h.")
        if bundle.images[0].record and not any(image.record and image.record.signatures for image in bundle.images):
            notes.append(f"{self.name} has no kernel. A template is compiled only if it is instantiated or launched.")
        return notes

    def _explain(self, failed: list[Target], tried: list[Target]) -> str:
        diagnostics = merge((target, self.made[target].log) for target in failed)
        lines = [f"{self.name} does not build for {', '.join(map(str, failed))}", *map(str, diagnostics)]
        if oldest := self._oldest_working(failed, tried):
            return "\n".join([*lines, f"The oldest target that it builds for is {oldest}."])
        return "\n".join([*lines, *advise(diagnostics)])

    def _oldest_working(self, failed: list[Target], tried: list[Target]) -> Target | None:
        """If the source fails for want of a newer GPU, the first target that takes it. This downloads nothing."""
        if not self.frontend:
            own = ptx.read_header(self.sources[0].content).target.as_cubin
            return own if own > failed[0] else None
        self.toolchain.offline = True
        works = [target for target in tried if self.made[target].cubin]
        if works and works[0] < failed[-1]:
            return None
        # With no success to go by, see whether a recent GPU helps at all: most errors have nothing to do with
        # the target.
        recent = (Target(False, 90, "a"), Target(False, 100, "a"))
        ceiling = works[0] if works else next((t for t in recent if t > failed[-1] and self._may_help(t, failed)), None)
        if ceiling is None:
            return None
        between = [target for target in buildable() if failed[-1] < target < ceiling and not target.suffix]
        while between:
            middle = len(between) // 2
            if self._works(between[middle]):
                ceiling, between = between[middle], between[:middle]
            else:
                between = between[middle + 1 :]
        return ceiling

    def _may_help(self, target: Target, failed: list[Target]) -> bool:
        log = self.made[failed[-1]].log
        beyond_hopper = "ptxas error" in log or "target feature" in log
        about_the_code = beyond_hopper or re.search(r":\d+:\d+: |backend", log)
        return bool(about_the_code) and (target.number == 90 or beyond_hopper) and self._works(target)

    def _works(self, target: Target) -> bool:
        try:
            return bool(self._make(target).cubin)
        except (InputError, ToolchainError):
            return False
