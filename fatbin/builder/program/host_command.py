"""clang's command lines for the host side of a CUDA source."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields, replace

from fatbin.builder.command import PLAIN_DIAGNOSTICS, ClangCommand
from fatbin.builder.options import PER_THREAD_STREAM
from fatbin.builder.program import host_warnings, symbol_linkage
from fatbin.builder.sources import Source
from fatbin.builder.user_text import user_files

#: Flags that GCC takes, and that clang knows to have no effect of its own.
_QUIET = ("-Wno-unused-command-line-argument", "-Wno-ignored-optimization-argument", "-Wno-unknown-warning-option")
_CLOCK_MACROS = (b"__DATE__", b"__TIME__", b"__TIMESTAMP__")


@dataclass(frozen=True)
class HostCommand(ClangCommand):
    """Its `target` is the program's oldest, and its `clang_flags` include the host's."""

    @classmethod
    def from_device_command(cls, oldest: ClangCommand) -> HostCommand:
        """Return the host command that matches the oldest target's."""
        options = oldest.options
        assert options.program
        values = {field.name: getattr(oldest, field.name) for field in fields(oldest)}
        given = options.program.host_flags
        host_flags = (*given, *host_warnings.gcc_compatibility_flags(given))
        host_options = replace(options, clang_flags=(*options.clang_flags, *host_flags))
        return replace(cls(**values), options=host_options)

    def emit_ir(self, link_id: str | None) -> list[str]:
        """clang registers kernels only if it is given a bundle. `startup` puts the real one in place of this file."""
        return ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", os.devnull, *super().emit_ir(link_id)]

    def to_object(self) -> list[str]:
        """A command that lacks only its input, which is IR, and its output."""
        return [*self.clang.command, *PLAIN_DIAGNOSTICS, *_QUIET, "-c", *self.options.clang_flags, "-w", "-xir"]

    def reads_the_clock(self, source: Source) -> bool:
        files = user_files(source, self.user_folders)
        return any(macro in file.text for file in files for macro in _CLOCK_MACROS)

    @property
    def _side_flags(self) -> list[str]:
        flags = ["--cuda-host-only", f"--cuda-path={self.toolkit.root}", "--no-offload-new-driver"]
        flags += [*PLAIN_DIAGNOSTICS, *_QUIET, "-ffp-contract=fast"]  # As GCC does.
        if any(macro.startswith(PER_THREAD_STREAM) for macro in self.options.macros):
            # A launch has to call the renamed function too. clang's driver passes this on only for HIP.
            flags += ["-Xclang", "-fgpu-default-stream=per-thread"]
        if self.options.program and self.options.program.hides_device_entities:
            flags += symbol_linkage.MARK_EXPLICIT_VISIBILITY
        return flags
