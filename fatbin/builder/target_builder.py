"""The stages of a build, for one target at a time: sources to PTX, and PTX to a cubin."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fatbin.builder.assembler import assemble_oldest
from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import ClangOutput, Compiler
from fatbin.builder.frontend import Frontend
from fatbin.builder.inputs import NO_INPUTS
from fatbin.builder.options import BuildOptions
from fatbin.builder.sources import Source, name_of
from fatbin.formats.device import ptx
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.reasons import reach
from fatbin.targets.target import Target
from fatbin.toolchain.clang import Clang
from fatbin.toolchain.resolver import Toolchain


class TargetOutput(NamedTuple):
    log: str = ""
    #: It is empty if a stage failed.
    cubin: bytes = b""
    ptx: bytes = b""
    #: The version of each tool that was used.
    tools: Mapping[str, str] = {}
    #: The mangled C++ type of each kernel.
    types: Mapping[str, str] = {}
    #: The files that clang read.
    inputs: Sequence[str] = ()


class TargetBuilder:
    """`clang` is None if the source is PTX already."""

    def __init__(
        self,
        sources: Sequence[Source],
        options: BuildOptions,
        toolchain: Toolchain,
        clang: Clang | None,
        compiler: Compiler,
    ) -> None:
        self.sources = sources
        self._options = options
        self._toolchain = toolchain
        self._clang = clang
        self._compiler = compiler
        self._frontend = Frontend(compiler, toolchain)

    def without_downloads(self) -> TargetBuilder:
        toolchain = self._toolchain.without_downloads()
        return TargetBuilder(self.sources, self._options, toolchain, self._clang, self._compiler)

    def build(self, target: Target) -> TargetOutput:
        if self._clang is None:
            return self._build_from_ptx(target)
        command = ClangCommand(self._clang, self._toolchain.headers(target, self._clang), target, self._options)
        compiled = self._compile(command)
        output = TargetOutput(
            log=compiled.log,
            ptx=compiled.code,
            tools={"clang": self._clang.version, "headers": command.toolkit.release},
            types=compiled.types,
            inputs=[path for path, _, _ in compiled.inputs.files],
        )
        return self._assemble(output, target, target) if compiled.code else output

    def _compile(self, command: ClangCommand) -> ClangOutput:
        """The PTX of all the sources, linked into one module."""
        if len(self.sources) == 1 and self.sources[0].language == "cuda":
            return self._frontend.compile(command, self.sources[0])
        from fatbin.builder import backend

        modules = []
        failed = False
        for index, source in enumerate(self.sources):
            if source.language == "cuda":
                modules.append(self._frontend.compile(command, source, index))
                failed = failed or not modules[-1].code
            else:
                modules.append(ClangOutput(source.content))
        log = "".join(module.log for module in modules)
        inputs = NO_INPUTS._replace(files=[file for module in modules for file in module.inputs.files])
        if failed:
            return ClangOutput(b"", log, inputs=inputs)
        named = [
            backend.LinkInput(source.name, module.code) for source, module in zip(self.sources, modules, strict=True)
        ]
        linked = backend.link(self._compiler, command, named)
        return linked._replace(log=log + linked.log, inputs=inputs)

    def _build_from_ptx(self, target: Target) -> TargetOutput:
        text = self.sources[0].content
        written_for = ptx.read_header(text).target
        would_lose_its_suffix = written_for.suffix == "a" and target.suffix != "a"
        if would_lose_its_suffix or fit(written_for, target.capability) is not Standing.LOADS:
            name = name_of(self.sources)
            return TargetOutput(f"{name}: error: this PTX is {written_for}, which is for {reach(written_for)}\n")
        return self._assemble(TargetOutput(ptx=text), written_for, target)

    def _assemble(self, output: TargetOutput, ptx_target: Target, target: Target) -> TargetOutput:
        flags = self._options.assembler_flags
        assembled = assemble_oldest(output.ptx, ptx_target, target, flags, self._toolchain, self._compiler.cache)
        tools = dict(output.tools)
        if assembled.toolkit:
            tools["ptxas"] = assembled.toolkit.release
        return output._replace(log=output.log + assembled.log, cubin=assembled.cubin, ptx=assembled.ptx, tools=tools)
