"""The stages of a build, for one target at a time: sources to PTX, and PTX to a cubin."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from importlib import import_module
from typing import NamedTuple

from fatbin.builder.assembler import assemble_oldest
from fatbin.builder.backend import generate_ptx
from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput
from fatbin.builder.frontend import Frontend
from fatbin.builder.inputs import NO_INPUTS
from fatbin.builder.ir_passes import rewrite
from fatbin.builder.optimiser import optimise
from fatbin.builder.options import BuildOptions
from fatbin.builder.sources import Source, name_of
from fatbin.formats.device import ptx
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.reasons import reach
from fatbin.targets.target import Target
from fatbin.toolchain.clang import Clang
from fatbin.toolchain.resolver import Toolchain

#: How much of a typical target's time has passed when each stage starts.
_PERCENT_AT_START = {optimise: 40, rewrite: 60}
_PERCENT_AT_BACKEND = 65
_PERCENT_AT_ASSEMBLER = 75


class TargetOutput(NamedTuple):
    log: str = ""
    #: Whether the last stage was reached, and took the code.
    is_built: bool = False
    cubin: bytes = b""
    ptx: bytes = b""
    #: The version of each tool that was used.
    tools: Mapping[str, str] = {}
    #: The mangled C++ type of each kernel.
    types: Mapping[str, str] = {}
    #: The files that clang read.
    inputs: Sequence[str] = ()
    #: What the back end takes. It is empty if an earlier stage failed.
    ir: bytes = b""
    #: With -rdc, `ir` as bitcode.
    bitcode: bytes = b""


def tools_of(command: ClangCommand) -> dict[str, str]:
    return {"clang": command.clang.version, "headers": command.toolkit.release}


class TargetBuilder:
    """`archs` are all that the build compiles for. `clang` is None if the source is PTX already."""

    def __init__(
        self,
        sources: Sequence[Source],
        archs: Sequence[Target],
        options: BuildOptions,
        toolchain: Toolchain,
        clang: Clang | None,
        compiler: Compiler,
    ) -> None:
        self.sources = sources
        self.archs = archs
        self.options = options
        self.toolchain = toolchain
        self._clang = clang
        self.compiler = compiler
        self.frontend = Frontend(compiler, toolchain)

    def without_downloads(self) -> TargetBuilder:
        other = copy(self)
        other.toolchain = self.toolchain.without_downloads()
        other.frontend = Frontend(self.compiler, other.toolchain)
        return other

    def prepare(self) -> None:
        """Do side by side what every target would otherwise wait for. In a small build, this is much of the time."""
        if (clang := self._clang) is None:
            return
        tasks: list[Callable[[], object]] = [
            partial(self.compiler.default_invocation, clang),
            partial(clang.nearest_target, self.archs[0]),
            partial(import_module, "fatbin.builder.passes"),
        ]
        self.compiler.runner.map(lambda task: task(), tasks)

    def may_reuse_ir(self, arch: Target) -> bool:
        """Whether `arch` may share the front end of an older target."""
        if self._clang is None or self.sources[0].language != "cuda":
            return False
        return self.frontend.may_reuse_ir(self.command(arch), self.sources[0])

    def build(self, arch: Target, target: Target, report: Callable[[int], None] = lambda _: None) -> TargetOutput:
        """Compile for `arch`, and assemble that PTX for `target`. `report` hears how many percent of that are done."""
        if self._clang is None:
            return self._build_from_ptx(target)
        output = self.to_ptx(arch, report)
        if not output.ptx:
            return output
        report(_PERCENT_AT_ASSEMBLER)
        return self._assemble(output, arch, target)

    def to_ptx(self, arch: Target, report: Callable[[int], None] = lambda _: None) -> TargetOutput:
        """The stages before the assembler."""
        output = self.to_ir(arch, report)
        if not output.ir:
            return output
        report(_PERCENT_AT_BACKEND)
        generated = generate_ptx(self.compiler, self.command(arch), output.ir)
        return output._replace(log=output.log + generated.log, ptx=generated.code)

    def to_ir(self, arch: Target, report: Callable[[int], None] = lambda _: None) -> TargetOutput:
        """The stages before the back end."""
        command = self.command(arch)
        module = self._unoptimised_module(command)
        code = module.code
        log = module.log
        types: dict[str, str] = {}
        optimiser_command = self._command_for_optimiser(command, code)
        for stage, percent in _PERCENT_AT_START.items():
            if code:
                report(percent)
                result = stage(self.compiler, optimiser_command, code)
                code = result.code
                log += result.log
                types.update(result.types)
        return TargetOutput(log, tools=tools_of(command), types=types, inputs=list(module.inputs.digests), ir=code)

    def command(self, arch: Target) -> ClangCommand:
        clang = self._clang
        assert clang, "PTX is only assembled"
        toolkit = self.toolchain.headers(arch, clang)
        siblings = frozenset(other for other in self.archs if self.toolchain.headers(other, clang) == toolkit)
        has_cuda_source = any(source.language == "cuda" for source in self.sources)
        host = self.compiler.host_headers(clang, self.toolchain, self.options.program)
        return ClangCommand(clang, toolkit, arch, self.options, host, siblings, has_cuda_source=has_cuda_source)

    def _command_for_optimiser(self, command: ClangCommand, ir: bytes) -> ClangCommand:
        """Code that cannot tell targets apart is optimised once for them all."""
        is_one_cuda_source = [source.language for source in self.sources] == ["cuda"]
        reflects_on_target = b"__CUDA_ARCH" in ir  # libdevice calls `__nvvm_reflect("__CUDA_ARCH")`.
        if not is_one_cuda_source or reflects_on_target:
            return command
        return self.frontend.oldest_equivalent(command, self.sources[0]) or command

    def _unoptimised_module(self, command: ClangCommand) -> StageOutput:
        """The IR of all the sources, as one module of text."""
        link_id = self.options.link_id
        if len(self.sources) == 1 and self.sources[0].language == "cuda" and not link_id:
            return self.frontend.compile(command, self.sources[0])
        from fatbin.builder.linker import LinkInput, link
        from fatbin.builder.passes import BEFORE_LINK, run_passes

        modules = []
        failed = False
        for index, source in enumerate(self.sources):
            if source.language == "cuda":
                module = self.frontend.compile(command, source, link_id or str(index))
                failed = failed or not module.code
                modules.append(module._replace(code=bytes(run_passes(BEFORE_LINK, module.code, command.pass_settings))))
            else:
                modules.append(StageOutput(source.content))
        log = "".join(module.log for module in modules)
        inputs = NO_INPUTS._replace(files=[file for module in modules for file in module.inputs.files])
        if failed:
            return StageOutput(b"", log, inputs=inputs)
        named = [LinkInput(source.name, module.code) for source, module in zip(self.sources, modules, strict=True)]
        return link(self.compiler, command, named).after(log)._replace(inputs=inputs)

    def _build_from_ptx(self, target: Target) -> TargetOutput:
        text = self.sources[0].content
        written_for = ptx.read_header(text).target
        would_lose_its_suffix = written_for.suffix == "a" and target.suffix != "a"
        if would_lose_its_suffix or fit(written_for, target.capability) is not Standing.LOADS:
            name = name_of(self.sources)
            return TargetOutput(f"{name}: error: this PTX is {written_for}, which is for {reach(written_for)}\n")
        return self._assemble(TargetOutput(ptx=text), written_for, target)

    def _assemble(self, output: TargetOutput, ptx_target: Target, target: Target) -> TargetOutput:
        flags = self.options.assembler_flags
        assembled = assemble_oldest(output.ptx, ptx_target, target, flags, self.toolchain, self.compiler.cache)
        tools = dict(output.tools)
        if assembled.toolkit:
            tools["ptxas"] = assembled.toolkit.release
        output = output._replace(log=output.log + assembled.log, is_built=bool(assembled.cubin))
        return output._replace(cubin=assembled.cubin, ptx=assembled.ptx, tools=tools)
