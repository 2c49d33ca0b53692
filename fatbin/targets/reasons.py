"""Judgements in words. `fatbin_loader.h` words them alike, and a property test holds the two together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from fatbin.targets.cubin_abi import FIRST_LLVM_WITH_NEW_ABI
from fatbin.targets.judgement import Candidate, Doubt, Judgement, Refusal, Standing, label
from fatbin.targets.ranking import fit
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target

#: Each completes a sentence that starts with the image's target.
_WORDS: dict[Refusal | Doubt, str] = {
    Refusal.UNKNOWN_KIND: "is {image.kind}, which fatbin cannot judge or load",
    Refusal.OTHER_GPU: "is for {reach}",
    Refusal.JIT_FORCED: "is a cubin, and CUDA_FORCE_PTX_JIT is set",
    Refusal.JIT_DISABLED: "is PTX, and CUDA_DISABLE_PTX_JIT is set",
    Refusal.SOLID_GROUP: "is in a solid group, which this driver ignores",
    Refusal.RELOCATABLE: "is relocatable, and has to be linked first",
    Refusal.ZSTD: "is compressed with zstd, which this driver cannot read",
    Refusal.PTX_TOO_NEW: "is PTX ISA {image.ptx_isa}; this driver stops at {gpu.driver.ptx_isa}",
    Refusal.CUBIN_TOO_NEW: "was assembled by CUDA {image.toolkit}, whose cubins this driver does not take",
    Refusal.NOT_PLAIN_TEXT: "has a byte-order mark, UTF-16 or CR line ends, which ptxas and the driver refuse",
    Refusal.NOT_ASCII: "has a character outside ASCII, which ptxas and the driver refuse",
    Refusal.OPENMP_HAS_NO_JIT: "is PTX, which LLVM's OpenMP plugin does not load",
    Refusal.OPENMP_MISREADS: f"is in a format that LLVM's OpenMP plugin misreads before LLVM {FIRST_LLVM_WITH_NEW_ABI}",
    Refusal.MISLABELLED: "is mislabelled: {detail}",
    Refusal.UNREADABLE: "cannot be read: {detail}",
    Refusal.CHANGED: "has changed: its SHA-256 is not the one in the manifest",
    Refusal.NOT_TRIED: "would load, but the driver tries nothing after {detail}",
    Refusal.REJECTED: "was refused by {detail}",
    Doubt.SOLID_GROUP: "is in a solid group, which this driver may ignore",
    Doubt.JETSON: "may run on {gpu.capability}, but NVIDIA promises no such thing for Jetsons",
    Doubt.UNKNOWN_KIND: "is {image.kind}, which fatbin cannot look into",
}
_AFTER_EVERY_TARGET = Target(True, 1000)


def explain(judgement: Judgement[Candidate]) -> str:
    """The rest of a sentence that starts with the image's target. It is empty for an image that loads."""
    cause = judgement.refusal or judgement.doubt
    if cause is None:
        return ""
    image = judgement.image
    served = reach(image.target) if image.target else ""
    return _WORDS[cause].format(image=image, gpu=judgement.gpu, detail=judgement.detail, reach=served)


def explain_damage(refusal: Refusal, detail: str) -> str:
    """As `explain`, for a fault of the image's own, whose words depend on no GPU."""
    return _WORDS[refusal].format(detail=detail)


def list_reasons(refused: Sequence[Judgement[Candidate]]) -> list[str]:
    """One aligned line for each image, in the order of their targets."""
    ordered = sorted(refused, key=lambda judgement: judgement.image.target or _AFTER_EVERY_TARGET)
    lines = (f"{label(judgement.image):<12} {explain(judgement)}" for judgement in ordered)
    return list(dict.fromkeys(lines))


@lru_cache(maxsize=256)
def reach(target: Target) -> str:
    """The capabilities that `target` serves, in words: "3.5 to 3.7"."""
    if target.virtual and not target.suffix:
        return f"{target.capability} and later"
    served = [row.capability for row in architectures() if fit(target, row.capability) is Standing.LOADS]
    last = max(served, default=target.capability)
    if last > target.capability:
        return f"{target.capability} to {last}"
    return f"{target.capability} only"
