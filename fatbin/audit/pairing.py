"""Which binary of a new release stands for which of the old, though their names hold versions or hashes."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from fatbin.audit.snapshot import BinarySnapshot
from fatbin.formats.packages.member import base_name

#: Either side is None for a binary that has come or gone.
Pair = tuple[BinarySnapshot | None, BinarySnapshot | None]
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


def pair_up(old: Sequence[BinarySnapshot], new: Sequence[BinarySnapshot]) -> list[Pair]:
    """By ever looser likeness of names, and then by kernels. The pairs are in the new release's order."""
    pairing = _Pairing(old, new)
    knows_packages = all(any(binary.package for binary in side) for side in (old, new))
    for name_of in (str, _without_versions, _file_name, _file_name_without_numbers):
        # Where several have one such name, those that hold the same go together first.
        for content_of in (_families_and_targets, _targets, _nothing):
            pairing.pair_by(_key(name_of, content_of, knows_packages))
    pairing.pair_by_kernels()
    if len(old) == len(new) == 1 and not (knows_packages and old[0].package == new[0].package):
        pairing.pair_by(_nothing)
    return [*((pairing.older.get(binary), binary) for binary in new), *((binary, None) for binary in pairing.old)]


def _key(name_of: Callable[[str], str], content_of: _Key, knows_packages: bool) -> _Key:
    return lambda binary: (binary.package if knows_packages else "", name_of(binary.name), content_of(binary))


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
    def __init__(self, old: Iterable[BinarySnapshot], new: Iterable[BinarySnapshot]) -> None:
        #: Those that have no partner yet, in order.
        self.old = dict.fromkeys(old)
        self._new = dict.fromkeys(new)
        #: The partner of each new binary that has one.
        self.older: dict[BinarySnapshot, BinarySnapshot] = {}

    def pair_by(self, key: _Key) -> None:
        waiting: dict[Hashable, list[BinarySnapshot]] = defaultdict(list)
        for binary in reversed(self.old):
            waiting[key(binary)].append(binary)
        for binary in list(self._new):
            if alike := waiting.get(key(binary)):
                self._pair(alike.pop(), binary)

    def pair_by_kernels(self) -> None:
        """Two are one under a new name if they share most of the families of each."""
        owners: dict[str, list[BinarySnapshot]] = defaultdict(list)
        for binary in self.old:
            for family in binary.families:
                owners[family].append(binary)
        for binary in list(self._new):
            telling = (owners[family] for family in binary.families if len(owners[family]) <= _MOST_OWNERS)
            shared = Counter(owner for its_owners in telling for owner in its_owners if owner in self.old)
            for candidate, count in shared.most_common(1):
                if 2 * count > max(len(binary.families), len(candidate.families)):
                    self._pair(candidate, binary)

    def _pair(self, old: BinarySnapshot, new: BinarySnapshot) -> None:
        self.older[new] = old
        del self.old[old]
        del self._new[new]
