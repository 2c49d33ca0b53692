"""The trees that the page's script draws as a map of sizes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fatbin.audit.gathering import ReadInput
from fatbin.audit.sizes import BinarySizes, TargetSize, by_family, by_target
from fatbin.cli.output import one_line
from fatbin.formats.packages.member import base_name

#: Smaller tiles could not be seen, and would only make the page large.
_MOST_TILES = 40


class Tile(NamedTuple):
    """In JSON it is a list of these, in this order."""

    name: str
    size: int
    #: Largest first.
    inside: Sequence[Tile] = ()


def size_maps(inputs: Sequence[ReadInput]) -> dict[str, Tile]:
    """By the label of the button that shows each. There are none if nothing has device code."""
    by_package: dict[str, list[BinarySizes]] = defaultdict(list)
    for source in inputs:
        owners = {profile.path: owner for profile, owner in source.owners.items()}
        for binary in source.breakdown:
            owner = owners.get(binary.path)
            by_package[owner.name if owner else source.name].append(binary)
    binaries = [binary for its_binaries in by_package.values() for binary in its_binaries]
    if not binaries:
        return {}
    targets = by_target(binaries)
    by_binary = _tile("All binaries", (_package_tile(*item) for item in by_package.items()))
    while len(by_binary.inside) == 1 and by_binary.inside[0].inside:
        by_binary = by_binary.inside[0]
    return {
        "By binary": by_binary,
        "By target": _tile("All device code", (_target_tile(*item) for item in targets.items())),
        "By kernel family": _tile(
            "All device code", (Tile(one_line(name), size) for name, size in by_family(targets.values()))
        ),
    }


def _package_tile(name: str, binaries: Iterable[BinarySizes]) -> Tile:
    return _tile(name, map(_binary_tile, binaries))


def _binary_tile(binary: BinarySizes) -> Tile:
    the_rest = Tile("(host code and the rest)", max(binary.size - binary.device_code, 0))
    return _tile(base_name(binary.path), [*(_target_tile(*item) for item in binary.targets.items()), the_rest])


def _target_tile(name: str, target: TargetSize) -> Tile:
    return _tile(name, (Tile(one_line(family), size) for family, size in target.families.items()))


def _tile(name: str, parts: Iterable[Tile]) -> Tile:
    ordered = sorted((part for part in parts if part.size), key=lambda part: part.size, reverse=True)
    inside = ordered[:_MOST_TILES]
    if rest := ordered[_MOST_TILES:]:
        inside.append(Tile(f"({len(rest):,} more)", sum(part.size for part in rest)))
    return Tile(one_line(name), sum(part.size for part in inside), inside)
