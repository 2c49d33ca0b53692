"""What `fatbin nvcc` makes of one source: an object, a device image, its preprocessed text, or its dependencies."""

from __future__ import annotations

import os
from dataclasses import replace

from fatbin.builder.diagnostics import merge
from fatbin.builder.options import BuildOptions
from fatbin.builder.pipeline import build_bundle, make_builder, run_jobs, users_inputs, without_suppressed_warnings
from fatbin.builder.sources import Source, read_source
from fatbin.builder.target_builder import TargetBuilder
from fatbin.errors import InputError
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.sdk import dependencies, host_compiler
from fatbin.sdk.code_options import link_id
from fatbin.sdk.command_line import InputKind, Phase
from fatbin.sdk.command_state import CommandState
from fatbin.support.files import read_file, write_file
from fatbin.targets.target import Target
from fatbin.toolchain.ptxas import stored_options


def stem_of(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def compile_to_object(state: CommandState, path: str, output: str, rule_for: str) -> None:
    """`rule_for` is the file that a depfile is about, and is named after. It is `output`, unless that is temporary."""
    if state.line.kind_of(path) is InputKind.CUDA:
        _compile_cuda_source(state, path, output, rule_for)
    else:
        _compile_host_source(state, path, output, rule_for)


def _compile_host_source(state: CommandState, path: str, output: str, rule_for: str) -> None:
    command = host_compiler.compile_command(state.line, state.installation, path)
    if state.line.has(*dependencies.WITH_COMPILE):
        command += dependencies.host_compiler_flags(state.line, _depfile(state, rule_for), rule_for, with_compile=True)
    command += [*host_compiler.record_flags(state.installation), "-c", "-o", output]
    state.run_host_tool(command, f"{path} does not build")


def _compile_cuda_source(state: CommandState, path: str, output: str, rule_for: str) -> None:
    from fatbin.builder.program.cuda_object import compile_object

    builder = _builder(state, path, _options(state, path))
    built = compile_object(builder, state.gencodes)
    state.report(path, built.diagnostics, [*built.notes, *_notes_on_ptxas_flags(state, path)])
    state.keep(stem_of(path), built.bundle)
    _write_depfile(state, builder, built.inputs, rule_for)
    write_file(output, built.content)


def _notes_on_ptxas_flags(state: CommandState, path: str) -> list[str]:
    """With -rdc, ptxas runs at the device link. An object stores only the flags that are safe to take from a file."""
    if not state.line.is_relocatable or state.line.phase is not Phase.COMPILE:
        return []
    flags = state.options.ptxas_flags
    stored = stored_options(" ".join(flags))
    dropped = ",".join(flag for flag in flags if flag not in stored)
    if not dropped:
        return []
    return [f"{path}: ptxas runs at the device link, so give -Xptxas {dropped} to that command."]


def compile_to_image(state: CommandState, path: str, phase: Phase, output: str) -> None:
    """For -ptx, -cubin and -fatbin."""
    options = _options(state, path)
    if options.link_id:
        options = replace(options, ptxas_flags=(*options.ptxas_flags, "-c"))
    if phase is not Phase.FATBIN:
        options = replace(options, ptx="none")
    builder = _builder(state, path, options)
    if phase is Phase.PTX:
        content, inputs = _ptx(state, builder)
    else:
        built = build_bundle(builder, state.gencodes)
        state.report(path, built.diagnostics, built.notes)
        content, inputs = image_of(built.bundle, phase), built.inputs
    _write_depfile(state, builder, inputs, output)
    write_file(output, content)


def image_of(bundle: BundleFile, phase: Phase) -> bytes:
    """The whole bundle for -fatbin, and for -cubin its one cubin."""
    if phase is Phase.FATBIN:
        return bundle.data
    cubins = [image for image in bundle.images if image.kind == "cubin"]
    if len(cubins) != 1:
        raise InputError(f"-cubin writes one cubin, and the targets give {len(cubins)}; name one, as in -arch sm_80")
    return cubins[0].read()


def preprocess(state: CommandState, path: str, phase: Phase, rule_for: str) -> bytes:
    """The text of -E, or the rule of -M."""
    if state.line.kind_of(path) is InputKind.CUDA:
        return _preprocess_cuda_source(state, path, phase, rule_for)
    return _preprocess_host_source(state, path, phase, rule_for)


def _preprocess_host_source(state: CommandState, path: str, phase: Phase, rule_for: str) -> bytes:
    output = f"{state.compiler.new_folder()}/output"
    command = host_compiler.compile_command(state.line, state.installation, path)
    if phase is Phase.DEPENDENCIES:
        command += dependencies.host_compiler_flags(state.line, output, rule_for, with_compile=False)
    else:
        command += ["-E", "-o", output]
    state.run_host_tool(command, f"{path} does not preprocess")
    return read_file(output)


def _preprocess_cuda_source(state: CommandState, path: str, phase: Phase, rule_for: str) -> bytes:
    from fatbin.builder.program.preprocessing import preprocess_all_sides

    builder = _builder(state, path, _options(state, path))
    result = preprocess_all_sides(builder)
    state.report(path, result.diagnostics)
    if phase is Phase.DEPENDENCIES:
        return dependencies.rule(state.line, builder, result.inputs, rule_for)
    _write_depfile(state, builder, result.inputs, rule_for)
    return result.text


def _options(state: CommandState, path: str) -> BuildOptions:
    options = state.options
    assert options.program
    if not state.line.is_relocatable:
        return options
    return replace(options, program=options.program._replace(link_id=link_id(state.line, path)))


def _builder(state: CommandState, path: str, options: BuildOptions) -> TargetBuilder:
    from fatbin.builder.program.device_link import RelocatableBuilder

    source: Source = read_source(path, "ptx" if state.line.kind_of(path) is InputKind.PTX else "cuda")
    stops_at_bitcode = options.link_id and not state.line.phase.writes_an_image
    kind = RelocatableBuilder if stops_at_bitcode else TargetBuilder
    return make_builder([source], state.gencodes, options, state.compiler, kind)


def _ptx(state: CommandState, builder: TargetBuilder) -> tuple[bytes, list[str]]:
    """Return PTX of the lowest version that ptxas takes. PTX that it never takes, such as OptiX's, is unchanged."""
    arch: Target = builder.archs[0]
    path = builder.sources[0].name
    if builder.sources[0].language == "ptx":
        raise InputError(f"{path} is PTX already; use -cubin or -fatbin")
    output = builder.to_ptx(arch)
    if not output.ptx:
        run_jobs(builder, state.gencodes)  # Raises CompileError, with the diagnostics and advice.
    state.report(path, without_suppressed_warnings(merge([(arch, output.log)]), builder.options))
    assembled = builder.build(arch, arch)
    ptx = assembled.ptx if assembled.is_built else output.ptx
    return ptx, users_inputs(builder, output.inputs)


def _depfile(state: CommandState, output: str) -> str:
    return state.line.output_path("dependency-output") or f"{os.path.splitext(output)[0]}.d"


def _write_depfile(state: CommandState, builder: TargetBuilder, inputs: list[str], output: str) -> None:
    if state.line.has(*dependencies.WITH_COMPILE) and builder.sources[0].language == "cuda":
        write_file(_depfile(state, output), dependencies.rule(state.line, builder, inputs, output))
