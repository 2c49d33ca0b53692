"""Which image a GPU takes. Every command and the dispatcher ask this one function, so they cannot disagree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Generic, Literal, Protocol, TypeVar

from fatbin.errors import FormatError, LabelError
from fatbin.targets.driver_version import GROUPS_IGNORED_THROUGH, ZSTD_SINCE, Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.tables import architecture, architectures
from fatbin.targets.target import Target, Version

INVALID_IMAGE = 200
NO_BINARY_FOR_GPU = 209
UNSUPPORTED_PTX_VERSION = 222

RELOCATABLE = "is relocatable, and has to be linked first"
JIT_DISABLED = 223
INVALID_SOURCE = 300

Loader = Literal["driver", "dispatch"]


class Candidate(Protocol):
    """What the ranking needs to know of an image. `toolkit` and `relocatable` may be costly: they are asked last."""

    @property
    def kind(self) -> str: ...
    @property
    def target(self) -> Target | None: ...
    @property
    def compression(self) -> str: ...
    @property
    def grouped(self) -> bool: ...
    @property
    def ptx_isa(self) -> Version | None: ...
    @property
    def toolkit(self) -> Version | None: ...
    @property
    def relocatable(self) -> bool: ...


ImageT = TypeVar("ImageT", bound=Candidate)
ImageT_co = TypeVar("ImageT_co", bound=Candidate, covariant=True)


class Standing(Enum):
    LOADS = 0
    UNVERIFIED = 1
    REFUSED = 2


@dataclass(frozen=True)
class Judgement(Generic[ImageT_co]):
    """How one image stands on one GPU. `reason` completes a sentence that starts with the image's target."""

    image: ImageT_co
    standing: Standing
    reason: str = ""
    error: int | None = None
    #: The oldest driver that would take the image, if a newer driver is all that it lacks.
    needs: Driver | None = None
    #: Whether it is refused for a fault of its own, which would be so on any GPU.
    damaged: bool = False


def rank(
    images: Iterable[ImageT], gpu: Gpu, loader: Loader = "dispatch", *, cubins: bool = True, jit: bool = True
) -> Iterator[Judgement[ImageT]]:
    """Judge every image, best first: a cubin before PTX, then the nearest target, then `a`, `f`, plain.

    The first judgement that is not REFUSED is the image to load. With `loader="driver"` the driver's own loader
    is modelled: it decompresses for itself, and tries no second image once its choice fails.
    The result is lazy, so that taking the first image looks inside no other.
    """
    labelled = [_judge_label(image, gpu, loader, cubins) for image in images]
    failed: Judgement[ImageT] | None = None
    for judgement in sorted(labelled, key=_preference):
        image = judgement.image
        if judgement.standing is Standing.REFUSED:
            yield judgement
        elif refusal := _judge_content(image, gpu.driver, loader, jit):
            if loader == "driver" and judgement.standing is Standing.LOADS and refusal.error != NO_BINARY_FOR_GPU:
                failed = failed or refusal
            yield refusal
        elif failed and failed.error:
            yield _refuse(image, f"would load, but the driver tries nothing after {failed.image.target}", failed.error)
        else:
            yield judgement


def best(judgements: Iterable[Judgement[ImageT]]) -> Judgement[ImageT] | None:
    return next((judgement for judgement in judgements if judgement.standing is not Standing.REFUSED), None)


@lru_cache(maxsize=4096)
def fit(target: Target, capability: Version) -> Standing:
    """Whether code for `target` runs on a GPU of this capability, whatever the driver."""
    device = capability.number
    if target.number == device or (target.virtual and not target.suffix and target.number < device):
        return Standing.LOADS
    ours, theirs = architecture(target.number), architecture(device)
    if ours and ours.renamed == device:
        return Standing.UNVERIFIED
    if target.suffix == "a" or target.number > device or target.capability.major != capability.major:
        return Standing.REFUSED
    if (ours and ours.jetson) or (theirs and theirs.jetson):
        return Standing.REFUSED if target.suffix else Standing.UNVERIFIED
    return Standing.LOADS


@lru_cache(maxsize=256)
def reach(target: Target) -> str:
    """The capabilities that `target` serves, in words: "3.5 to 3.7"."""
    if target.virtual and not target.suffix:
        return f"{target.capability} and later"
    served = [row.capability for row in architectures() if fit(target, row.capability) is Standing.LOADS]
    last = max(served, default=target.capability)
    return f"{target.capability} to {last}" if last > target.capability else f"{target.capability} only"


def _preference(judgement: Judgement[Candidate]) -> tuple[int, bool, int, int]:
    target = judgement.image.target
    if target is None or judgement.standing is Standing.REFUSED:
        return judgement.standing.value, False, 0, 0
    return judgement.standing.value, target.virtual, -target.number, ("a", "f", "").index(target.suffix)


def _refuse(image: ImageT, reason: str, error: int, needs: Driver | None = None) -> Judgement[ImageT]:
    return Judgement(image, Standing.REFUSED, reason, error, needs)


def _judge_label(image: ImageT, gpu: Gpu, loader: Loader, cubins: bool) -> Judgement[ImageT]:
    """What the entry's header says: all that the driver looks at when it chooses."""
    if image.target is None or image.kind not in ("cubin", "ptx"):
        return _refuse(image, f"is {image.kind}, which fatbin cannot judge or load", NO_BINARY_FOR_GPU)
    standing = fit(image.target, gpu.capability)
    if standing is Standing.REFUSED:
        return _refuse(image, f"is for {reach(image.target)}", NO_BINARY_FOR_GPU)
    if image.kind == "cubin" and not cubins:
        return _refuse(image, "is a cubin, and CUDA_FORCE_PTX_JIT is set", NO_BINARY_FOR_GPU)
    if image.grouped and loader == "driver":
        if gpu.driver.cuda <= GROUPS_IGNORED_THROUGH:
            return _refuse(image, "is in a solid group, which this driver ignores", NO_BINARY_FOR_GPU)
        return Judgement(image, Standing.UNVERIFIED, "is in a solid group, which this driver may ignore")
    if standing is Standing.UNVERIFIED:
        return Judgement(image, standing, f"may run on {gpu.capability}, but NVIDIA promises no such thing for Jetsons")
    return Judgement(image, standing)


def _judge_content(image: ImageT, driver: Driver, loader: Loader, jit: bool) -> Judgement[ImageT] | None:
    """Why the driver would refuse an image that suits the GPU; None if it would not."""
    try:
        if image.kind == "cubin" and image.relocatable:
            return _refuse(image, RELOCATABLE, NO_BINARY_FOR_GPU)
    except LabelError as error:
        return Judgement(image, Standing.REFUSED, f"is mislabelled: {error}", INVALID_SOURCE, damaged=True)
    except FormatError as error:
        return Judgement(image, Standing.REFUSED, f"cannot be read: {error}", INVALID_IMAGE, damaged=True)
    if image.kind == "ptx" and not jit:
        return _refuse(image, "is PTX, and CUDA_DISABLE_PTX_JIT is set", JIT_DISABLED)
    if loader == "driver" and image.compression == "zstd" and driver.cuda < ZSTD_SINCE:
        needs = oldest_driver(image, loader)
        return _refuse(image, "is compressed with zstd, which this driver cannot read", INVALID_IMAGE, needs)
    if image.ptx_isa and image.ptx_isa > driver.ptx_isa:
        reason = f"is PTX ISA {image.ptx_isa}; this driver stops at {driver.ptx_isa}"
        return _refuse(image, reason, UNSUPPORTED_PTX_VERSION, oldest_driver(image, loader))
    if image.kind == "cubin" and image.toolkit and not driver.loads_cubins_of(image.toolkit):
        reason = f"was assembled by CUDA {image.toolkit}, whose cubins this driver does not take"
        return _refuse(image, reason, INVALID_IMAGE, oldest_driver(image, loader))
    return None


def oldest_driver(image: Candidate, loader: Loader = "driver") -> Driver | None:
    """The oldest driver on which `image` loads, or None if it is of a kind that we cannot judge."""
    if image.target is None or image.kind not in ("cubin", "ptx"):
        return None
    needs = [Driver.oldest_for(image.target.capability)]
    if image.ptx_isa:
        needs.append(Driver.oldest_for_ptx(image.ptx_isa))
    elif image.toolkit:
        needs.append(Driver.oldest_for_cubin(image.toolkit))
    if loader == "driver" and image.compression == "zstd":
        needs.append(Driver.for_cuda(ZSTD_SINCE))
    return max(needs)
