"""PTX to a cubin, with the oldest ptxas and the lowest ISA version that will do. Both widen the drivers served."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from fatbin.formats.device import ptx
from fatbin.support.cache import Cache
from fatbin.targets.arch_list import buildable
from fatbin.targets.tables import architectures, ptx_isa_of, releases
from fatbin.targets.target import Target, Version
from fatbin.toolchain.process import ToolCrashError
from fatbin.toolchain.ptxas import INPUT_NAME, assemble
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.toolkit import Toolkit

_NEEDS_ISA = re.compile(r"(?:requires|Requires) PTX ISA (?:\.version |version )?(\d+\.\d+)")
_NEEDS_OTHER_TARGET = re.compile(r"requires \.target|not supported on \.target")
#: The ISA versions from before the first release in our table.
_OLD_VERSIONS = "3.1 3.2 4.0 4.1 4.2 4.3 5.0 6.0 6.1 6.2 6.3 6.4"


class OldestAssembly(NamedTuple):
    #: It is empty if no ptxas took the code, and `log` is then the last one's.
    cubin: bytes
    #: The PTX, labelled with the version that was tried.
    ptx: bytes
    log: str
    toolkit: Toolkit | None


def assemble_oldest(
    text: bytes, ptx_target: Target, target: Target, flags: Sequence[str], toolchain: Toolchain, cache: Cache
) -> OldestAssembly:
    """Assemble `text`, relabelled as `ptx_target`, for `target`."""

    def attempt(toolkit: Toolkit, version: Version) -> OldestAssembly:
        labelled = ptx.with_header(text, version, ptx_target)
        assembly = assemble(toolkit, labelled, target, flags, toolchain.runner, cache)
        return OldestAssembly(assembly.cubin, labelled, _quote_lines(assembly.log, labelled), toolkit)

    written = ptx.read_header(text).isa
    isa = architectures()[ptx_target.as_cubin].ptx_isa if ptx_target.as_cubin in buildable() else written
    result = OldestAssembly(b"", text, "", None)
    toolkits = toolchain.assemblers(target, isa)
    while toolkits:
        toolkit = toolkits[0]
        try:
            result = attempt(toolkit, isa)
        except ToolCrashError:
            toolkits = toolkits[1:]
            if not toolkits:
                raise
            continue
        if result.cubin or _NEEDS_OTHER_TARGET.search(result.log):
            return result
        demanded = max(map(Version.parse, _NEEDS_ISA.findall(result.log)), default=isa)
        if demanded > isa:
            isa = demanded
            toolkits = [other for other in toolchain.assemblers(target, isa) if other.version >= toolkit.version]
            continue
        # ptxas does not say what version some syntax needs, so we search among those that it knows.
        if versions := [version for version in _known_versions() if isa < version <= toolkit.ptx_isa]:
            result = _lowest_that_works(partial(attempt, toolkit), versions)
            if result.cubin:
                return result
        if written > toolkit.ptx_isa:
            toolkits = toolchain.assemblers(target, written)
        toolkits = [other for other in toolkits if other.version > toolkit.version]
    return result._replace(log=result.log or f"ptxas fatal : no available ptxas knows PTX ISA {isa}\n")


def _lowest_that_works(attempt: Callable[[Version], OldestAssembly], versions: Sequence[Version]) -> OldestAssembly:
    """If not even the highest works, return its failure."""
    highest = attempt(versions[-1])
    if not highest.cubin:
        return highest
    return attempt(versions[bisect_left(versions, True, key=lambda version: bool(attempt(version).cubin))])


def _known_versions() -> list[Version]:
    return sorted({*map(Version.parse, _OLD_VERSIONS.split()), *(ptx_isa_of(release.cuda) for release in releases())})


def _quote_lines(log: str, text: bytes) -> str:
    """The user never sees the PTX that ptxas refers to, so each message gets the line that it is about."""
    if INPUT_NAME not in log:
        return log
    lines = text.splitlines()

    def quote(match: re.Match[str]) -> str:
        number = int(match["line"])
        code = lines[number - 1].decode("utf-8", "replace") if 0 < number <= len(lines) else ""
        return f"ptxas {match['message']}\n  {number:>5} | {' '.join(code.split())}"

    return re.sub(rf"ptxas {INPUT_NAME}, line (?P<line>\d+); (?P<message>.*)", quote, log)
