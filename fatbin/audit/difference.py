"""What `fatbin.diff` returns. Every member here is public for good, and is a key of the command's JSON too."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from fatbin.audit.result import Verdict
from fatbin.targets.gpu import Gpu

RegressionCause = Literal["verdict", "gone", "added", "more_missing", "unserved", "more_jit", "driver"]


class Regression(NamedTuple):
    """One way in which one binary got worse on one GPU."""

    #: In the new release; or in the old, if it is gone.
    path: str
    gpu: Gpu
    cause: RegressionCause
    #: None on the side that has no such binary.
    before: Verdict | None
    after: Verdict | None
    reason: str
    fix: str
    #: If the policy excuses it, the reason that it gives.
    allowed: str | None


class GpuChange(NamedTuple):
    """How a binary or package fares on one GPU, before and after. A verdict is None on a side that lacks it."""

    gpu: Gpu
    before: Verdict | None
    after: Verdict | None
    #: The oldest driver that serves as much of it as any does, if there is one and it is known.
    driver_before: str | None
    driver_after: str | None


class TargetChange(NamedTuple):
    """Each side is the toolkit's version for a cubin and the ISA's for PTX: "" if unknown, and None if it is absent."""

    target: str
    before: str | None
    after: str | None


class FamilyChange(NamedTuple):
    """Each side is the number of its kernels."""

    name: str
    before: int
    after: int


class BinaryChange(NamedTuple):
    """A binary that has come or gone, or in which something differs. What one side lacks or does not know is None."""

    #: Its path inside the release.
    name: str
    old_path: str | None
    new_path: str | None
    size_before: int | None
    size_after: int | None
    #: Only those that differ.
    gpus: tuple[GpuChange, ...]
    targets: tuple[TargetChange, ...]
    families: tuple[FamilyChange, ...]


class PackageChange(NamedTuple):
    """A package, changed or not. The binaries that are in no package count as one, whose name is empty."""

    name: str
    version_before: str | None
    version_after: str | None
    #: For every GPU.
    gpus: tuple[GpuChange, ...]


@dataclass(frozen=True)
class Diff:
    """How a new release differs from an old one. It is true if nothing got worse."""

    old: str
    new: str
    gpus: tuple[Gpu, ...]
    #: On disk. The first is None if a saved check does not say.
    size_before: int | None
    size_after: int
    #: Worst first.
    regressions: tuple[Regression, ...]
    #: Those that the policy excuses.
    allowed: tuple[Regression, ...]
    #: Whether a part of the new release is over the size limit, and larger than it was.
    outgrew_limit: bool
    packages: tuple[PackageChange, ...]
    #: Those whose size changed most come first.
    binaries: tuple[BinaryChange, ...]

    @property
    def ok(self) -> bool:
        return not self.regressions and not self.outgrew_limit

    def __bool__(self) -> bool:
        return self.ok
