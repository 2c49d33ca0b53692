"""Modules of LLVM IR to PTX: they are linked with one another and with libdevice, and then compiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import ClangOutput, Compiler, output_in, run_passes_on_output
from fatbin.support.files import write_file

_BITCODE_MAGIC = b"BC"


class LinkInput(NamedTuple):
    #: What messages call it.
    name: str
    #: Bitcode, or IR as text.
    code: bytes


def link(compiler: Compiler, command: ClangCommand, inputs: Sequence[LinkInput]) -> ClangOutput:
    key = compiler.key("link", command, command.link(["-"]), *(item.code for item in inputs))
    return compiler.cached(key, lambda: _link(compiler, command, inputs))


def _link(compiler: Compiler, command: ClangCommand, inputs: Sequence[LinkInput]) -> ClangOutput:
    folder = compiler.new_folder()
    files = {f"{folder}/{index}.module": item for index, item in enumerate(inputs)}
    for path, item in files.items():
        write_file(path, item.code)
    # Only the first module may be text.
    texts = [path for path, item in list(files.items())[1:] if not item.code.startswith(_BITCODE_MAGIC)]
    output = _convert_to_bitcode(compiler, command, texts) or _compile(compiler, command, list(files), folder)
    if output.needs_newer_ptx:
        output = _compile(compiler, replace(command, newest_isa=True), list(files), folder)
    log = output.log
    for path, item in files.items():
        log = log.replace(path, item.name)
    return output._replace(log=log)


def _convert_to_bitcode(compiler: Compiler, command: ClangCommand, paths: Sequence[str]) -> ClangOutput | None:
    """Convert each file in place. Return the first refusal, if there is one."""
    for path in paths:
        finished = compiler.runner.run(command.to_bitcode(path))
        if not finished.ok:
            return ClangOutput(b"", finished.log, cacheable=False)
    return None


def _compile(compiler: Compiler, command: ClangCommand, paths: Sequence[str], folder: str) -> ClangOutput:
    finished = compiler.runner.run([*command.link(paths), *command.dump_ir(folder), "-o", output_in(folder)])
    if not finished.ok:
        return ClangOutput(b"", finished.log, cacheable=False)
    return run_passes_on_output(folder, finished.log)
