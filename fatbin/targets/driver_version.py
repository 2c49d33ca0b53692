"""Driver versions, and what each can load."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.targets.tables import CUDA_MAJOR_LEAD, Release, architecture, driver_number, jetpacks, ptx_isa_of, releases
from fatbin.targets.target import Version

#: The first CUDA version whose driver decompresses zstd entries.
ZSTD_SINCE = Version(12, 4)
#: The newest driver known to ignore group entries. Which one first reads them is not published.
GROUPS_IGNORED_THROUGH = Version(13, 0)
#: The version of fatbin's oldest ptxas. No cubin can be made for a driver that does not take its cubins.
OLDEST_PTXAS = Version(11, 8)
#: A number below this is a CUDA version, and any other is a driver's own.
_LOWEST_BRANCH = 20


class Driver(NamedTuple):
    """A driver. `cuda` decides what it loads; `version` is its own number, such as "470" or "470.256.02".

    A Jetson's driver often has no number that users know, and its `version` is then that of CUDA.
    """

    cuda: Version
    version: str

    @classmethod
    @lru_cache
    def for_cuda(cls, cuda: Version) -> Driver:
        """The driver that reports this CUDA version."""
        known = [release for release in releases() if release.cuda <= cuda]
        if not known:
            return cls(cuda, f"before {releases()[0].driver[0]}")
        branch = known[-1].driver[0]
        return cls(cuda, f"{branch}+" if cuda > releases()[-1].cuda else str(branch))

    @classmethod
    def parse(cls, text: str) -> Driver:
        """Read `470`, `470.256.02`, `r470`, or a CUDA version such as `11.4`."""
        match = re.fullmatch(r"(?:r|cuda ?)?([0-9]{1,4}(?:\.[0-9]{1,9}){0,3})", text.strip().lower())
        if not match:
            raise InputError(f"{text!r} is not a driver; write a branch (470), a version (470.256.02) or CUDA's (11.4)")
        version = match[1]
        branch = driver_number(version)[0]
        oldest = releases()[0]
        if branch < _LOWEST_BRANCH and Version.parse(version) >= oldest.cuda:
            return cls.for_cuda(Version.parse(version))
        known = [release for release in releases() if release.driver[0] <= branch]
        if not known:
            raise InputError(
                f"driver {text} is older than any that fatbin knows; "
                f"the oldest is {oldest.driver[0]} (CUDA {oldest.cuda})"
            )
        return cls(known[-1].cuda, version)

    @classmethod
    def newest_for(cls, capability: Version) -> Driver:
        row = architecture(capability.number)
        if row and row.last_driver:
            return cls.parse(str(row.last_driver))
        return cls.for_cuda(releases()[-1].cuda)

    @classmethod
    def choices_for(cls, capability: Version) -> list[Driver]:
        """One driver for each CUDA version that a GPU of this capability can be given, oldest first."""
        if for_jetson := jetpacks(capability.number):
            return [cls(jetpack.cuda, str(jetpack.cuda)) for jetpack in for_jetson]
        oldest = cls.oldest_for(capability).cuda
        newest = cls.newest_for(capability).cuda
        return [cls._first_to_serve(release) for release in releases() if oldest <= release.cuda <= newest]

    @classmethod
    def _first_to_serve(cls, release: Release) -> Driver:
        """Its branch; or a version in that, if the branch's first ones do not load the cubins of later toolkits."""
        if release.major_floor > release.driver:
            branch, minor, patch = release.major_floor
            return cls(release.cuda, f"{branch}.{minor}.{patch:02}")
        return cls.for_cuda(release.cuda)

    @classmethod
    def oldest_for(cls, capability: Version) -> Driver:
        row = architecture(capability.number)
        oldest_known = releases()[0].cuda
        return cls.for_cuda(max(row.first_toolkit, oldest_known) if row else oldest_known)

    @classmethod
    def oldest_for_ptx(cls, isa: Version) -> Driver:
        known = (release.cuda for release in releases() if release.ptx_isa >= isa)
        return cls.for_cuda(next(known, Version(isa.major + CUDA_MAJOR_LEAD, isa.minor)))

    @classmethod
    def oldest_for_cubin(cls, toolkit: Version) -> Driver:
        return cls.for_cuda(max(Version(toolkit.major, 0), releases()[0].cuda))

    @property
    def ptx_isa(self) -> Version:
        return ptx_isa_of(self.cuda)

    def on_jetson(self, capability: Version) -> Driver:
        """The same driver, with the CUDA version that its number stands for on a Jetson of this capability."""
        if not re.fullmatch(r"[0-9.]+", self.version):
            return self
        number = driver_number(self.version)
        same_branch = [jetpack for jetpack in jetpacks(capability.number) if jetpack.driver[:1] == number[:1]]
        reached = [jetpack for jetpack in same_branch if jetpack.driver <= number] or same_branch[:1]
        return self._replace(cuda=max(self.cuda, reached[-1].cuda)) if reached else self

    def loads_cubins_of(self, toolkit: Version) -> bool:
        """Whether it takes that toolkit's cubins: those of its own major version and before."""
        if toolkit <= self.cuda:
            return True
        if toolkit.major != self.cuda.major:
            return False
        if "." not in self.version or self._is_named_by_cuda:  # A branch stands for its last release.
            return True
        floor = next((release.major_floor for release in releases() if release.cuda == (toolkit.major, 0)), ())
        return driver_number(self.version) >= floor

    @property
    def _is_named_by_cuda(self) -> bool:
        return self.version == str(self.cuda)

    def __str__(self) -> str:
        if self._is_named_by_cuda:
            return f"CUDA {self.cuda}"
        return f"driver {self.version} (CUDA {self.cuda})"
