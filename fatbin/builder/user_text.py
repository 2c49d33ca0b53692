"""The user's own text in a compilation, read without clang: the source, and its headers in the user's folders.

`prelude` and `sharing` save work on a source whose every identifier is known. This over-approximates: conditionals are
not evaluated, and comments are not skipped. `frontend` still checks it against the files that clang read.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from fatbin.builder.has_include import join_continued_lines
from fatbin.builder.inputs import Snapshot
from fatbin.builder.sources import Source
from fatbin.errors import InputError
from fatbin.support.files import absolute_unresolved, read_file

_INCLUDE = re.compile(rb'#\s*(?:include|import)(?P<next>\w*)\s*(?:"(?P<quoted>[^"\n]+)"|<(?P<angled>[^>\n]+)>)?')
#: A name can be made by pasting, and a directive can be spelled in ways that `_INCLUDE` misses.
_HIDES_NAMES = re.compile(rb"##|#\s*/\*|%:|\?\?[=/]")
#: Library headers that are the same for every target, and need no part of the prelude.
PLAIN_HEADERS = frozenset(
    {"cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h", "vector_types.h"}
    | {"assert.h", "float.h", "limits.h", "math.h", "stddef.h", "stdint.h", "stdio.h", "stdlib.h", "string.h"}
    | {"cassert", "cfloat", "climits", "cmath", "cstddef", "cstdint", "cstdio", "cstdlib", "cstring", "stdbool.h"}
)


class UserFile(NamedTuple):
    path: str
    #: Its continued lines are joined.
    text: bytes
    #: The headers that it includes from outside the user's folders. One whose name is computed is "".
    library_headers: list[str]


class UserIdentifiers(NamedTuple):
    """Every name that a source can use."""

    names: frozenset[str]
    #: The files that they come from.
    paths: frozenset[str]

    def covers(self, inputs: Snapshot, folders: Sequence[str]) -> bool:
        """Whether clang read no other file from `folders`, such as one that shadows a header of the prelude's."""
        prefixes = tuple(absolute_unresolved(f"{folder}/") for folder in folders)
        return all(path in self.paths for path in inputs.digests if path.startswith(prefixes))


def user_files(source: Source, folders: Sequence[str]) -> Iterator[UserFile]:
    """The source, and then each header that it may include from beside itself or from `folders`. It is lazy."""
    waiting = [(source.path, source.content)]
    seen = {_place_of(source.path)}
    while waiting:
        path, content = waiting.pop()
        text = join_continued_lines(content)
        library_headers = []
        for match in _INCLUDE.finditer(text):
            name = os.fsdecode(match["quoted"] or match["angled"] or b"")
            places = [os.path.dirname(path), *folders] if match["quoted"] else folders
            found = list(filter(os.path.isfile, (absolute_unresolved(os.path.join(place, name)) for place in places)))
            if not found or match["next"]:  # `#include_next` passes over some that were found.
                library_headers.append(name)
            for header in found:
                if (place := _place_of(header)) not in seen:
                    seen.add(place)
                    with suppress(InputError):  # clang reports it, if it is really included.
                        waiting.append((header, read_file(header)))
        yield UserFile(path, text, library_headers)


def _place_of(path: str) -> tuple[str, str]:
    """A link to a header is not that header's equal, since its quoted includes are looked for beside the link."""
    folder, name = os.path.split(path)
    return os.path.realpath(folder), name


def user_identifiers(source: Source, folders: Sequence[str], macros: bytes) -> UserIdentifiers | None:
    """None if the source may use a name that neither its own text nor `macros` holds."""
    files = []
    for file in user_files(source, folders):
        if _HIDES_NAMES.search(file.text) or not PLAIN_HEADERS.issuperset(file.library_headers):
            return None
        files.append(file)
    if _HIDES_NAMES.search(macros):
        return None
    text = b"\n".join([macros, *(file.text for file in files)])
    names = frozenset(name.decode() for name in set(re.findall(rb"[A-Za-z_]\w*", text)))
    return UserIdentifiers(names, frozenset(file.path for file in files))
