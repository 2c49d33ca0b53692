"""A build from end to end: choose the jobs, find the tools, build each target, and pack the images."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fatbin.builder.compilation import Compiler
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
from fatbin.support.cache import Cache, files_named_in, make_key, own_code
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


class Built(NamedTuple):
    bundle: BundleFile
    diagnostics: list[Diagnostic]
    #: What the user should know of the bundle, a sentence each.
    notes: list[str]
    #: The sources, the headers that they read outside the fetched toolchain, and the files that flags name.
    inputs: list[str]


def build(sources: Sequence[Source], gencodes: Gencodes, options: BuildOptions, progress: Progress) -> Built:
    cache = Cache("build")
    runner = Runner(progress, options.jobs)
    try:
        with runner.scratch() as scratch:
            builder = _make_builder(sources, gencodes, options, Compiler(runner, cache, scratch))
            builder.prepare()
            outputs, left_out = _run_jobs(builder, runner, gencodes, options.ptx)
        bundle = BundleFile.read(_pack(outputs, options, cache), bundle_name(sources[0].name))
    finally:
        cache.trim()
    fetched = tuple(f"{part.folder}/" for part in parts().values() if part.fetched)
    headers = {path for output in outputs.values() for path in output.inputs}
    inputs = {path for path in headers if not path.startswith(fetched)}
    inputs.update(source.path for source in sources)
    inputs.update(files_named_in([*options.clang_flags, *options.ptxas_flags]))
    diagnostics = merge((job.target, output.log) for job, output in outputs.items())
    diagnostics += partial_kernel_warnings(name_of(sources), bundle.images)
    return Built(
        bundle,
        diagnostics=[item for item in diagnostics if options.warnings or item.severity != "warning"],
        notes=list(_notes(name_of(sources), bundle, left_out, options)),
        inputs=sorted(inputs),
    )


def _make_builder(
    sources: Sequence[Source], gencodes: Gencodes, options: BuildOptions, compiler: Compiler
) -> TargetBuilder:
    toolchain = Toolchain(compiler.runner, options.tools)
    jobs = plan_jobs(gencodes, options.ptx)
    archs = sorted({job.arch for job in jobs})
    needs_clang = sources[0].language != "ptx"
    toolchain.prepare(archs, compile=needs_clang)
    toolchain.prepare([job.target for job in jobs if job.target not in archs], compile=False)
    return TargetBuilder(sources, archs, options, toolchain, toolchain.clang(archs) if needs_clang else None, compiler)


def _run_jobs(
    builder: TargetBuilder, runner: Runner, gencodes: Gencodes, ptx: str
) -> tuple[dict[Job, TargetOutput], frozenset[Target]]:
    """Return what each job gave, and the optional targets that had to be left out."""
    done: dict[tuple[Target, Target], TargetOutput] = {}
    left_out: frozenset[Target] = frozenset()
    while True:
        jobs = plan_jobs(gencodes, ptx, left_out)
        if waiting := [(job.arch, job.target) for job in jobs if (job.arch, job.target) not in done]:
            done |= _build_each(builder, runner, waiting)
        outputs = {job: done[job.arch, job.target] for job in jobs}
        failed = [job for job in jobs if not outputs[job].cubin]
        if not failed:
            return outputs, left_out
        if required := sorted({job.arch for job in failed if not job.optional}):
            from fatbin.builder.failure import explain_failure

            by_arch = {job.arch: outputs[job] for job in (*jobs, *failed)}  # Where jobs share one, a failure wins.
            raise CompileError(explain_failure(builder, required, by_arch))
        left_out |= {job.target for job in failed}


def _build_each(
    builder: TargetBuilder, runner: Runner, pairs: Sequence[tuple[Target, Target]]
) -> dict[tuple[Target, Target], TargetOutput]:
    """Each pair is what to compile for, and what to assemble for."""
    pairs = sorted(pairs, key=lambda pair: builder.may_reuse_ir(pair[0]))  # Those whose IR others reuse start first.
    meter = Meter(runner.progress, "Building", dict.fromkeys(pairs, 100))

    def build_one(pair: tuple[Target, Target]) -> TargetOutput:
        output = builder.build(*pair, report=partial(meter.reach, pair))
        meter.finish(pair)
        return output

    return dict(zip(pairs, runner.map(build_one, pairs), strict=True))


def _pack(outputs: Mapping[Job, TargetOutput], options: BuildOptions, cache: Cache) -> bytes:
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
    return packed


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


def _notes(name: str, bundle: BundleFile, left_out: frozenset[Target], options: BuildOptions) -> Iterator[str]:
    targets = [image.target for image in bundle.images if image.target]
    if left_out:
        listed = ", ".join(str(target.as_ptx) for target in sorted(left_out))
        note = f"{name} builds only with the a or f suffix, so the bundle has no {listed}."
        if unserved := _unserved_capabilities(targets):
            note += f" GPUs left out: {', '.join(unserved)} and any newer."
        yield note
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
