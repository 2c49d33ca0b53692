"""One CUDA source to an object: its host side and its targets side by side, and then the code that joins them."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any, NamedTuple

from fatbin.builder.compilation import StageOutput
from fatbin.builder.diagnostics import HOST, Diagnostic, compile_error, merge
from fatbin.builder.passes.ir_module import IrModule
from fatbin.builder.pipeline import left_out_notes, pack, run_jobs, users_inputs, without_suppressed_warnings
from fatbin.builder.program import host_managed, host_warnings, kernel_stubs, missing_symbols, startup, symbol_linkage
from fatbin.builder.program.device_link import relocatable_code
from fatbin.builder.program.host_backend import generate_object
from fatbin.builder.program.host_command import HostCommand
from fatbin.builder.sources import Source
from fatbin.builder.target_builder import TargetBuilder
from fatbin.errors import CompileError
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.host.object_record import ObjectRecord
from fatbin.targets.gencode import Gencodes


class BuiltObject(NamedTuple):
    content: bytes
    #: None with -rdc, where the device link makes it.
    bundle: BundleFile | None
    diagnostics: list[Diagnostic]
    notes: list[str]
    #: As in `Built`.
    inputs: list[str]


def compile_object(builder: TargetBuilder, gencodes: Gencodes) -> BuiltObject:
    """With -rdc, `builder` has to be a `RelocatableBuilder`."""
    (source,) = builder.sources
    options = builder.options
    assert options.program
    compiler = builder.compiler
    command = HostCommand.from_device_command(builder.command(builder.archs[0]))
    host, results = compiler.runner.both(lambda: _host_side(builder, command), lambda: run_jobs(builder, gencodes))

    module = IrModule(host.code, command.pass_settings)
    kernel_stubs.rename(module)
    device_ir = {job.target: output.ir for job, output in results.outputs.items()}
    registrations, warnings = missing_symbols.check_registrations(
        source.name, module, startup.take_registrations(module), device_ir
    )
    if options.program.hides_device_entities:
        symbol_linkage.hide(module, registrations)
    if options.program.has_static_template_stubs and not options.link_id:
        registrations = symbol_linkage.make_template_stubs_static(module, registrations)
    managed = host_managed.variables(module)
    if managed:
        host_managed.redirect(module, managed)
    if module.failed:
        raise _failure(source, module.log)

    record = ObjectRecord(command.toolkit.version)
    bundle = None
    if options.link_id:
        record = record._replace(relocatable=relocatable_code(options, gencodes, results))
    elif registrations or managed:
        bundle = pack(builder, results)
    if options.link_id or bundle:
        startup.add_registration(module, registrations, managed, options.link_id)
    content = generate_object(compiler, command, bytes(module), bundle.data if bundle else b"", record)
    return BuiltObject(
        content,
        bundle,
        diagnostics=without_suppressed_warnings([*merge([(HOST, host.log), *results.logs]), *warnings], options),
        notes=list(left_out_notes(source.name, bundle, results.left_out)) if bundle else [],
        inputs=users_inputs(builder, {*host.inputs.digests, *results.inputs}),
    )


def _host_side(builder: TargetBuilder, command: HostCommand) -> StageOutput:
    """It starts first, so an error that every target would repeat is found once."""
    source = builder.sources[0]
    if command.reads_the_clock(source):  # A macro that differs in every build keeps the cache from answering.
        command = _with_options(command, defines=(*command.options.defines, f"FATBIN_NOW={time.time_ns()}"))
    frontend, link_id = builder.frontend, command.options.link_id
    output = frontend.compile(command, source, link_id)
    diagnostics = host_warnings.outside_device_code(output.log, lambda: frontend.preprocess(command, source).code)
    log = "".join(f"{diagnostic.text}\n" for diagnostic in diagnostics)
    if not output.code and not any(diagnostic.severity == "error" for diagnostic in diagnostics):
        # Only -Werror stopped it, on warnings about device code.
        output = frontend.compile(
            _with_options(command, clang_flags=(*command.options.clang_flags, "-w")), source, link_id
        )
        log += output.log
    if not output.code:
        raise _failure(source, log)
    return output._replace(log=log)


def _with_options(command: HostCommand, **changes: Any) -> HostCommand:
    return replace(command, options=replace(command.options, **changes))


def _failure(source: Source, log: str) -> CompileError:
    return compile_error(f"{source.name} does not build", merge([(HOST, log)]))
