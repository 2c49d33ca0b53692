"""One try at a CUDA source for one target: its command lines, with a precompiled header or without.

`frontend` decides what to try, and what to change when a try fails.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fatbin.builder.clang_log import PRECOMPILED_INCLUDES, blames_the_source, with_source_lines
from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput
from fatbin.builder.inputs import NO_INPUTS, Snapshot
from fatbin.builder.options import macro_name
from fatbin.builder.precompiled import Precompiler, Prefix, split_source
from fatbin.builder.prelude import PreludePart, definitions, prelude_text
from fatbin.builder.sources import Source
from fatbin.support.files import read_file


class Attempt(NamedTuple):
    command: ClangCommand
    source: Source
    #: The source's name among those to be linked, or None if it stands alone.
    link_id: str | None
    omitted_parts: frozenset[PreludePart]
    #: The include folders of the packages, such as cuRAND, that the source needs.
    extra_folders: Sequence[str] = ()
    #: What clang is to read in place of each of these files.
    patched: Mapping[str, bytes] = {}

    @property
    def leading_includes(self) -> bytes:
        """The source's `#include` lines that can be precompiled."""
        can_be_replaced = ";" not in self.source.path  # `-remap-file` splits its argument there.
        comes_first = not self.command.options.pre_includes
        return split_source(self.source.content).includes if can_be_replaced and comes_first else b""

    @property
    def prefix(self) -> Prefix:
        """The text to precompile. The user's macros are in it only if library headers follow, which may read them."""
        text = prelude_text(self.omitted_parts)
        if includes := self.leading_includes:
            text += definitions(self.command.late_macros) + f'#line 1 "{PRECOMPILED_INCLUDES}"\n'.encode() + includes
        return Prefix(self.command, self._flags(), self.command.search_path(self.extra_folders), text)

    def compile(self, compiler: Compiler, precompiler: Precompiler) -> StageOutput:
        """To IR as text."""
        action = self.command.emit_ir(self.link_id)
        output = self._run_precompiled(compiler, precompiler, action)
        return output or self._run(compiler, self._prelude_flags(compiler), action, self.patched)

    def preprocess(self, compiler: Compiler) -> StageOutput:
        return self._run(compiler, self._prelude_flags(compiler), ["-E"], self.patched)

    def _flags(self, leading_flags: Sequence[str] = ()) -> list[str]:
        return self.command.cuda(self.extra_folders, leading_flags, linked=self.link_id is not None)

    def _prelude_flags(self, compiler: Compiler) -> list[str]:
        """The macros are on the command line too, for a user's `-imacros`, which clang reads before any `-include`."""
        own = self.command.options.late_macros
        text = prelude_text(self.omitted_parts, hidden_macros=own) + definitions(self.command.late_macros)
        flags = [flag for macro in own for flag in (f"-U{macro_name(macro)}", f"-D{macro}")]
        return [*flags, "-include", compiler.file_with(text)]

    def _run_precompiled(self, compiler: Compiler, precompiler: Precompiler, action: list[str]) -> StageOutput | None:
        """None if there is no header to use, or if the header may be why clang failed."""
        prefix = self.prefix
        header = precompiler.header(prefix) if precompiler.request(prefix, self.source.path) else None
        if header is None:
            return None
        holds_a_remapped_file = header.inputs.digests.keys() & {self.source.path, *self.patched}
        if holds_a_remapped_file:
            return None
        leading_flags = ["-Xclang", "-include-pch", "-Xclang", header.path]
        patched = dict(self.patched)
        if self.leading_includes:
            patched[self.source.path] = split_source(patched.get(self.source.path, self.source.content)).rest
        else:
            leading_flags += ["-include", compiler.file_with(definitions(self.command.late_macros))]
        output = self._run(compiler, leading_flags, action, patched, header.inputs)
        if not output.code and not blames_the_source(output.log):
            return None
        return output._replace(log=with_source_lines(output.log, split_source(self.source.content).lines))

    def _run(
        self,
        compiler: Compiler,
        leading_flags: list[str],
        action: list[str],
        patched: Mapping[str, bytes],
        base: Snapshot = NO_INPUTS,
    ) -> StageOutput:
        source_folder = os.path.dirname(self.source.path)
        line = [*self._flags(leading_flags), *self.command.source_name_flags(self.source)]
        for header in self.command.options.pre_included_headers:
            line += ["-Xclang", "-include", "-Xclang", header]  # clang's driver would look for a .pch beside it.
        for path, content in patched.items():
            line += ["-Xclang", "-remap-file", "-Xclang", f"{path};{compiler.file_with(content)}"]
        search = [*self.command.search_path(self.extra_folders), source_folder]
        output = compiler.run(self.command, [*line, *action, self.source.path], search, base)
        # The key holds the source as it was read when the build began.
        return output._replace(cacheable=output.cacheable and read_file(self.source.path) == self.source.content)
