"""PTX to a cubin, with the oldest ptxas and the lowest ISA version that will do. Both widen the drivers served."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.formats.device import ptx
from fatbin.support.cache import Cache
from fatbin.targets.tables import architectures, ptx_isa_of, releases
from fatbin.targets.target import Target, Version
from fatbin.toolchain.ptxas import INPUT_NAME, Assembly, assemble
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.tools import Toolkit

_DEMAND = re.compile(r"(?:requires|Requires) PTX ISA (?:\.version |version )?(\d+\.\d+)")
_OLD_VERSIONS = "3.1 3.2 4.0 4.1 4.2 4.3 5.0 6.0 6.1 6.2 6.3 6.4"


class Assembled(NamedTuple):
    """`cubin` is empty if no ptxas took the code; `log` is then the last one's."""

    cubin: bytes
    ptx: bytes
    log: str
    toolkit: Toolkit | None


def assemble_oldest(
    text: bytes, code_target: Target, target: Target, flags: Sequence[str], toolchain: Toolchain, cache: Cache
) -> Assembled:
    """Assemble `text`, relabelled as `code_target`, for `target`."""
    written = ptx.read_header(text).isa
    row = architectures().get(code_target.as_cubin)
    isa = row.ptx_isa if row and code_target.number >= 35 else written
    failed = Assembled(b"", text, "", None)
    toolkits = toolchain.assemblers(target, isa)
    while toolkits:
        toolkit = toolkits[0]

        def attempt(version: Version, toolkit: Toolkit = toolkit) -> Assembled:
            labelled = ptx.with_header(text, version, code_target)
            result = assemble(toolkit, labelled, target, flags, toolchain.runner, cache)
            return Assembled(result.cubin, labelled, _quote_lines(result, labelled), toolkit)

        if (result := attempt(isa)).cubin:
            return result
        failed = result
        demanded = max(map(Version.parse, _DEMAND.findall(result.log)), default=isa)
        if re.search(r"requires \.target|not supported on \.target", result.log):
            break
        if demanded > isa:
            isa = demanded
            toolkits = [kit for kit in toolchain.assemblers(target, isa) if kit.version >= toolkit.version]
            continue
        # ptxas does not say what version some syntax needs. If the newest that it knows will do, search below that.
        versions = [version for version in _known_versions() if isa < version <= toolkit.ptx_isa]
        if versions and (failed := attempt(versions[-1])).cubin:
            return attempt(versions[bisect_left(versions, True, key=lambda version: bool(attempt(version).cubin))])
        newer = toolchain.assemblers(target, written) if written > toolkit.ptx_isa else toolkits
        toolkits = [kit for kit in newer if kit.version > toolkit.version]
    return failed if failed.log else failed._replace(log=f"ptxas fatal : no ptxas at hand knows PTX ISA {isa}\n")


def _known_versions() -> list[Version]:
    return sorted({*map(Version.parse, _OLD_VERSIONS.split()), *(ptx_isa_of(release.cuda) for release in releases())})


def _quote_lines(result: Assembly, text: bytes) -> str:
    """The user never sees the PTX that ptxas refers to, so each message gets the line that it is about."""
    lines = text.splitlines() if INPUT_NAME in result.log else []

    def quote(match: re.Match[str]) -> str:
        number = int(match[1])
        code = " ".join(lines[number - 1].decode("utf-8", "replace").split()) if 0 < number <= len(lines) else ""
        return f"ptxas {match[2]}\n  {number:>5} | {code}"

    return re.sub(rf"ptxas {INPUT_NAME}, line (\d+); (.*)", quote, result.log)
