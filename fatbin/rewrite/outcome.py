"""What `prune` and `retarget` return. Every member of `Rewritten`, and of what it holds, is public for good."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from fatbin.audit.result import Result

StayCause = Literal["usable", "for_retarget", "undecoded", "last_image", "not_in_fatbin", "cannot_move", "left_whole"]

#: Each completes a sentence that starts with a size.
_STAY_REASONS: dict[StayCause, str] = {
    "usable": "is code that the named GPUs can use",
    "for_retarget": "is kept for its PTX, which OpenMP's plugin does not load, but `fatbin retarget` can assemble",
    "undecoded": "is code that fatbin cannot decode, such as LTO-IR, whose label suits a named GPU",
    "last_image": "is for other GPUs, but is the last image of its container, which the host may register or index",
    "not_in_fatbin": "is for other GPUs, but is a file of its own, lies loose among data, or is in an LLVM format",
    "cannot_move": "is zeros where images were, which cannot be cut out of the file; it compresses to nothing",
    "left_whole": "is in files that could not be changed",
}


class Change(NamedTuple):
    """How one binary fares on one GPU, before and after."""

    before: Result
    after: Result


class BinarySize(NamedTuple):
    """For a member of a wheel, the sizes are unpacked."""

    path: str
    size_before: int
    size_after: int


class Stayed(NamedTuple):
    """The bytes of device code that stayed in one binary for one cause."""

    path: str
    cause: StayCause
    size: int

    @property
    def reason(self) -> str:
        return _STAY_REASONS[self.cause]


@dataclass(frozen=True)
class Rewritten:
    """What `prune` or `retarget` did. `output` is None after a dry run."""

    output: str | None
    size_before: int
    size_after: int
    #: For each binary and GPU.
    changes: tuple[Change, ...]
    #: What was left as it was and why, a sentence each.
    left: tuple[str, ...]
    #: Whether every GPU is served: after `prune`, by anything; after `retarget`, natively.
    ok: bool
    #: Each binary that has device code.
    binaries: tuple[BinarySize, ...] = ()
    #: What `prune` did not take out, and why.
    stayed: tuple[Stayed, ...] = ()
    #: A sentence for each binary and target that `retarget` has assembled from PTX for a newer GPU.
    warnings: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.ok
