"""Which PTX to assemble for a GPU: the nearest that suits it, or else PTX for a newer GPU, given a lower `.target`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic

from fatbin.targets.gpu import FUTURE
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import ImageT, rank
from fatbin.targets.target import Target, Version

#: From this capability on, the threads of a warp are scheduled one by one. Code that relies on it hangs below.
INDEPENDENT_THREADS = Version(7, 0)


@dataclass(frozen=True)
class Lowering(Generic[ImageT]):
    ptx: ImageT
    written_for: Target
    target: Target

    @property
    def is_allowed(self) -> bool:
        needs_independent_threads = self.written_for.capability >= INDEPENDENT_THREADS
        return self.target.capability >= INDEPENDENT_THREADS or not needs_independent_threads

    @property
    def why_not_allowed(self) -> str:
        return (
            f"its oldest PTX is {self.written_for}, and GPUs below {INDEPENDENT_THREADS} schedule threads differently, "
            "so that code could hang or give wrong results"
        )


def suitable_ptx(images: Iterable[ImageT], capability: Version) -> list[ImageT]:
    """Return the PTX images that need no lower `.target`, best first, whatever their ISA version."""
    judgements = rank(images, FUTURE._replace(capability=capability), cubins=False)
    return [judgement.image for judgement in judgements if judgement.standing is Standing.LOADS]


def find_lowering(images: Iterable[ImageT], target: Target) -> Lowering[ImageT] | None:
    """From the nearest PTX for a newer GPU. Of two for one capability, the plain one is taken."""
    newer = [
        Lowering(image, image.target, target)
        for image in images
        if image.kind == "ptx" and image.target and image.target.capability > target.capability
    ]
    return min(newer, key=lambda found: (found.written_for.number, found.written_for.suffix), default=None)


def keeps_branches(written_for: Target, target: Target) -> str:
    """The warning for a cubin that is lowered."""
    return (
        f"{target} is assembled from {written_for}, so it keeps the branches that the source takes for "
        f"{written_for.capability}; test it on that older GPU"
    )
