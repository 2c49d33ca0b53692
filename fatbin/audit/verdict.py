"""From the coverage of a binary's kernels to one verdict, as values. `explanation.py` makes a `Result` of them.

A rule about a binary as a whole is a `Blocker`, found in `_blocker`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

from fatbin.audit.allowance import Allowance, Excuse, excuse
from fatbin.audit.coverage import Coverage, Support, cover, kernels_of
from fatbin.audit.profile import Profile
from fatbin.audit.result import PassRule, Verdict
from fatbin.audit.variants import split_variants
from fatbin.errors import FormatError
from fatbin.formats.device.demangle import matches
from fatbin.formats.locate import ReadFailure
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Refusal
from fatbin.targets.ranking import Loader

VERDICT_OF_SUPPORT: dict[Support, Verdict] = {
    Support.NATIVE: "native",
    Support.JIT: "jit",
    Support.UNVERIFIED: "unverified",
    Support.NONE: "fails",
}


class Rules(NamedTuple):
    """The flags and keys of a policy that bear on a verdict, or on whether it passes."""

    loader: Loader = "driver"
    strict: bool = False
    jit: bool = True
    #: The globs of --allow.
    allow: Sequence[str] = ()
    allowances: Sequence[Allowance] = ()


class Blocker(Enum):
    """What stops a binary whatever its images."""

    PROCESSOR = auto()
    NO_DEVICE_LINK = auto()
    DRIVER = auto()
    RUNTIME = auto()


@dataclass(frozen=True)
class Assessment:
    profile: Profile
    gpu: Gpu
    coverages: Sequence[Coverage] = ()
    variants: frozenset[str] = frozenset()
    blocker: Blocker | None = None
    failures: Sequence[ReadFailure] = ()

    @property
    def served(self) -> list[Coverage]:
        return [coverage for coverage in self.coverages if coverage.support is not Support.NONE]

    @property
    def unserved(self) -> list[Coverage]:
        return [coverage for coverage in self.coverages if coverage.support is Support.NONE]

    @property
    def refusals(self) -> frozenset[Refusal]:
        """Why the missing kernels are missing."""
        return frozenset(refusal for coverage in self.unserved for refusal in coverage.refusals)

    @property
    def verdict_on_served(self) -> Verdict:
        """That of the unit that is served worst."""
        return VERDICT_OF_SUPPORT[max((coverage.support for coverage in self.served), default=Support.NATIVE)]

    @property
    def verdict(self) -> Verdict:
        if self.failures or self.blocker or (self.unserved and not any(unit.used for unit in self.served)):
            return "fails"
        return "partial" if self.unserved else self.verdict_on_served

    @property
    def driver_too_old(self) -> bool:
        return self.blocker is Blocker.RUNTIME or any(coverage.awaits_driver for coverage in self.unserved)

    @property
    def verdict_on_rest(self) -> Verdict | None:
        return self.verdict_on_served if self.verdict == "partial" else None

    def passes(self, rules: Rules) -> bool:
        return self._passes_unexcused(rules) or self.excuse(rules).holds

    def excuse(self, rules: Rules) -> Excuse:
        """What the allowances make of all that keeps it from passing. Nothing excuses a file that cannot be read."""
        if not rules.allowances or self.failures or self._passes_unexcused(rules):
            return Excuse()
        good_enough = Support.JIT if rules.jit else Support.NATIVE
        short = kernels_of(unit for unit in self.coverages if self.blocker or unit.support > good_enough)
        if rules.allow and self.verdict == "partial" and not self.driver_too_old:
            short -= {kernel for kernel in kernels_of(self.unserved) if matches(kernel, rules.allow)}
        return excuse(rules.allowances, self.profile.name, self.gpu, short, driver_too_old=self.driver_too_old)

    def _passes_unexcused(self, rules: Rules) -> bool:
        missing = (kernel for coverage in self.unserved for kernel in coverage.kernels)
        return PassRule(self.verdict, self.verdict_on_rest, missing, self.driver_too_old).passes(rules.jit, rules.allow)

    def as_variant(self) -> Assessment:
        """For a whole binary that its package takes only on other GPUs."""
        return replace(self, coverages=(), variants=kernels_of(self.coverages))


def assess(profile: Profile, gpu: Gpu, rules: Rules) -> Assessment:
    if profile.failures:
        return Assessment(profile, gpu, failures=profile.failures)
    try:
        coverages = cover(profile, gpu, rules.loader)
    except FormatError as error:
        return Assessment(profile, gpu, failures=[ReadFailure(f"{profile.path}: {error}")])
    variants: frozenset[str] = frozenset()
    if not rules.strict:
        coverages, variants = split_variants(profile, coverages, gpu)
    return Assessment(profile, gpu, coverages, variants, _blocker(profile, gpu))


def _blocker(profile: Profile, gpu: Gpu) -> Blocker | None:
    if not profile.host.runs_beside(gpu):
        return Blocker.PROCESSOR
    if profile.host.lacks_device_link:
        return Blocker.NO_DEVICE_LINK
    if gpu.driver_mismatch():
        return Blocker.DRIVER
    if profile.host.runtime and not profile.host.runtime.starts_on(gpu):
        return Blocker.RUNTIME
    return None
