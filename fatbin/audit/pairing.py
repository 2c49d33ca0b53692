"""Which binary of a new release stands for which of the old, though their names hold versions or hashes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from fatbin.audit.snapshot import BinarySnapshot
from fatbin.formats.packages.member import base_name

_Key = Callable[[BinarySnapshot], Hashable]

_CHANGES_WITH_EACH_BUILD = re.compile(
    r"""(?<![0-9a-z])(?:[0-9a-f]{8,}|(?=[a-f]*[0-9])[0-9a-f]{6,7})(?![0-9a-z])  # a hash, as from auditwheel
      | (?<=\.so)(?:\.[0-9]+)+$  # a soname's version
      | [0-9]+(?:\.[0-9]+)+(?:[.+]?(?:a|b|rc|post|dev)[0-9]+)*(?:\+[0-9a-z.]+)?  # a release's version
    """,
    re.VERBOSE,
)
_PYTHON_TAG = re.compile(r"\.(?:abi3|cpython-[\w-]+|cp[0-9]+t?-\w+)(?=\.(?:so|pyd)$)")
#: A family that more binaries than this have, such as CUB's empty kernel, says nothing of which is which.
_MOST_OWNERS = 20


class Pair(NamedTuple):
    """Either side is None for a binary that has come or gone."""

    old: BinarySnapshot | None
    new: BinarySnapshot | None

    @property
    def latest(self) -> BinarySnapshot:
        """The new binary, or the old one if it is gone."""
        binary = self.new or self.old
        assert binary
        return binary


def pair_up(old: Sequence[BinarySnapshot], new: Sequence[BinarySnapshot]) -> list[Pair]:
    """By ever looser likeness of names, and then by kernels. The pairs are in the new release's order."""
    pairing = _Pairing(old, new)
    knows_packages = all(any(binary.package for binary in side) for side in (old, new))
    for name_of in (str, _without_versions, _file_name):
        # Where several have one such name, those that hold the same go together first.
        for content_of in (_families_and_targets, _targets, _nothing):
            pairing.pair_by(_key(name_of, content_of, knows_packages))
    pairing.pair_if_unique(_key(_file_name_without_numbers, _nothing, knows_packages))
    pairing.pair_if_unique(_key(_file_name, _nothing, knows_packages=False))  # A package may have a new name.
    pairing.pair_by_kernels()
    if not knows_packages:  # Two files that the user names are meant to be compared, whatever they are called.
        pairing.pair_if_unique(_nothing)
    gone = [Pair(binary, None) for binary in pairing.unpaired_old]
    return [*(Pair(pairing.partner_of.get(binary), binary) for binary in new), *gone]


def by_package(pairs: Iterable[Pair]) -> dict[str, list[Pair]]:
    """A binary counts for its package in the new release, even if that has a new name."""
    packages: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        packages[pair.latest.package].append(pair)
    return packages


def _key(name_of: Callable[[str], str], content_of: _Key, knows_packages: bool) -> _Key:
    return lambda binary: (binary.package if knows_packages else "", name_of(binary.inner_name), content_of(binary))


def _without_versions(name: str) -> str:
    return _CHANGES_WITH_EACH_BUILD.sub("", name)


def _file_name(name: str) -> str:
    """Also without Python's tag, and the dash that is left of auditwheel's hash."""
    return _PYTHON_TAG.sub("", _without_versions(base_name(name))).replace("-.", ".")


def _file_name_without_numbers(name: str) -> str:
    return re.sub("[0-9]+", "", _file_name(name))


def _families_and_targets(binary: BinarySnapshot) -> Hashable:
    return frozenset(binary.families), _targets(binary)


def _targets(binary: BinarySnapshot) -> Hashable:
    return frozenset(binary.details.targets if binary.details else ())


def _nothing(binary: BinarySnapshot) -> Hashable:
    return None


class _Pairing:
    def __init__(self, old: Sequence[BinarySnapshot], new: Sequence[BinarySnapshot]) -> None:
        self._old = old
        self._new = new
        #: Dictionaries for the sake of their order.
        self.unpaired_old = dict.fromkeys(old)
        self._unpaired_new = dict.fromkeys(new)
        #: The old binary of each new one that has one.
        self.partner_of: dict[BinarySnapshot, BinarySnapshot] = {}

    def pair_by(self, key: _Key) -> None:
        """Several with one key are paired in order."""
        waiting = _grouped(reversed(self.unpaired_old), key)
        for binary in list(self._unpaired_new):
            if alike := waiting.get(key(binary)):
                self._pair(alike.pop(), binary)

    def pair_if_unique(self, key: _Key) -> None:
        """Only where no other binary has the key, paired or not: a package may have a library for each CUDA version."""
        older = _grouped(self._old, key)
        for value, newer in _grouped(self._new, key).items():
            if len(newer) == 1 and len(older[value]) == 1:
                self._pair(older[value][0], newer[0])

    def pair_by_kernels(self) -> None:
        """Two are one under a new name if they share most of the families of each, and no other old binary does."""
        owners: dict[str, list[BinarySnapshot]] = defaultdict(list)
        for binary in self._old:
            for family in binary.families:
                owners[family].append(binary)
        for binary in list(self._unpaired_new):
            distinctive = [family for family in binary.families if len(owners[family]) <= _MOST_OWNERS]
            shared = Counter(owner for family in distinctive for owner in owners[family])
            alike = [old for old, count in shared.items() if 2 * count > max(len(binary.families), len(old.families))]
            if len(alike) == 1:
                self._pair(alike[0], binary)

    def _pair(self, old: BinarySnapshot, new: BinarySnapshot) -> None:
        """Nothing is done if either has a partner already."""
        if old in self.unpaired_old and new in self._unpaired_new:
            self.partner_of[new] = old
            del self.unpaired_old[old]
            del self._unpaired_new[new]


def _grouped(binaries: Iterable[BinarySnapshot], key: _Key) -> dict[Hashable, list[BinarySnapshot]]:
    groups: dict[Hashable, list[BinarySnapshot]] = defaultdict(list)
    for binary in binaries:
        groups[key(binary)].append(binary)
    return groups
