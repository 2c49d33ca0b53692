"""The sentences of `Result.reason`. They are made last, and no verdict or exit status depends on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from fatbin.audit.coverage import Coverage
from fatbin.formats.device.image import StoredImage
from fatbin.support.text import counted
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Judgement, Refusal, label
from fatbin.targets.reasons import explain, reach
from fatbin.targets.target import Target

NO_DEVICE_CODE = "It has no device code."
#: More targets for other GPUs than this are counted, and not listed.
_MOST_TARGETS_LISTED = 3


def no_kernel(images: Iterable[StoredImage]) -> str:
    if kinds := {image.kind for image in images if not image.loadable}:
        return f"Its only kernels are {' and '.join(sorted(kinds))} code."
    return "Its device code has no kernel."


def compiled_on_first_use(units: Sequence[Coverage]) -> str:
    kernels = counted(sum(len(unit.kernels) for unit in units), "kernel")
    targets = sorted({image.target for unit in units for image in unit.used if image.target})
    built_for = ", ".join(str(target.capability) for target in targets)
    return f"{kernels} must be compiled on first use, from PTX built for {built_for}."


def doubted(doubts: Iterable[Judgement[StoredImage]]) -> str:
    return _sentence(f"{doubt.image.target or 'an image'} {explain(doubt)}" for doubt in doubts)


def unserved_kernels(kernel_count: int, refused: Iterable[Judgement[StoredImage]], gpu: Gpu) -> str:
    clauses = []
    for_other_gpus = set()
    for judgement in refused:
        if judgement.refusal is Refusal.OTHER_GPU and judgement.image.target:
            for_other_gpus.add(judgement.image.target)
        else:
            clauses.append(f"{label(judgement.image)} {explain(judgement)}")
    clauses += _other_targets(sorted(for_other_gpus), gpu, follow_others=bool(clauses))
    return f"No image for {counted(kernel_count, 'kernel')}: {_sentence(clauses)}"


def _other_targets(targets: Sequence[Target], gpu: Gpu, follow_others: bool) -> list[str]:
    """Clauses on the targets that are for other GPUs."""
    if len(targets) > 1:
        oldest = min(targets, key=lambda target: target.number)
        if oldest.capability > gpu.capability:
            every = "every other image" if follow_others else "every image"
            return [f"{every} is newer than the GPU, and the oldest is {oldest}"]
    if len(targets) <= _MOST_TARGETS_LISTED:
        return [f"{target} is for {reach(target)}" for target in targets]
    return [f"the other {len(targets)} targets are for other GPUs" if follow_others else "no target suits it"]


def _sentence(clauses: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(clauses)) + "."
