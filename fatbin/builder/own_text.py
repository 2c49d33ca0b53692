"""The user's own text in a compilation, read without clang: the source, and its headers in the user's folders.

`prelude` and `sharing` save work on a source whose every name is known. No conditional is evaluated and no comment is
skipped, so this finds too much and never too little. `frontend` still checks it against the files that clang read.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from fatbin.builder.has_include import join_continued_lines
from fatbin.builder.inputs import Snapshot, as_watched
from fatbin.builder.sources import Source
from fatbin.errors import InputError
from fatbin.support.files import read_file

_INCLUDE = re.compile(rb'#\s*(?:include|import)\w*\s*(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>)?')
#: A name can be made by pasting, and a directive can be spelled in ways that `_INCLUDE` misses.
_HIDES_NAMES = re.compile(rb"##|#\s*/\*|%:|\?\?[=/]")
#: Library headers that are the same for every target, and need no part of the prelude.
_PLAIN_HEADER = re.compile(
    r"(?:cuda|cuda_runtime|cuda_runtime_api|device_launch_parameters|vector_types|float|limits|stdbool)\.h"
    r"|(?:assert|math|stddef|stdint|stdio|stdlib|string)\.h|c(?:assert|float|limits|math|stddef|stdint|stdio|stdlib|string)"
)


class OwnFile(NamedTuple):
    path: str
    #: Its continued lines are joined.
    text: bytes
    #: The headers that it includes from outside the user's folders. One whose name is computed is "".
    library_headers: list[str]


class OwnNames(NamedTuple):
    """Every name that a source can use."""

    names: frozenset[str]
    #: The files that they come from.
    paths: frozenset[str]

    def covers(self, inputs: Snapshot, folders: Sequence[str]) -> bool:
        """Whether clang read no other file from `folders`, such as one that shadows a header of the prelude's."""
        prefixes = tuple(as_watched(f"{folder}/") for folder in folders)
        return all(path in self.paths for path, _, _ in inputs.files if path.startswith(prefixes))


def own_files(source: Source, folders: Sequence[str]) -> Iterator[OwnFile]:
    """The source, and then each header that it may include from beside itself or from `folders`. It is lazy."""
    waiting = [(source.path, source.content)]
    seen = {os.path.realpath(source.path)}
    while waiting:
        path, content = waiting.pop()
        text = join_continued_lines(content)
        library_headers = []
        for match in _INCLUDE.finditer(text):
            name = os.fsdecode(match["quoted"] or match["angled"] or b"")
            places = [os.path.dirname(path), *folders] if match["quoted"] else folders
            found = list(filter(os.path.isfile, (as_watched(os.path.join(place, name)) for place in places)))
            if not found:
                library_headers.append(name)
            for header in found:
                if (real := os.path.realpath(header)) not in seen:
                    seen.add(real)
                    with suppress(InputError):  # clang reports it, if it is really included.
                        waiting.append((header, read_file(header)))
        yield OwnFile(path, text, library_headers)


def own_names(source: Source, folders: Sequence[str], macros: bytes) -> OwnNames | None:
    """None if the source may use a name that neither its own text nor `macros` holds."""
    files = []
    for file in own_files(source, folders):
        if _HIDES_NAMES.search(file.text) or not all(map(_PLAIN_HEADER.fullmatch, file.library_headers)):
            return None
        files.append(file)
    if _HIDES_NAMES.search(macros):
        return None
    text = b"\n".join([macros, *(file.text for file in files)])
    names = frozenset(name.decode() for name in set(re.findall(rb"[A-Za-z_]\w*", text)))
    return OwnNames(names, frozenset(file.path for file in files))
