"""What tools this machine has, and which pinned parts a list of targets takes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal, NamedTuple

from fatbin.targets.target import Target
from fatbin.toolchain.clang import clang_at, installed_clangs
from fatbin.toolchain.parts import CLANG, Part, parts, pinned_toolkits, runtime_part, toolkit_part
from fatbin.toolchain.process import Runner
from fatbin.toolchain.query import Origin
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.toolkit import supports


class Tool(NamedTuple):
    name: str
    version: str
    state: Origin | Literal["not fetched"]
    path: str | None
    download: int | None = None


def list_tools() -> list[Tool]:
    """The pinned parts, then the machine's own."""
    clangs = installed_clangs()
    if named := os.environ.get("FATBIN_CLANG"):
        clangs.insert(0, clang_at(named, "named"))
    toolkits = [toolkit for toolkit in Toolchain(Runner()).available() if toolkit.origin != "fetched"]
    return [
        *map(_pinned_tool, parts().values()),
        *(Tool("clang", clang.version, clang.origin, clang.path) for clang in clangs),
        *(Tool("cuda", toolkit.release, toolkit.origin, toolkit.root) for toolkit in toolkits),
    ]


def _pinned_tool(part: Part) -> Tool:
    if part.fetched:
        return Tool(part.name, part.version, "fetched", part.folder, part.download_size)
    return Tool(part.name, part.version, "not fetched", None, part.download_size)


def parts_for(targets: Sequence[Target]) -> list[Part]:
    """Those that a machine with no tools of its own would fetch, for a bundle or for a whole program."""
    toolchain = Toolchain(Runner())
    versions = {version for target in targets for version in toolchain.pinned_choice(target)}
    runtimes = [version for version in pinned_toolkits() if supports(version, targets)][-1:]
    names = [CLANG, *map(toolkit_part, sorted({*versions, *runtimes})), *map(runtime_part, runtimes)]
    return [parts()[name] for name in names if name in parts()]
