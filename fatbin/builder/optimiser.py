"""LLVM's optimiser, on IR as text. Our passes that need the functions as they were written run just before it."""

from __future__ import annotations

from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput


def optimise(compiler: Compiler, command: ClangCommand, ir: bytes) -> StageOutput:
    key = compiler.key("optimiser", command, command.optimise(), ir)
    return compiler.cached(key, lambda: _optimise(compiler, command, ir))


def _optimise(compiler: Compiler, command: ClangCommand, ir: bytes) -> StageOutput:
    from fatbin.builder.passes import BEFORE_OPTIMISER, local_arrays, run_passes
    from fatbin.builder.passes.ir_module import IrModule

    module = run_passes(BEFORE_OPTIMISER, ir, command.pass_settings)
    if module.failed:
        return StageOutput(b"", module.log)
    output = compiler.run_on_ir(command.optimise(), bytes(module))
    if loops := local_arrays.loops_to_unroll(IrModule(output.code, command.pass_settings)):
        local_arrays.mark_for_unrolling(module, loops)
        output = compiler.run_on_ir(command.optimise(local_arrays.UNROLL_LOOPS_THAT_BREAK), bytes(module))
    return output.after(module.log)
