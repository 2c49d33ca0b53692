"""Relocatable device code: each source's optimised IR is kept in its object, and the device link joins them.

No nvlink takes part, because NVIDIA's wheels have none that supports Kepler. The joined module goes through the back
end and ptxas as a whole, so the result is an ordinary bundle with PTX, which later GPUs can JIT.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from fatbin.builder.compilation import Compiler
from fatbin.builder.diagnostics import Diagnostic, merge
from fatbin.builder.linker import LinkInput, link
from fatbin.builder.options import BuildOptions
from fatbin.builder.passes.ir_module import IrModule
from fatbin.builder.pipeline import (
    JobResults,
    left_out_notes,
    make_builder,
    pack,
    run_jobs,
    without_suppressed_warnings,
)
from fatbin.builder.program import startup
from fatbin.builder.program.host_backend import generate_object
from fatbin.builder.program.host_command import HostCommand
from fatbin.builder.sources import Source, name_of
from fatbin.builder.target_builder import TargetBuilder, TargetOutput, tools_of
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.demangle import demangle
from fatbin.formats.host.object_record import CodeSettings, ObjectRecord, RelocatableCode
from fatbin.targets.gencode import Gencodes
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.target import Target
from fatbin.toolchain.ptxas import stored_options

#: This module flag's behaviour is changed from Override (4) to Min (8), so that modules which differ in -ftz link.
_FTZ_FLAG = re.compile(rb'i32 4(, !"nvvm-reflect-ftz")')
#: It is replaced by a constant, so that the object does not depend on the build folder.
_SOURCE_PATH = re.compile(rb"^source_filename = .*", re.MULTILINE)
#: Dynamic shared memory, in address space 3, is never defined.
_UNDEFINED_VARIABLE = re.compile(r"^@([\w$]+) = external [a-z_ ]*addrspace\([14]\) ", re.MULTILINE)


class DeviceObject(NamedTuple):
    #: What messages call it.
    name: str
    code: RelocatableCode


class DeviceLinked(NamedTuple):
    #: The object that holds the bundle.
    content: bytes
    bundle: BundleFile
    diagnostics: list[Diagnostic]
    notes: list[str]


class RelocatableBuilder(TargetBuilder):
    """Builds each target as far as optimised bitcode, for -rdc."""

    def build(self, arch: Target, target: Target, report: Callable[[int], None] = lambda _: None) -> TargetOutput:
        output = self.to_ir(arch, report)
        if not output.ir:
            return output
        command = self.command(arch)
        ir = _SOURCE_PATH.sub(b'source_filename = "source"', _FTZ_FLAG.sub(rb"i32 8\1", output.ir), count=1)
        key = self.compiler.key("bitcode", command, ir)
        converted = self.compiler.cached(key, lambda: self.compiler.run_on_ir(command.to_bitcode(), ir))
        return output._replace(log=output.log + converted.log, is_built=bool(converted.code), bitcode=converted.code)


class _DeviceLinker(TargetBuilder):
    """Links the objects' bitcode, and then runs the back end and ptxas. Its one source only gives it a name."""

    def __init__(self, objects: Sequence[DeviceObject], *builders_arguments: Any) -> None:
        super().__init__(*builders_arguments)
        self.objects = objects

    def to_ir(self, arch: Target, report: Callable[[int], None] = lambda _: None) -> TargetOutput:
        inputs = []
        for name, code in self.objects:
            usable = [other for other in code.modules if _can_link_into(other, arch)]
            if not usable:
                has = ", ".join(map(str, code.modules))
                return TargetOutput(
                    f"{name}: error: it was compiled for {has}; compile and link for the same targets\n"
                )
            inputs.append(LinkInput(name, code.modules[max(usable)]))
        command = self.command(arch)
        linked = link(self.compiler, command, inputs)
        module = IrModule(linked.code, command.pass_settings)
        for name in _UNDEFINED_VARIABLE.findall(module.globals):  # ptxas would only warn, and make one of its own.
            module.fail(f"Unresolved extern variable '{demangle(name)}'")
        ir = b"" if module.failed else linked.code
        return TargetOutput(linked.log + module.log, tools=tools_of(command), types=module.kernel_types(), ir=ir)


def relocatable_code(options: BuildOptions, gencodes: Gencodes, results: JobResults) -> RelocatableCode:
    """What a `RelocatableBuilder` made, as its object stores it."""
    assert options.link_id
    settings = CodeSettings(
        device_debug=options.full_debug,
        lineinfo=options.lineinfo,
        fast_math=options.fast_math,
        fmad=options.fmad,
        prec_div=options.precision.prec_div,
        prec_sqrt=options.precision.prec_sqrt,
        max_registers=options.max_registers or 0,
        ptxas_flags=" ".join(stored_options(" ".join(options.ptxas_flags))),
    )
    modules = {job.arch: output.bitcode for job, output in results.outputs.items()}
    return RelocatableCode(options.link_id, gencodes, settings, modules)


def link_objects(
    compiler: Compiler, objects: Sequence[DeviceObject], gencodes: Gencodes, options: BuildOptions
) -> DeviceLinked:
    title = "the device link of " + name_of([Source(name, "ir", b"") for name, _ in objects])
    settings = [code.settings for _, code in objects]
    options = _with_settings(options, settings)
    linker = make_builder([Source(title, "ir", b"")], gencodes, options, compiler, partial(_DeviceLinker, objects))
    results = run_jobs(linker, gencodes)
    bundle = pack(linker, results)

    command = HostCommand.from_device_command(linker.command(linker.archs[0]))
    link_ids = tuple(code.link_id for _, code in objects)
    module = IrModule(b"", command.pass_settings)
    startup.add_device_link(module, link_ids)
    record = ObjectRecord(command.toolkit.version, linked_ids=link_ids)
    content = generate_object(compiler, command, bytes(module), bundle.data, record)
    notes = [*left_out_notes(title, bundle, results.left_out), *_disagreements(settings)]
    return DeviceLinked(content, bundle, without_suppressed_warnings(merge(results.logs), options), notes)


def _can_link_into(compiled_for: Target, arch: Target) -> bool:
    """Code with an `a` or `f` suffix serves only a target that has one too."""
    keeps_suffix = not compiled_for.suffix or arch.suffix in (compiled_for.suffix, "a")
    return keeps_suffix and fit(compiled_for.as_ptx, arch.capability) is Standing.LOADS


def _with_settings(options: BuildOptions, settings: Sequence[CodeSettings]) -> BuildOptions:
    """The last stages see one module. Where its objects disagree, the more exact or more cautious setting wins."""
    limits = [limit for limit in (options.max_registers, *(item.max_registers for item in settings)) if limit]
    stored = dict.fromkeys(item.ptxas_flags for item in settings)
    return replace(
        options,
        device_debug=any(item.device_debug for item in settings),
        lineinfo=any(item.lineinfo for item in settings),
        fast_math=all(item.fast_math for item in settings),
        fmad=all(item.fmad for item in settings),
        prec_div=any(item.prec_div for item in settings),
        prec_sqrt=any(item.prec_sqrt for item in settings),
        max_registers=min(limits, default=None),
        ptxas_flags=(*(word for flags in stored for word in stored_options(flags)), *options.ptxas_flags),
    )


def _disagreements(settings: Sequence[CodeSettings]) -> list[str]:
    consequences = {
        "device_debug": "-G, so none is optimised",
        "fast_math": "--use_fast_math, so all divide as they would without it",
        "fmad": "-fmad, so ptxas fuses no multiply and add",
        "prec_div": "-prec-div, so all divide exactly",
        "prec_sqrt": "-prec-sqrt, so all take exact roots",
        "max_registers": "-maxrregcount, so all have the lowest limit",
        "ptxas_flags": "-Xptxas, so all have the flags of each",
    }
    return [
        f"The objects of the device link differ in {consequence}."
        for field, consequence in consequences.items()
        if len({getattr(item, field) for item in settings}) > 1
    ]
