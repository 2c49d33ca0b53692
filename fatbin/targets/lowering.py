"""Assembling PTX for a GPU that is older than its `.target`: which PTX to take, and what to tell the user."""

from __future__ import annotations

from collections.abc import Iterable

from fatbin.targets.ranking import ImageT
from fatbin.targets.target import Target, Version

#: From this capability on, the threads of a warp are scheduled one by one. Code that relies on it hangs below.
INDEPENDENT_THREADS = Version(7, 0)


def nearest_newer_ptx(images: Iterable[ImageT], capability: Version) -> ImageT | None:
    """Of two for one capability, the plain one is taken."""
    newer = [
        (image.target.number, image.target.suffix, index, image)
        for index, image in enumerate(images)
        if image.kind == "ptx" and image.target and image.target.capability > capability
    ]
    return min(newer)[-1] if newer else None


def may_lower(written_for: Target, target: Target) -> bool:
    return not target.capability < INDEPENDENT_THREADS <= written_for.capability


def scheduling_differs(written_for: Target) -> str:
    """Why `may_lower` says no."""
    return (
        f"its oldest PTX is {written_for}, and GPUs below {INDEPENDENT_THREADS} schedule threads differently, "
        "so that code could hang or give wrong results"
    )


def keeps_branches(written_for: Target, target: Target) -> str:
    """The warning for a cubin that is made so."""
    return (
        f"{target} is assembled from {written_for}, so it keeps the branches that the source takes for "
        f"{written_for.capability}; test it on that older GPU"
    )
