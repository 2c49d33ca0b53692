"""Modules of LLVM IR to one, as text. They are linked with one another and with libdevice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput
from fatbin.support.files import write_file

_BITCODE_MAGIC = b"BC"


class LinkInput(NamedTuple):
    #: What messages call it.
    name: str
    #: Bitcode, or IR as text.
    code: bytes


def link(compiler: Compiler, command: ClangCommand, inputs: Sequence[LinkInput]) -> StageOutput:
    key = compiler.key("linker", command, command.link(["-"]), *(item.code for item in inputs))
    return compiler.cached(key, lambda: _link(compiler, command, inputs))


def _link(compiler: Compiler, command: ClangCommand, inputs: Sequence[LinkInput]) -> StageOutput:
    folder = compiler.new_folder()
    files = {f"{folder}/{index}.module": item for index, item in enumerate(inputs)}
    for path, item in files.items():
        write_file(path, item.code)
    # Only the first module may be text.
    texts = [path for path, item in list(files.items())[1:] if not item.code.startswith(_BITCODE_MAGIC)]
    output = _convert_to_bitcode(compiler, command, texts) or compiler.run_in(folder, command.link(list(files)))
    log = output.log
    for path, item in files.items():
        log = log.replace(path, item.name)
    return output._replace(log=log)


def _convert_to_bitcode(compiler: Compiler, command: ClangCommand, paths: Sequence[str]) -> StageOutput | None:
    """Convert each file in place. Return the first refusal, if there is one."""
    for path in paths:
        finished = compiler.runner.run([*command.to_bitcode(), path, "-o", path])
        if not finished.ok:
            return StageOutput(b"", finished.log, cacheable=False)
    return None
