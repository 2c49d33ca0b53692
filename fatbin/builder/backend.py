"""Optimised IR to PTX: LLVM's code generator, and then our passes for the directives that it does not write."""

from __future__ import annotations

from dataclasses import replace

from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput


def generate_ptx(compiler: Compiler, command: ClangCommand, ir: bytes) -> StageOutput:
    key = compiler.key("backend", command, command.generate_ptx(), ir)
    return compiler.cached(key, lambda: _generate_ptx(compiler, command, ir))


def _generate_ptx(compiler: Compiler, command: ClangCommand, ir: bytes) -> StageOutput:
    from fatbin.builder.passes import run_ptx_passes

    output = compiler.run_on_ir(command.generate_ptx(), ir)
    if output.needs_newer_ptx:
        output = compiler.run_on_ir(replace(command, newest_isa=True).generate_ptx(), ir)
    if not output.code:
        return output
    ptx, module = run_ptx_passes(output.code, ir, command.pass_settings)
    return StageOutput(b"" if module.failed else ptx, output.log + module.log)
