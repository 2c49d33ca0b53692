"""One CUDA source to unoptimised LLVM IR: as text, or as bitcode if it is to be linked with others."""

from __future__ import annotations

import os
import re
import threading
from dataclasses import replace

from fatbin.builder.command import ClangCommand, hide_folders
from fatbin.builder.compilation import Compiler, StageOutput
from fatbin.builder.headers import HostHeaders, extra_folders, extras_for, extras_included_by, host_headers
from fatbin.builder.precompiled import Precompiler
from fatbin.builder.sources import Source
from fatbin.support.files import read_file, write_file
from fatbin.toolchain.resolver import Toolchain

_NOT_FOUND = re.compile(r"fatal error: '([^']+)' file not found")


class _Attempt:
    """All that may change from one try at a source to the next."""

    def __init__(self, command: ClangCommand, extras: frozenset[str]) -> None:
        self.command = command
        #: The packages of headers, such as cuRAND's, that the source needs.
        self.extras = extras
        #: What clang is to read in place of each of these files.
        self.patched: dict[str, bytes] = {}


class Frontend:
    def __init__(self, compiler: Compiler, toolchain: Toolchain) -> None:
        self._compiler = compiler
        self._toolchain = toolchain
        self._precompiler = Precompiler(compiler)
        self._lock = threading.Lock()
        self._host_headers: HostHeaders | None = None

    def compile(self, command: ClangCommand, source: Source, link_index: int | None = None) -> StageOutput:
        """`link_index` is the source's place among those to be linked, or None if it stands alone."""
        host = self._host(command)
        flags = [*command.cuda(host, (), linked=link_index is not None), *_flags_after_prelude(command)]
        key = self._compiler.key("frontend", command, flags, host.folders, source.path, link_index, source.content)
        return self._compiler.cached(key, lambda: self._compile_with_retries(command, source, link_index))

    def _host(self, command: ClangCommand) -> HostHeaders:
        with self._lock:
            self._host_headers = self._host_headers or host_headers(command.clang, self._toolchain)
            return self._host_headers

    def _compile_with_retries(self, command: ClangCommand, source: Source, link_index: int | None) -> StageOutput:
        """Try again for as long as the error is one that we can cure: with more headers, newer PTX, or a patch."""
        from fatbin.builder.source_patches import patches_for, quotes_a_patch

        attempt = _Attempt(command, extras_included_by(source.content))
        newest = replace(command, newest_isa=True)
        before_patches = None
        warnings = ""
        while True:
            output = self._run(attempt, source, link_index)
            if output.code:
                return output.after(warnings)
            if lacking := extras_for(_NOT_FOUND.findall(output.log)) - attempt.extras:
                attempt.extras |= lacking
            elif output.needs_newer_ptx and newest.isa > attempt.command.isa:
                attempt.command = newest
            elif patches := patches_for(output.log, attempt.patched):
                before_patches = before_patches or output
                attempt.patched |= patches.files
                warnings += patches.warnings
            elif before_patches and quotes_a_patch(output.log):  # That error would mean nothing to the user.
                return before_patches
            else:
                return output

    def _run(self, attempt: _Attempt, source: Source, link_index: int | None) -> StageOutput:
        command = attempt.command
        host = self._host(command)
        own_folders = [*command.options.include_folders, *command.options.system_folders]
        extras = extra_folders(attempt.extras, command.toolkit, own_folders, self._toolchain)
        flags = command.cuda(host, extras, linked=link_index is not None)
        search = command.search_path(host, extras)
        leading_includes = () if command.options.pre_includes else source.leading_includes
        header = self._precompiler.header(command, flags, search, leading_includes)
        if not header.output.code and leading_includes:  # Let the error come from the source's own #include.
            header = self._precompiler.header(command, flags, search, ())
        if not header.output.code:
            return header.output

        folder = self._compiler.new_folder()
        source_folder = os.path.dirname(source.path)
        flags += ["-Xclang", "-include-pch", "-Xclang", header.path, "-Xclang", "-fno-validate-pch"]
        flags += _flags_after_prelude(command)
        flags += hide_folders([source_folder])
        for number, (path, content) in enumerate(attempt.patched.items()):
            write_file(f"{folder}/patch{number}", content)
            flags += ["-Xclang", "-remap-file", "-Xclang", f"{path};{folder}/patch{number}"]
        if link_index is None:
            flags += ["-emit-llvm", "-S"]
        else:
            flags += [f"-cuid={link_index}", "-emit-llvm", "-c"]
        output = self._compiler.run([*flags, source.path], folder, [*search, source_folder], header.output.inputs)
        # The key holds the source as it was read when the build began.
        cacheable = output.cacheable and header.output.cacheable and read_file(source.path) == source.content
        return output._replace(cacheable=cacheable)


def _flags_after_prelude(command: ClangCommand) -> list[str]:
    flags = [f"-D{macro}" for macro in command.late_macros]
    for header in command.options.pre_included_headers:
        flags += ["-Xclang", "-include", "-Xclang", header]  # clang's driver would look for a .pch beside it.
    return flags
