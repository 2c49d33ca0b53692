"""What the steps of one `fatbin nvcc` command share, once its runtime and its targets are settled."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fatbin.builder.compilation import Compiler
from fatbin.builder.diagnostics import Diagnostic
from fatbin.builder.options import BuildOptions
from fatbin.errors import CompileError
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.sdk.code_options import build_options
from fatbin.sdk.command_line import CommandLine
from fatbin.sdk.installation import Installation
from fatbin.support.files import write_file
from fatbin.targets.gencode import Gencodes


@dataclass
class CommandState:
    line: CommandLine
    installation: Installation
    #: What CUDA sources are compiled for.
    gencodes: Gencodes
    compiler: Compiler
    #: Takes what belongs on standard output.
    write: Callable[[bytes], None]

    @cached_property
    def options(self) -> BuildOptions:
        return build_options(self.line, self.installation)

    def report(self, name: str, diagnostics: Sequence[Diagnostic], notes: Sequence[str] = ()) -> None:
        """Pass on what the builder said of `name`. Raise if it warned, and warnings are errors."""
        progress = self.compiler.runner.progress
        for diagnostic in diagnostics:
            progress.diagnostic(str(diagnostic))
        for note in notes:
            progress.note(note)
        if "all-warnings" in self.line.values("Werror") and any(item.severity == "warning" for item in diagnostics):
            raise CompileError(f"{name} has warnings, which -Werror all-warnings makes errors")

    def run_host_tool(self, command: Sequence[str], failure: str, advise: Callable[[], list[str]] = list) -> None:
        """Pass on all that the tool prints. If it fails, raise `failure`, its log and what `advise` says."""
        finished = self.compiler.runner.run(command)
        self.write(finished.output)
        if not finished.ok:
            raise CompileError("\n".join([failure, finished.log.rstrip(), *advise()]))
        if finished.log:
            self.compiler.runner.progress.diagnostic(finished.log.rstrip())

    def keep(self, stem: str, bundle: BundleFile | None) -> None:
        """With -keep, write the bundle and its images."""
        if bundle is None or not self.line.has("keep", "save-temps"):
            return
        start = os.path.join(self.line.last("keep-dir") or "", stem)
        write_file(f"{start}.fatbin", bundle.data)
        for image in bundle.images:
            write_file(f"{start}.{image.target}.{image.kind}", image.read())
