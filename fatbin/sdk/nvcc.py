"""One command of `fatbin nvcc`: settle its runtime and targets, and run the steps of its phase."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fatbin import __version__
from fatbin.builder.compilation import open_compiler
from fatbin.errors import InputError
from fatbin.sdk import compile_steps, host_compiler, link_steps, target_choice
from fatbin.sdk.command_line import INPUT, CommandLine, InputKind, Phase
from fatbin.sdk.command_state import CommandState
from fatbin.sdk.folder_settings import FolderSettings, read_settings
from fatbin.sdk.installation import Installation
from fatbin.sdk.link_inputs import LinkedObject, objects_in, objects_named_in, runtime_of
from fatbin.sdk.link_steps import LinkedProgram, LinkTargets
from fatbin.support.files import refuse_overwriting, write_file
from fatbin.support.progress import Progress
from fatbin.targets.arch_list import LocalGpus, buildable
from fatbin.targets.gencode import Gencodes
from fatbin.targets.target import Target, Version
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain, ToolChoices
from fatbin.toolchain.toolkit import supports

_SOURCES = (InputKind.CUDA, InputKind.C, InputKind.CXX)
_IMAGE_PHASES = (Phase.PTX, Phase.CUBIN, Phase.FATBIN)
_TEXT_PHASES = (Phase.PREPROCESS, Phase.DEPENDENCIES)
_LINK_PHASES = (Phase.DEVICE_LINK, Phase.ARCHIVE, Phase.LINK)
_VERSION_TEXT = """\
fatbin {version} in place of nvcc: clang compiles the code, and NVIDIA's ptxas assembles it.
Build systems look for the lines below. The release is that of the headers and the runtime.
nvcc: NVIDIA (R) Cuda compiler driver
Cuda compilation tools, release {cuda}, V{release}
Build cuda_{cuda}.r{cuda}/fatbin
"""


class Caller(NamedTuple):
    """What a command needs of whoever runs it."""

    progress: Progress
    #: Takes what belongs on standard output.
    write: Callable[[bytes], None]
    local_gpus: LocalGpus
    #: Whether a person waits for it at a terminal.
    is_interactive: bool


class _FixedRuntime(NamedTuple):
    """A runtime that the targets do not get to choose."""

    version: str
    #: The start of a sentence that says why, and the way to get an older one.
    cause: str
    remedy: str


def run(line: CommandLine, caller: Caller) -> LinkedProgram | None:
    """Return the program or shared library, if the command links one."""
    folder = read_settings(path) if (path := line.last("sdk")) else None
    phase = line.phase
    objects = objects_named_in(line) if phase in (Phase.DEVICE_LINK, Phase.LINK) else []
    fixed = _fixed_runtime(line, folder, objects)
    asked = target_choice.asked_for(line, Version.parse(fixed.version) if fixed else None, caller.local_gpus)
    added = folder.targets if folder else ()
    if fixed:
        _check_support(fixed, asked)

    runner = Runner(caller.progress, threads_to_use(line, caller.is_interactive), may_keep_files=False)
    toolchain = Toolchain(runner, ToolChoices(cuda=fixed.version if fixed else None, offline=line.has("offline")))
    installation = Installation(toolchain.runtime([*asked, *added]), toolchain, folder.path if folder else None)
    if answer := _answer_to_query(line, installation):
        caller.write(answer.encode())
        return None
    gencodes = _compile_targets(phase, asked, added, installation.toolkit.version)
    if line.has("verbose"):
        _announce(installation, gencodes, caller.progress)
    _check_inputs(line, phase)

    installation.fetch()
    with open_compiler(runner) as compiler:
        state = CommandState(line, installation, gencodes, compiler, caller.write)
        if phase in _LINK_PHASES:
            return _compile_and_link(state, phase, objects, LinkTargets(asked, added))
        _compile_each(state, phase)
        return None


def _fixed_runtime(
    line: CommandLine, folder: FolderSettings | None, objects: Sequence[LinkedObject]
) -> _FixedRuntime | None:
    """What the folder, --cuda and the objects each say of the runtime. They have to agree on its major version."""
    said = []
    if folder:
        remedy = f"Write it again with that target, as in `fatbin sdk {shlex.quote(folder.path)} --arch {{target}}`"
        said.append(_FixedRuntime(str(folder.cuda), f"The toolkit folder {folder.path} has", remedy))
    if cuda := line.last("cuda"):
        if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3})?", cuda):
            raise InputError(f"--cuda takes the runtime's version, such as 12.9, and not {cuda!r}")
        said.append(_FixedRuntime(cuda, "--cuda asks for", "Leave out --cuda, or that target"))
    if found := runtime_of(objects):
        version, name = found
        said.append(_FixedRuntime(str(version), f"{name} was compiled for", "Compile it with that target too"))
    for other in said[1:]:
        if Version.parse(other.version).major != Version.parse(said[0].version).major:
            raise InputError(
                f"{said[0].cause} CUDA {said[0].version}, and {other.cause} CUDA {other.version}. "
                "A program has one runtime, so use the same for all of it"
            )
    return said[0] if said else None


def _check_support(fixed: _FixedRuntime, asked: Gencodes) -> None:
    for target in sorted(asked):
        if not supports(Version.parse(fixed.version), [target]):
            remedy = fixed.remedy.replace("{target}", str(target.as_cubin))
            raise InputError(
                f"{fixed.cause} the runtime of CUDA {fixed.version}, which does not support {target}. {remedy}"
            )


def threads_to_use(line: CommandLine, is_interactive: bool) -> int:
    """One, as for nvcc: a build system runs as many commands as it has cores. By hand, it is 0, which means all."""
    if line.has("jobserver") and "--jobserver" in os.environ.get("MAKEFLAGS", ""):
        return 1
    asked = line.number("threads")
    if asked is not None:
        return asked
    return 0 if is_interactive and "MAKELEVEL" not in os.environ else 1


def _answer_to_query(line: CommandLine, installation: Installation) -> str | None:
    toolkit = installation.toolkit
    if line.has("version"):
        return _VERSION_TEXT.format(version=__version__, cuda=toolkit.version, release=toolkit.release)
    targets = [target for target in buildable() if not target.suffix]
    if installation.folder or line.has("cuda"):
        targets = [target for target in targets if supports(toolkit.version, [target])]
    listed = [
        *(target.as_ptx for target in targets if line.has("list-gpu-arch")),
        *(target for target in targets if line.has("list-gpu-code")),
    ]
    return "".join(f"{target}\n" for target in listed)


def _compile_targets(phase: Phase, asked: Gencodes, added: Sequence[Target], runtime: Version) -> Gencodes:
    if phase not in (Phase.PTX, Phase.CUBIN):
        return target_choice.with_targets(asked, added) or target_choice.nvcc_default(runtime)
    # One file holds one image, so the folder adds none.
    gencodes = asked or target_choice.with_targets({}, sorted(added)[:1]) or target_choice.nvcc_default(runtime)
    if phase is Phase.PTX:
        images = {arch.as_ptx: arch for arch in gencodes.values()}
    else:
        images = {target: arch for target, arch in gencodes.items() if not target.virtual}
    if len(images) != 1:
        listed = ", ".join(map(str, sorted(images or gencodes)))
        raise InputError(f"{phase.flag} writes one image, and the targets are {listed}; name one, as in -arch sm_80")
    return images


def _announce(installation: Installation, gencodes: Gencodes, progress: Progress) -> None:
    """CMake reads these lines of nvcc's -v. It looks for the text of LIBRARIES in the commands, to find the link."""
    include, *system_includes = installation.include_folders or [f"{installation.top}/include"]
    variables = {
        "TOP": installation.top,
        "NVVMIR_LIBRARY_DIR": f"{installation.top}/nvvm/libdevice",
        "PATH": os.environ.get("PATH", ""),
        "INCLUDES": shlex.quote(f"-I{include}"),
        "SYSTEM_INCLUDES": shlex.join(word for folder in system_includes for word in ("-isystem", folder)),
        "LIBRARIES": shlex.join(host_compiler.library_flags(installation, with_driver=False)),
    }
    for name, value in variables.items():
        progress.command(f"{name}={value}")
    # CMake takes its default target from this line. It also misreads a link that no other line comes before.
    progress.command(f"the oldest target is -arch {min(gencodes.values()).as_ptx}")


def _check_inputs(line: CommandLine, phase: Phase) -> None:
    inputs = line.values(INPUT)
    if not inputs and not (phase in _LINK_PHASES and line.has("library")):
        raise InputError("no input file is named; see fatbin nvcc --help")
    if phase in _IMAGE_PHASES:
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
    for output in line.values("output-file", "dependency-output"):
        refuse_overwriting(output, inputs)


_WRONG_KIND = {
    InputKind.C: "it has no device code, unless you say -x cu",
    InputKind.CXX: "it has no device code, unless you say -x cu",
    InputKind.PTX: "PTX has no host side, so it gives only -cubin or -fatbin",
    InputKind.LINKED: "it is compiled already",
}


def _output(line: CommandLine, default: str) -> str:
    return line.last("output-file") or os.path.join(line.last("output-directory") or "", default)


def _compile_each(state: CommandState, phase: Phase) -> None:
    line = state.line
    inputs = line.values(INPUT)
    each = state.compiler.runner.map
    if phase in _TEXT_PHASES:

        def text_of(path: str) -> bytes:
            default_object = os.path.join(line.last("output-directory") or "", f"{compile_steps.stem_of(path)}.o")
            return compile_steps.preprocess(state, path, phase, rule_for=default_object)

        text = b"".join(each(text_of, inputs))
        named = (line.last("dependency-output") if phase is Phase.DEPENDENCIES else None) or line.last("output-file")
        if named in (None, "-"):
            state.write(text)
        else:
            write_file(named, text)
        return
    outputs = {_output(line, compile_steps.stem_of(path) + phase.suffix): path for path in inputs}
    if len(outputs) < len(set(inputs)):
        raise InputError("two inputs have the same name, and would write one file; compile them apart, with -o")

    def make(output: str) -> None:
        refuse_overwriting(output, inputs)
        if phase is Phase.COMPILE:
            compile_steps.compile_to_object(state, outputs[output], output, rule_for=output)
        else:
            compile_steps.compile_to_image(state, outputs[output], phase, output)

    each(make, outputs)


def _compile_and_link(
    state: CommandState, phase: Phase, objects: list[LinkedObject], targets: LinkTargets
) -> LinkedProgram | None:
    line = state.line
    output = _output(line, f"a{phase.suffix}")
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
