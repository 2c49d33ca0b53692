"""The precompiled header: our prelude, and the library headers that a source starts with.

Most of a compile goes on these. The result differs a little without this step, so it is never skipped.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.builder.command import ClangCommand, hide_folders
from fatbin.builder.compilation import PREFIX_HEADER, Compiler, StageOutput, output_in
from fatbin.support.cache import make_key
from fatbin.support.files import write_file

#: The header is cached as a file of its own, so its cached `StageOutput` holds only this in place of code.
_MADE = b"made"


class PrecompiledHeader(NamedTuple):
    #: It lies in the build's own folder, because another build may trim it from the cache at any moment.
    path: str
    #: Its `code` is empty if clang refused.
    output: StageOutput


class Precompiler:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._made: dict[str, PrecompiledHeader] = {}

    def header(
        self, command: ClangCommand, flags: Sequence[str], search: Sequence[str], includes: Sequence[str]
    ) -> PrecompiledHeader:
        text = _prefix_text(command, includes)
        key = self._compiler.key("precompiled", command, flags, search, text)
        if key not in self._made:
            self._made[key] = self._from_cache_or_clang(key, flags, search, text)
        return self._made[key]

    def _from_cache_or_clang(
        self, key: str, flags: Sequence[str], search: Sequence[str], text: bytes
    ) -> PrecompiledHeader:
        cache = self._compiler.cache
        file_key = make_key(key, "file")
        folder = self._compiler.new_folder()
        path = output_in(folder)

        def make() -> StageOutput:
            prefix = f"{folder}/{PREFIX_HEADER}"
            write_file(prefix, text)
            emit = ["-S", "-Xclang", "-emit-pch", "-fpch-instantiate-templates"]
            emit += ["-Xclang", f"-fmodules-embed-file={prefix}"]  # The result outlives the folder.
            output = self._compiler.run([*flags, *emit, *hide_folders([folder]), prefix], folder, search)
            if not output.code:
                return output
            is_stored = output.cacheable and cache.put_file(file_key, output.code)
            return output._replace(code=_MADE, cacheable=is_stored)

        output = self._compiler.cached(key, make)
        came_from_cache = bool(output.code) and not os.path.exists(path)
        if came_from_cache and not cache.copy_file(file_key, path):
            output = make()
        return PrecompiledHeader(path, output)


def _prefix_text(command: ClangCommand, includes: Sequence[str]) -> bytes:
    lines = ["#include <fatbin_prelude.h>"]
    if includes:  # They have to see the user's macros.
        for macro in command.late_macros:
            name, equals, value = macro.partition("=")
            lines.append(f"#define {name} {value if equals else 1}")
    lines += [f"#include <{name}>" for name in includes]
    return "".join(f"{line}\n" for line in lines).encode()
