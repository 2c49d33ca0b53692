"""The precompiled header: our prelude, and the library headers that a source starts with.

It only saves time: `passes.canonical_order` removes its traces from the IR. To make one costs two compiles, so it is
made when the same text is asked for a second time, by a later build or by another source.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.builder.command import ClangCommand
from fatbin.builder.compilation import Compiler, StageOutput
from fatbin.builder.inputs import Snapshot
from fatbin.builder.options import BuildOptions
from fatbin.support.cache import make_key
from fatbin.support.files import absolute_unresolved, write_file
from fatbin.support.once import Once

#: The header is cached as a file of its own, so its cached `StageOutput` holds only this in place of code.
_MADE = b"made"
_COMMENT = rb"//[^\n\r\\]*[\n\r]|/\*(?:[^*\\]|\*(?!/))*\*/"
#: Toolkit and standard headers, which are slow to parse and rarely edited. cuRAND's are not among them, because they
#: define a `__constant__` table that clang drops if it is precompiled.
_LIBRARY_HEADER = (
    rb"(?:cub|thrust|cuda|cooperative_groups)/[\w/.]+|[a-z_]+|"
    rb"(?:cuda|cuda_runtime(?:_api)?|cuda_[fb][fp]\d+|cuda_pipeline|cooperative_groups|mma|"
    rb"device_launch_parameters|assert|float|limits|math|std(?:arg|bool|def|int|io|lib)|string|time)\.h"
)
_LEADING_INCLUDE = re.compile(
    rb"(?:\s|\xef\xbb\xbf|%s)*(?P<directive>#[ \t]*include[ \t]*<(?:%s)>)(?=[ \t]*(?://|[\r\n]))"
    % (_COMMENT, _LIBRARY_HEADER)
)
#: Flags for warnings, macros and host code. With others, such as `-include`, the header could change the output.
_HARMLESS_FLAG = re.compile(r"-(?:W(?![alp],)|w$|[DU].|std=|O|m(?!llvm)|pthread$|f(?:PI[CE]|pi[ce]|visibility))")
#: The subfolders of a user's include folder that may be a copy of a library, each with a file that shows that it is.
#: The toolkit's headers lie in the include folder itself.
_LIBRARY_COPIES = {
    "": "cuda_runtime.h",
    "cub/": "version.cuh",
    "thrust/": "version.h",
    "cuda/": "std/version",
    "nv/": "target",
}


class SplitSource(NamedTuple):
    #: The `#include` lines for library headers that come before anything else.
    includes: bytes
    #: The number of each of those lines in the source.
    lines: list[int]
    #: The source with spaces in place of those lines, so that no header is read twice.
    rest: bytes


def split_source(content: bytes) -> SplitSource:
    includes = b""
    lines = []
    rest = bytearray(content)
    position = 0
    while match := _LEADING_INCLUDE.match(content, position):
        includes += match["directive"] + b"\n"
        start, position = match.span("directive")
        rest[start:position] = b" " * (position - start)
        lines.append(len(content[:position].splitlines()))
    return SplitSource(includes, lines, bytes(rest))


class Prefix(NamedTuple):
    """Text to precompile, and how."""

    command: ClangCommand
    flags: Sequence[str]
    search: Sequence[str]
    text: bytes


class PrecompiledHeader(NamedTuple):
    #: It lies in the build's own folder, because another build may trim it from the cache at any moment.
    path: str
    inputs: Snapshot


class Precompiler:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._headers: Once[PrecompiledHeader | None] = Once()
        self._asked_before: Once[bool] = Once()

    def request(self, prefix: Prefix, source_path: str) -> bool:
        """Record in the cache that a source starts with `prefix`. Return whether it is now worth precompiling."""
        if not _can_precompile(prefix.command.options):
            return False
        cache = self._compiler.cache
        key = make_key(self._key(prefix), "asked for")

        def note() -> bool:
            if cache.get(key) is not None:
                return True
            cache.put(key, b"")
            return False

        return self._asked_before.get((key, source_path), note)

    def header(self, prefix: Prefix) -> PrecompiledHeader | None:
        """None if the text reads a header of the user's, or if clang has a message, which must not get lost."""
        key = self._key(prefix)
        return self._headers.get(key, lambda: self._load_or_make(key, prefix))

    def _key(self, prefix: Prefix) -> str:
        return self._compiler.key("precompiled", prefix.command, prefix.flags, prefix.search, prefix.text)

    def _load_or_make(self, key: str, prefix: Prefix) -> PrecompiledHeader | None:
        path = f"{self._compiler.new_folder()}/header.pch"
        output = self._compiler.cached(key, lambda: self._make_and_store(key, prefix, path))
        came_from_cache = bool(output.code) and not os.path.exists(path)
        if came_from_cache and not self._compiler.cache.copy_file(_file_key(key, output.inputs), path):
            output = self._make_and_store(key, prefix, path)  # The file was trimmed, and its record was not.
        return PrecompiledHeader(path, output.inputs) if output.code else None

    def _make_and_store(self, key: str, prefix: Prefix, path: str) -> StageOutput:
        """Write the header to `path` and to the cache. The result's code is `_MADE`, or empty if it is unusable."""
        output = self._precompile(prefix)
        is_clean = output.code and output.cacheable and not output.log
        if not is_clean or _reads_user_header(output.inputs, prefix.command):
            return output._replace(code=b"")
        write_file(path, output.code)
        is_stored = self._compiler.cache.put_file(_file_key(key, output.inputs), output.code)
        return output._replace(code=_MADE, cacheable=is_stored)

    def _precompile(self, prefix: Prefix) -> StageOutput:
        text_file = self._compiler.file_with(prefix.text)
        emit = ["-S", "-Xclang", "-emit-pch", "-fpch-instantiate-templates"]
        emit += ["-Xclang", "-fno-pch-timestamp"]  # We compare content, so a header that is only touched is the same.
        emit += ["-Xclang", f"-fmodules-embed-file={text_file}"]  # The result outlives that file.
        return self._compiler.run(prefix.command, [*prefix.flags, *emit, text_file], prefix.search)


def _can_precompile(options: BuildOptions) -> bool:
    # Full debug information describes declarations that a precompiled header never hands to the compiler.
    if options.full_debug or os.environ.get("CCC_OVERRIDE_OPTIONS"):
        return False
    return all(map(_HARMLESS_FLAG.match, options.clang_flags))


def _file_key(key: str, inputs: Snapshot) -> str:
    return make_key(key, inputs.digests, inputs.layout, inputs.aliases)


def _reads_user_header(inputs: Snapshot, command: ClangCommand) -> bool:
    """A user's header may define a variable that only host code uses, which clang drops if it is precompiled."""
    folders = tuple(absolute_unresolved(f"{folder}/") for folder in command.user_folders)
    libraries = tuple(
        folder + part
        for folder in folders
        for part, marker in _LIBRARY_COPIES.items()
        if os.path.exists(folder + part + marker)
    )
    return any(path.startswith(folders) and not path.startswith(libraries) for path in inputs.digests)
