"""What tools this machine has, and which pinned parts a list of targets takes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.targets.target import Target
from fatbin.toolchain import tools
from fatbin.toolchain.parts import CLANG, Part, parts
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain


class Tool(NamedTuple):
    name: str
    version: str
    #: "named", "fetched", "not fetched" or "installed".
    state: str
    path: str | None
    download: int | None = None


def list_tools() -> list[Tool]:
    """The pinned parts, then the machine's own."""
    found = [
        Tool(
            p.name,
            p.version,
            "fetched" if p.fetched else "not fetched",
            p.folder if p.fetched else None,
            p.download_size,
        )
        for p in parts().values()
    ]
    named = [tools.clang_at(name, "named")] if (name := os.environ.get("FATBIN_CLANG")) else []
    found += [Tool("clang", clang.version, clang.origin, clang.path) for clang in (*named, *tools.installed_clangs())]
    toolkits = Toolchain(Runner()).at_hand()
    return found + [Tool("cuda", kit.release, kit.origin, kit.root) for kit in toolkits if kit.origin != "fetched"]


def parts_for(targets: Sequence[Target]) -> list[Part]:
    """Those that a machine with no tools of its own would fetch."""
    toolchain = Toolchain(Runner())
    versions = {version for target in targets for version in toolchain.pinned_choice(target)}
    return [parts()[name] for name in (CLANG, *(f"cuda-{version}" for version in sorted(versions))) if name in parts()]
