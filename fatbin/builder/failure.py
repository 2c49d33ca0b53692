"""The message for a build that failed: the compilers' words, and the oldest target that works or else some advice."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence

from fatbin.builder.diagnostics import advice_for, merge
from fatbin.builder.sources import name_of
from fatbin.builder.target_builder import TargetBuilder, TargetOutput
from fatbin.errors import InputError, ToolchainError
from fatbin.formats.device import ptx
from fatbin.targets.arch_list import buildable
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target

_ABOUT_AN_INSTRUCTION = re.compile(r"ptxas .*\berror +:|target feature")
_ABOUT_THE_CODE = re.compile(r":\d+:\d+: |backend")


def explain_failure(builder: TargetBuilder, failed: Sequence[Target], outputs: Mapping[Target, TargetOutput]) -> str:
    """`outputs` has every target that was tried, oldest first."""
    diagnostics = merge((target, outputs[target].log) for target in failed)
    lines = [f"{name_of(builder.sources)} does not build for {', '.join(map(str, failed))}", *map(str, diagnostics)]
    if oldest := _oldest_working(builder.without_downloads(), failed, outputs):
        lines.append(f"The oldest target that it builds for is {oldest}.")
    else:
        lines += advice_for(diagnostics)
    return "\n".join(lines)


def _oldest_working(
    builder: TargetBuilder, failed: Sequence[Target], outputs: Mapping[Target, TargetOutput]
) -> Target | None:
    """If the source fails for want of a newer GPU, the first target that takes it."""
    source = builder.sources[0]
    if source.language == "ptx":
        own = ptx.read_header(source.content).target.as_cubin
        return own if own > failed[0] else None
    newest_failure = failed[-1]
    working = next((target for target, output in outputs.items() if output.is_built), None)
    if working is None:
        probes = _worth_probing(outputs[newest_failure].log)
        working = next((probe for probe in probes if probe > newest_failure and _works(builder, probe)), None)
    if working is None or working < newest_failure:
        return None
    candidates = [target for target in buildable() if newest_failure < target < working and not target.suffix]
    first = bisect_left(candidates, True, key=lambda target: _works(builder, target))
    return candidates[first] if first < len(candidates) else working


def _worth_probing(log: str) -> list[Target]:
    """Most errors have nothing to do with the target, and each probe costs a compile.

    A generation's first `a` target has all the instructions up to it. One of those is tried for any error in the
    code, and the later ones only for an error that names an instruction.
    """
    by_generation: dict[str, Target] = {}
    for target, row in architectures().items():
        if target.suffix == "a":
            by_generation.setdefault(row.generation, target)
    probes = list(by_generation.values())
    if _ABOUT_AN_INSTRUCTION.search(log):
        return probes
    return probes[:1] if _ABOUT_THE_CODE.search(log) else []


def _works(builder: TargetBuilder, target: Target) -> bool:
    try:
        return builder.build(target, target).is_built
    except (InputError, ToolchainError):
        return False
