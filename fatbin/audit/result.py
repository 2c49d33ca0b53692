"""What `fatbin.check` returns. Every member here is public for good."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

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

    def passes(self, *, jit: bool = True, allow: Sequence[str] = ()) -> bool:
        """Whether `fatbin check` exits 0 for it. `allow` has globs for kernels that may be missing, mangled or not."""
        verdict = self.verdict
        if self.verdict_on_rest and all(matches(name, allow) for name in self.missing_kernels):
            verdict = self.verdict_on_rest
        return verdict == "native" or (verdict == "jit" and jit)

    def __bool__(self) -> bool:
        return self.passes()
