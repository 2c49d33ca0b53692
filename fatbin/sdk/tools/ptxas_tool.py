"""The folder's `ptxas`: the oldest real one that takes the code for its target, with the lowest ISA version."""

from __future__ import annotations

import os

from fatbin.errors import reading
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.ptx import is_ptx_file
from fatbin.formats.device.ptx_trailer import with_trailer
from fatbin.sdk.tools.tool_context import ToolContext
from fatbin.sdk.tools.tool_line import ToolLine
from fatbin.support.files import read_file, refuse_overwriting, write_file

USAGE = "ptxas [-arch TARGET] [-o FILE] [FLAG OF NVIDIA'S PTXAS]... PTX_FILE"
_DEFAULT_OUTPUT = "elf.o"


def run(line: ToolLine, context: ToolContext) -> None:
    """Every flag but the target and the files goes to the real ptxas."""
    output = line.take_last("-o", "--output-file") or _DEFAULT_OUTPUT
    target = line.take_target("-arch", "--gpu-name")
    if line.take_values("--options-file", "-optf"):
        raise line.error("--options-file is not supported; give its flags on the command line")
    path = _take_input(line)
    refuse_overwriting(output, [path])
    ptx = _read_ptx(line, path)
    assert ptx.target
    assembled = context.assemble(ptx, target or ptx.target.as_cubin, line.words, path)
    context.report(assembled.log)
    write_file(output, with_trailer(assembled.cubin, assembled.ptx))


def _take_input(line: ToolLine) -> str:
    """A flag's value looks like a file's name, so the input is the word that names a file."""
    paths = [word for word in line.words if os.path.isfile(word)]
    if len(paths) != 1:
        found = f"{' and '.join(paths)} are files" if paths else f"no file is named in `{' '.join(line.words)}`"
        raise line.error(f"it takes one PTX file, and {found}")
    line.words.remove(paths[0])
    return paths[0]


def _read_ptx(line: ToolLine, path: str) -> StoredImage:
    data = read_file(path)
    with reading(path):
        if not is_ptx_file(data):
            raise line.error(f"{path} is not PTX, which starts with a .version directive")
        return StoredImage.from_bytes(data)
