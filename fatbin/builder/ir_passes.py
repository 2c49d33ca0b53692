"""The stage in which our own passes rewrite the optimised IR. It also reads the kernels' C++ types from it."""

from __future__ import annotations

from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput


def rewrite(compiler: Compiler, command: ClangCommand, ir: bytes) -> StageOutput:
    return compiler.cached(compiler.key("passes", command, ir), lambda: _rewrite(command, ir))


def _rewrite(command: ClangCommand, ir: bytes) -> StageOutput:
    from fatbin.builder.passes import AFTER_OPTIMISER, run_passes

    module = run_passes(AFTER_OPTIMISER, ir, command.pass_settings)
    # A mangled name tells its kernel's type by itself.
    types = {name: type_ for name, type_ in module.kernel_types().items() if not name.startswith("_Z")}
    return StageOutput(b"" if module.failed else bytes(module), module.log, types)
