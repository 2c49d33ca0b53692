"""Host IR to an object, which also holds the bundle and the object's record."""

from __future__ import annotations

import os

from fatbin.builder.compilation import Compiler, StageOutput
from fatbin.builder.program.host_command import HostCommand
from fatbin.builder.program.startup import BUNDLE_LABEL
from fatbin.errors import CompileError
from fatbin.formats.host.host_file import FATBINS
from fatbin.formats.host.object_record import ObjectRecord, in_record_section, write_record


def generate_object(compiler: Compiler, command: HostCommand, ir: bytes, bundle: bytes, record: ObjectRecord) -> bytes:
    """`bundle` is empty if the IR registers none."""
    stored = write_record(record)

    def generate() -> StageOutput:
        assembly = in_record_section(_incbin(compiler, stored))
        if bundle:
            assembly += f'.pushsection {FATBINS},"a"\n.balign 8\n{BUNDLE_LABEL}:\n'
            assembly += f"{_incbin(compiler, bundle)}\n.popsection\n"
        return compiler.run_on_ir(command.to_object(), ir + _module_asm(assembly))

    output = compiler.cached(compiler.key("host backend", command, command.to_object(), ir, bundle, stored), generate)
    if not output.code:
        raise CompileError(f"the host code does not build\n{output.log.rstrip()}")
    return output.code


def _module_asm(assembly: str) -> bytes:
    """LLVM IR escapes a byte as a backslash and two hex digits."""
    escaped = "".join(f"\\{byte:02x}" for byte in assembly.encode())
    return f'module asm "{escaped}"\n'.encode()


def _incbin(compiler: Compiler, content: bytes) -> str:
    path = "".join(f"\\{byte:03o}" for byte in os.fsencode(compiler.file_with(content)))
    return f'.incbin "{path}"'
