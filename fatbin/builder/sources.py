"""The inputs of a build."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.errors import InputError, reading
from fatbin.formats.device import ptx
from fatbin.support.files import StrPath, absolute_path, read_file
from fatbin.support.text import first_few

_LANGUAGES = {".cu": "cuda", ".cuh": "cuda", ".cpp": "cuda", ".cc": "cuda", ".ll": "ir", ".bc": "ir", ".ptx": "ptx"}


class Source(NamedTuple):
    name: str
    #: "cuda", "ir" or "ptx".
    language: str
    content: bytes

    @property
    def path(self) -> str:
        return absolute_path(self.name)


def name_of(sources: Sequence[Source]) -> str:
    """What messages call the module that they make."""
    return first_few([sources[0].name], len(sources))


def bundle_name(first_source: str) -> str:
    return os.path.splitext(os.path.basename(first_source))[0] + ".fatbin"


def sources_in_current_folder() -> list[str]:
    found = sorted(name for name in os.listdir() if name.endswith(".cu") and not name.startswith("."))
    if not found:
        raise InputError(
            f"there is no .cu file in {os.getcwd()}; name the sources, as in `fatbin build kernels/saxpy.cu`"
        )
    return found


def read_sources(paths: Sequence[StrPath]) -> list[Source]:
    names = {absolute_path(path): os.fspath(path) for path in paths or sources_in_current_folder()}
    sources = [read_source(name) for name in names.values()]
    alone = next((source for source in sources if source.language == "ptx"), None)
    if alone and len(sources) > 1:
        raise InputError(f"{alone.name} is PTX, which cannot be linked with other sources; build it alone")
    return sources


def read_source(name: str, language: str | None = None) -> Source:
    """Its name gives its language, unless `language` does."""
    content = read_file(name)
    language = language or _LANGUAGES.get(os.path.splitext(name)[1].lower())
    if language is None:
        advice = "; `fatbin pack` joins cubins and bundles" if name.endswith((".cubin", ".fatbin")) else ""
        raise InputError(f"{name}: a source has to be a .cu, .ptx, .ll or .bc file{advice}")
    if language == "ptx":
        with reading(name):
            content = ptx.from_file(content)
            ptx.read_header(content)
    elif language == "cuda" and b"\0" in content[:64]:
        raise InputError(f"{name} is binary or UTF-16, and clang reads neither; save it as UTF-8")
    return Source(name, language, content)
