"""One command of `fatbin nvcc`: settle its runtime and targets, and run the steps of its phase."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fatbin.builder.compilation import open_compiler
from fatbin.errors import InputError
from fatbin.sdk import compile_steps, link_steps, queries, runtime_choice, target_choice
from fatbin.sdk.command_line import INPUT, CommandLine, InputKind, Phase
from fatbin.sdk.command_state import CommandState
from fatbin.sdk.folder_settings import read_settings
from fatbin.sdk.installation import Installation
from fatbin.sdk.link_inputs import LinkedObject, objects_in, objects_named_in
from fatbin.sdk.link_steps import LinkedProgram, LinkTargets
from fatbin.support.files import STANDARD_OUTPUT, refuse_overwriting, write_file
from fatbin.support.progress import Progress
from fatbin.targets.arch_list import LocalGpus
from fatbin.targets.target import Version
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain, ToolChoices

_SOURCES = (InputKind.CUDA, InputKind.C, InputKind.CXX)
_TEXT_PHASES = (Phase.PREPROCESS, Phase.DEPENDENCIES)
_LINK_PHASES = (Phase.DEVICE_LINK, Phase.ARCHIVE, Phase.LINK)


class Caller(NamedTuple):
    """What a command needs of whoever runs it."""

    progress: Progress
    #: Takes what belongs on standard output.
    write: Callable[[bytes], None]
    local_gpus: LocalGpus
    #: Whether a person waits for it at a terminal.
    is_interactive: bool


def run(line: CommandLine, caller: Caller) -> LinkedProgram | None:
    """Return the program or shared library, if the command links one."""
    folder = read_settings(path) if (path := line.last("sdk")) else None
    phase = line.phase
    objects = objects_named_in(line) if phase in (Phase.DEVICE_LINK, Phase.LINK) else []
    fixed = runtime_choice.fixed_runtime(line, folder, objects)
    asked = target_choice.asked_for(line, Version.parse(fixed.version) if fixed else None, caller.local_gpus)
    added = folder.targets if folder else ()
    if fixed:
        runtime_choice.check_support(fixed, asked)

    runner = Runner(caller.progress, threads_to_use(line, caller.is_interactive), may_keep_files=False)
    toolchain = Toolchain(runner, ToolChoices(cuda=fixed.version if fixed else None, offline=line.has("offline")))
    installation = Installation(toolchain.runtime([*asked, *added]), toolchain, folder.path if folder else None)
    if answer := queries.answer(line, installation):
        caller.write(answer.encode())
        return None
    gencodes = target_choice.for_phase(phase, asked, added, installation.toolkit.version)
    if line.has("verbose"):
        queries.print_variables(installation, gencodes, caller.progress)
    _check_inputs(line, phase)

    installation.fetch()
    with open_compiler(runner) as compiler:
        state = CommandState(line, installation, gencodes, compiler, caller.write)
        if phase in _LINK_PHASES:
            return _compile_and_link(state, phase, objects, LinkTargets(asked, added))
        if phase in _TEXT_PHASES:
            _preprocess_inputs(state, phase)
        else:
            _compile_inputs(state, phase)
        return None


def threads_to_use(line: CommandLine, is_interactive: bool) -> int:
    """Return -t if it is given. Otherwise return 0, which means every core, at a terminal, and 1 under a build system.

    With -jobserver under Make's job server, return 1: Make already runs a command on each core.
    """
    if line.has("jobserver") and "--jobserver" in os.environ.get("MAKEFLAGS", ""):
        return 1
    asked = line.number("threads")
    if asked is not None:
        return asked
    return 0 if is_interactive and "MAKELEVEL" not in os.environ else 1


def _check_inputs(line: CommandLine, phase: Phase) -> None:
    inputs = line.values(INPUT)
    if not inputs and not (phase in _LINK_PHASES and line.has("library")):
        raise InputError("no input file is named; see fatbin nvcc --help")
    if phase.writes_an_image:
        taken: Sequence[InputKind] = (InputKind.CUDA, InputKind.PTX)
    else:
        taken = (*_SOURCES, InputKind.LINKED) if phase in _LINK_PHASES else _SOURCES
    for path in inputs:
        kind = line.kind_of(path)
        if kind is None:
            raise InputError(f"cannot tell from its name what {path} is; give its language with -x cu, -x c++ or -x c")
        if kind not in taken:
            raise InputError(f"{path} is not an input for {phase.flag}: {_WRONG_KIND[kind]}")
    if len(inputs) > 1 and phase not in (*_LINK_PHASES, *_TEXT_PHASES) and line.has("output-file"):
        raise InputError(f"-o names one file, and {phase.flag} writes one for each input; use -odir, or leave out -o")
    if len(line.inputs(*_SOURCES)) > 1 and phase is not Phase.DEPENDENCIES and line.has("dependency-output"):
        raise InputError("-MF names one file, and each source needs its own; compile them one at a time")
    if line.last("output-file") == "-" and not (phase.writes_an_image or phase in _TEXT_PHASES):
        raise InputError(f"{phase.flag} cannot write to standard output; give -o a file's name")
    for output in line.values("output-file", "dependency-output"):
        refuse_overwriting(output, inputs)


_WRONG_KIND = {
    InputKind.C: "it has no device code, unless you say -x cu",
    InputKind.CXX: "it has no device code, unless you say -x cu",
    InputKind.PTX: "PTX has no host side, so it gives only -cubin or -fatbin",
    InputKind.LINKED: "it is compiled already",
}


def _output(line: CommandLine, default: str) -> str:
    return line.output_path("output-file") or _in_output_folder(line, default)


def _in_output_folder(line: CommandLine, name: str) -> str:
    return os.path.join(line.last("output-directory") or "", name)


def _preprocess_inputs(state: CommandState, phase: Phase) -> None:
    line = state.line

    def text_of(path: str) -> bytes:
        default_object = _in_output_folder(line, f"{compile_steps.stem_of(path)}.o")
        return compile_steps.preprocess(state, path, phase, rule_for=default_object)

    text = b"".join(state.compiler.runner.map(text_of, line.values(INPUT)))
    depfile = line.output_path("dependency-output") if phase is Phase.DEPENDENCIES else None
    write_file(depfile or line.output_path("output-file") or STANDARD_OUTPUT, text)


def _compile_inputs(state: CommandState, phase: Phase) -> None:
    line = state.line
    inputs = line.values(INPUT)
    outputs = {_output(line, compile_steps.stem_of(path) + phase.suffix): path for path in inputs}
    if len(outputs) < len(set(inputs)):
        raise InputError("two inputs have the same name, and would write one file; compile them apart, with -o")

    def make(output: str) -> None:
        refuse_overwriting(output, inputs)
        if phase is Phase.COMPILE:
            compile_steps.compile_to_object(state, outputs[output], output, rule_for=output)
        else:
            compile_steps.compile_to_image(state, outputs[output], phase, output)

    state.compiler.runner.map(make, outputs)


def _compile_and_link(
    state: CommandState, phase: Phase, objects: list[LinkedObject], targets: LinkTargets
) -> LinkedProgram | None:
    line = state.line
    image = line.device_link_image
    output = _output(line, f"a_dlink{image.suffix}" if image else f"a{phase.suffix}")
    sources = line.inputs(*_SOURCES)
    compiled = {path: f"{state.compiler.new_folder()}/{compile_steps.stem_of(path)}.o" for path in sources}

    def compile_one(path: str) -> list[LinkedObject]:
        rule_for = output if len(compiled) == 1 else f"{compile_steps.stem_of(path)}.o"
        compile_steps.compile_to_object(state, path, compiled[path], rule_for)
        return objects_in(compiled[path], name=path)

    objects = [*(item for items in state.compiler.runner.map(compile_one, compiled) for item in items), *objects]
    if phase is Phase.LINK:
        return link_steps.link(state, compiled, objects, targets, output)
    if phase is Phase.ARCHIVE:
        link_steps.archive(state, compiled, output)
    else:
        link_steps.device_link(state, objects, targets, output)
    return None
