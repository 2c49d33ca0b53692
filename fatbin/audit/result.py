"""What `fatbin.check` returns. Every member of `Result` is public for good."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fatbin.formats.device.demangle import matches
from fatbin.targets.advice import Advice
from fatbin.targets.gpu import Gpu
from fatbin.targets.target import Target

Verdict = Literal["native", "jit", "unverified", "partial", "fails"]
#: From best to worst.
VERDICTS: tuple[Verdict, ...] = ("native", "jit", "unverified", "partial", "fails")


@dataclass(frozen=True)
class Result:
    """How one binary fares on one GPU. It is true if it `passes()`."""

    path: str
    gpu: Gpu
    verdict: Verdict
    #: The driver's code for what does not load.
    error: int | None = None
    #: The targets of the images that would be used.
    targets: tuple[Target, ...] = ()
    missing_kernels: tuple[str, ...] = ()
    reason: str = ""
    fix: str = ""
    #: Whether the verdict is "fails" because the file is missing or damaged.
    unreadable: bool = False
    #: For "partial": the verdict on the kernels that are not missing.
    verdict_on_rest: Verdict | None = field(default=None, repr=False)
    #: `fix` as a value, which can be compared. Only that, and its `str`, may be relied on.
    advice: Advice | None = field(default=None, repr=False)
    #: How many kernels have no image for this GPU because the host takes them only on others. They are not missing.
    variant_kernels: int = 0
    #: Whether code that suits the GPU needs a newer driver. `allow` never excuses that.
    driver_too_old: bool = field(default=False, repr=False)
    #: What may go wrong though it passes, such as a kernel that only traps.
    warning: str = ""

    def passes(self, *, jit: bool = True, allow: Sequence[str] = ()) -> bool:
        """Whether `fatbin check` exits 0 for it. `allow` has globs for kernels that may be missing, mangled or not."""
        return PassRule(self.verdict, self.verdict_on_rest, self.missing_kernels, self.driver_too_old).passes(
            jit, allow
        )

    def __bool__(self) -> bool:
        return self.passes()


class PassRule(NamedTuple):
    """What decides whether a binary passes. `Result` documents the fields."""

    verdict: Verdict
    verdict_on_rest: Verdict | None
    missing_kernels: Iterable[str]
    driver_too_old: bool

    def passes(self, jit: bool, allow: Sequence[str]) -> bool:
        verdict = self.verdict
        can_be_allowed = bool(allow) and not self.driver_too_old
        if self.verdict_on_rest and can_be_allowed and all(matches(name, allow) for name in self.missing_kernels):
            verdict = self.verdict_on_rest
        return verdict == "native" or (verdict == "jit" and jit)
