"""A build from end to end: choose the jobs, find the tools, build each target, and pack the images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from fatbin.builder.compilation import Compiler, open_compiler
from fatbin.builder.diagnostics import Diagnostic, merge
from fatbin.builder.jobs import Job, plan_jobs
from fatbin.builder.kernel_sets import partial_kernel_warnings
from fatbin.builder.options import BuildOptions
from fatbin.builder.sources import Source, bundle_name, name_of
from fatbin.builder.target_builder import TargetBuilder, TargetOutput
from fatbin.errors import CompileError
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import with_record, write_container
from fatbin.support.cache import files_named_in, make_key, own_code
from fatbin.support.progress import Meter, Progress
from fatbin.targets.driver_version import ZSTD_SINCE, Driver
from fatbin.targets.gencode import Gencodes
from fatbin.targets.gpu import representatives
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target
from fatbin.toolchain.parts import parts
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain

BuilderT = TypeVar("BuilderT", bound=TargetBuilder)


class Built(NamedTuple):
    bundle: BundleFile
    diagnostics: list[Diagnostic]
    #: What the user should know of the bundle, a sentence each.
    notes: list[str]
    #: The sources, the headers that they read outside the fetched toolchain, and the files that flags name.
    inputs: list[str]


class JobResults(NamedTuple):
    outputs: dict[Job, TargetOutput]
    #: The optional targets that had to be left out.
    left_out: frozenset[Target]

    @property
    def logs(self) -> list[tuple[Target, str]]:
        return [(job.target, output.log) for job, output in self.outputs.items()]

    @property
    def inputs(self) -> set[str]:
        return {path for output in self.outputs.values() for path in output.inputs}


def build(sources: Sequence[Source], gencodes: Gencodes, options: BuildOptions, progress: Progress) -> Built:
    with open_compiler(Runner(progress, options.jobs)) as compiler:
        return build_bundle(make_builder(sources, gencodes, options, compiler, TargetBuilder), gencodes)


def build_bundle(builder: TargetBuilder, gencodes: Gencodes) -> Built:
    name = name_of(builder.sources)
    results = run_jobs(builder, gencodes)
    bundle = pack(builder, results)
    diagnostics = merge(results.logs) + partial_kernel_warnings(name, bundle.images)
    notes = [*left_out_notes(name, bundle, results.left_out), *_bundle_notes(name, bundle, builder.options)]
    diagnostics = without_suppressed_warnings(diagnostics, builder.options)
    return Built(bundle, diagnostics, notes, users_inputs(builder, results.inputs))


def make_builder(
    sources: Sequence[Source],
    gencodes: Gencodes,
    options: BuildOptions,
    compiler: Compiler,
    kind: Callable[..., BuilderT],
) -> BuilderT:
    """Return a builder of class `kind`, with its tools found or fetched."""
    toolchain = Toolchain(compiler.runner, options.tools)
    jobs = plan_jobs(gencodes, options.ptx)
    archs = sorted({job.arch for job in jobs})
    needs_clang = sources[0].language != "ptx"
    toolchain.prepare(archs, compile=needs_clang)
    toolchain.prepare([job.target for job in jobs if job.target not in archs], compile=False)
    builder = kind(sources, archs, options, toolchain, toolchain.clang(archs) if needs_clang else None, compiler)
    builder.prepare()
    return builder


def run_jobs(builder: TargetBuilder, gencodes: Gencodes) -> JobResults:
    """Raise `CompileError` if a job that is not optional fails."""
    done: dict[tuple[Target, Target], TargetOutput] = {}
    left_out: frozenset[Target] = frozenset()
    while True:
        jobs = plan_jobs(gencodes, builder.options.ptx, left_out)
        if waiting := [(job.arch, job.target) for job in jobs if (job.arch, job.target) not in done]:
            done |= _build_each(builder, waiting)
        outputs = {job: done[job.arch, job.target] for job in jobs}
        failed = [job for job in jobs if not outputs[job].is_built]
        if not failed:
            return JobResults(outputs, left_out)
        if required := sorted({job.arch for job in failed if not job.optional}):
            from fatbin.builder.failure import explain_failure

            by_arch = {job.arch: outputs[job] for job in (*jobs, *failed)}  # Where jobs share one, a failure wins.
            raise CompileError(explain_failure(builder, required, by_arch))
        left_out |= {job.target for job in failed}


def users_inputs(builder: TargetBuilder, read: Iterable[str]) -> list[str]:
    """The sources, the headers of `read` that lie outside the fetched toolchain, and the files that flags name."""
    fetched = tuple(f"{part.folder}/" for part in parts().values() if part.fetched)
    inputs = {path for path in read if not path.startswith(fetched)}
    inputs.update(source.path for source in builder.sources)
    inputs.update(files_named_in([*builder.options.clang_flags, *builder.options.ptxas_flags]))
    return sorted(inputs)


def without_suppressed_warnings(diagnostics: Iterable[Diagnostic], options: BuildOptions) -> list[Diagnostic]:
    return [item for item in diagnostics if options.warnings or item.severity != "warning"]


def _build_each(
    builder: TargetBuilder, pairs: Sequence[tuple[Target, Target]]
) -> dict[tuple[Target, Target], TargetOutput]:
    """Each pair is what to compile for, and what to assemble for."""
    runner = builder.compiler.runner
    pairs = sorted(pairs, key=lambda pair: builder.may_reuse_ir(pair[0]))  # Those whose IR others reuse start first.
    meter = Meter(runner.progress, "Building", dict.fromkeys(pairs, 100))

    def build_one(pair: tuple[Target, Target]) -> TargetOutput:
        output = builder.build(*pair, report=partial(meter.reach, pair))
        meter.finish(pair)
        return output

    return dict(zip(pairs, runner.map(build_one, pairs), strict=True))


def pack(builder: TargetBuilder, results: JobResults) -> BundleFile:
    outputs = results.outputs
    options = builder.options
    cache = builder.compiler.cache
    settings = options.compress, options.manifest, options.assembler_flags, list(outputs)
    contents = [part for made in outputs.values() for part in (made.cubin, made.ptx, made.tools, made.types)]
    key = make_key("pack", own_code(), settings, *contents)
    packed = cache.get(key)
    if packed is None:
        by_target: dict[Target | None, StoredImage] = {}
        for job, output in outputs.items():
            for image in _images_of(job, output, options):
                by_target.setdefault(image.target, image)
        images = sorted(by_target.values(), key=lambda image: image.target or ())
        packed = write_container(images, options.compress, options.manifest)
        cache.put(key, packed)
    return BundleFile.read(packed, bundle_name(builder.sources[0].name))


def _images_of(job: Job, output: TargetOutput, options: BuildOptions) -> list[StoredImage]:
    from fatbin.formats.device.demangle import declare, parameter_types

    for_the_jit = " ".join(flag for flag in options.assembler_flags if flag not in ("-v", "--verbose"))
    ptx = StoredImage.from_bytes(output.ptx, for_the_jit)
    declared = {name: parameter_types(mangled) for name, mangled in output.types.items()}
    signatures = {kernel.name: declare(kernel.params, declared.get(kernel.name)) for kernel in ptx.kernels}
    images = []
    if job.cubin:
        images.append(StoredImage.from_bytes(output.cubin))
    if job.ptx:
        images.append(ptx)
    return [with_record(replace(image, debug=options.full_debug), output.tools, signatures) for image in images]


def left_out_notes(name: str, bundle: BundleFile, left_out: frozenset[Target]) -> Iterator[str]:
    targets = [image.target for image in bundle.images if image.target]
    if left_out:
        listed = ", ".join(str(target.as_ptx) for target in sorted(left_out))
        note = f"{name} builds only with the a or f suffix, so the bundle has no {listed}."
        if unserved := _unserved_capabilities(targets):
            note += f" GPUs left out: {', '.join(unserved)} and any newer."
        yield note


def _bundle_notes(name: str, bundle: BundleFile, options: BuildOptions) -> Iterator[str]:
    targets = [image.target for image in bundle.images if image.target]
    if any(image.grouped for image in bundle.images):
        yield "A solid bundle needs our loader, dispatch or fatbin_loader.h: the driver's own ignores groups."
    oldest = min(targets, key=lambda target: target.number)
    if options.compress == "zstd" and Driver.newest_for(oldest.capability).cuda < ZSTD_SINCE:
        generation = architectures()[oldest.as_cubin].generation
        yield f"No driver for {generation} reads zstd, so there this bundle needs dispatch or fatbin_loader.h."
    records = [image.record for image in bundle.images if image.record]
    if records and not any(record.signatures for record in records):
        yield f"{name} has no kernel. A template is compiled only if it is instantiated or launched."


def _unserved_capabilities(targets: Sequence[Target]) -> list[str]:
    """Those, from the oldest target's on, that none of `targets` serves."""
    oldest = min(target.capability for target in targets)
    return [
        str(gpu.capability)
        for gpu in representatives()
        if gpu.capability >= oldest and all(fit(target, gpu.capability) is not Standing.LOADS for target in targets)
    ]
