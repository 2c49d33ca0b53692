"""Which package file of a new release stands for which of the old.

A release may have a wheel for each Python and platform. A user installs one of them, so each is compared by itself, and
what one has lost is not made up for by another.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import NamedTuple

from fatbin.audit.pairing import Pair, pair_up
from fatbin.audit.snapshot import ReleaseSnapshot
from fatbin.formats.packages.member import base_name

#: In the names of wheels, conda packages and Debian packages alike, the version starts the first part that is a number.
_FILE_NAME = re.compile(r"(?P<project>.*?)(?:[-_][0-9][0-9a-z.]*(?P<tags>[-_+].*)?)?", re.DOTALL)


class Counterparts(NamedTuple):
    """Some of an old release, with the part of the new one that takes its place."""

    #: The paths of the new release's package files. The empty one stands for all its other files.
    new_archives: Collection[str]
    size_before: int
    pairs: list[Pair]


def find_counterparts(old: ReleaseSnapshot, new: ReleaseSnapshot) -> list[Counterparts]:
    """Each package file is set beside the likest of its project on the other side, so one may appear several times.

    Last come those that have no such file, together with all that lies in no package file.
    """
    couples = [(likest, path) for path in new.archives if (likest := _likest(path, old.archives))]
    couples += [(path, likest) for path in old.archives if (likest := _likest(path, new.archives))]
    found = [_counterparts(old, {before}, new, {after}) for before, after in dict.fromkeys(couples)]
    old_rest = {"", *old.archives} - {before for before, _ in couples}
    new_rest = {"", *new.archives} - {after for _, after in couples}
    return [*found, _counterparts(old, old_rest, new, new_rest)]


def _counterparts(
    old: ReleaseSnapshot, old_archives: set[str], new: ReleaseSnapshot, new_archives: set[str]
) -> Counterparts:
    sizes = {"": (old.size or 0) - sum(old.archives.values()), **old.archives}
    pairs = pair_up(
        [binary for binary in old.binaries if binary.archive in old_archives],
        [binary for binary in new.binaries if binary.archive in new_archives],
    )
    return Counterparts(new_archives, sum(sizes[archive] for archive in old_archives), pairs)


def _likest(path: str, others: Collection[str]) -> str | None:
    """Of the same project's files, the one whose tags differ least. Of several such, that of the same name."""
    project, tags = _project_and_tags(path)
    candidates = [other for other in others if _project_and_tags(other)[0] == project]

    def unlikeness(other: str) -> tuple[int, int, bool]:
        other_tags = _project_and_tags(other)[1]
        differing = tags ^ other_tags
        of_python = {tag for tag in differing if re.fullmatch(r"(?:cp|pp|py|abi)[0-9]+t?|none", tag)}
        return len(differing - of_python), len(of_python), base_name(other) != base_name(path)

    return min(candidates, key=unlikeness, default=None)


def _project_and_tags(path: str) -> tuple[str, set[str]]:
    """The tags name the Python, the platform and any local build, such as cu128. Bare numbers are left out."""
    name = _FILE_NAME.fullmatch(base_name(path).lower())
    assert name
    return name["project"].replace("_", "-"), set(re.findall(r"[a-z][a-z0-9]*", name["tags"] or ""))
