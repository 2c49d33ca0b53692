"""A CUDA source's preprocessed text, as nvcc's -E gives it: that of the oldest target.

ccache takes that text to stand for the whole source, and its line markers for all the headers. So it would miss an edit
that only the host side or another target sees. Our text ends with a marker for each header that only they read, and
with a digest of their texts.
"""

from __future__ import annotations

import os
from typing import NamedTuple

from fatbin.builder.compilation import without_scratch_names
from fatbin.builder.diagnostics import HOST, Diagnostic, compile_error, merge
from fatbin.builder.pipeline import users_inputs, without_suppressed_warnings
from fatbin.builder.program.host_command import HostCommand
from fatbin.builder.target_builder import TargetBuilder
from fatbin.support.cache import make_key


class Preprocessed(NamedTuple):
    text: bytes
    diagnostics: list[Diagnostic]
    #: As in `Built`.
    inputs: list[str]


def preprocess_all_sides(builder: TargetBuilder) -> Preprocessed:
    (source,) = builder.sources
    commands = [builder.command(arch) for arch in builder.archs]
    commands.append(HostCommand.from_device_command(commands[0]))
    outputs = builder.compiler.runner.map(lambda command: builder.frontend.preprocess(command, source), commands)
    diagnostics = merge(zip([*builder.archs, HOST], (output.log for output in outputs), strict=True))
    if not all(output.code for output in outputs):
        raise compile_error(f"{source.name} does not preprocess", diagnostics)

    text, *others = (without_scratch_names(output.code) for output in outputs)
    inputs = users_inputs(builder, {path for output in outputs for path in output.inputs.digests})
    for path in inputs:
        if path not in outputs[0].inputs.digests:
            text += b'# 1 "%s"\n' % os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    text += f"/* The host side and the other targets: {make_key(*others)} */\n".encode()
    return Preprocessed(text, without_suppressed_warnings(diagnostics, builder.options), inputs)
