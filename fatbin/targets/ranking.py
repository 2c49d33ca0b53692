"""Which image a GPU takes. Every command and the dispatcher ask this one function, so they cannot disagree.

A rule about one image goes in `_judge_label` or `_judge_content`. docs/extending.md lists what else it needs.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, TypeVar

from fatbin.errors import FormatError, LabelError
from fatbin.targets.driver_version import GROUPS_IGNORED_THROUGH, ZSTD_SINCE, Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import LOADABLE_KINDS, Candidate, Doubt, Judgement, Refusal, Standing
from fatbin.targets.status import Status
from fatbin.targets.tables import architecture
from fatbin.targets.target import Target, Version

Loader = Literal["driver", "dispatch"]
LOADERS: tuple[Loader, ...] = ("driver", "dispatch")

ImageT = TypeVar("ImageT", bound=Candidate)

_SUFFIX_ORDER = ("a", "f", "")


def rank(
    images: Iterable[ImageT], gpu: Gpu, loader: Loader = "dispatch", *, cubins: bool = True, jit: bool = True
) -> Iterator[Judgement[ImageT]]:
    """Judge every image, best first: a cubin before PTX, then the nearest target, then `a`, `f`, plain.

    The first judgement that is not REFUSED is the image to load. With `loader="driver"` the driver's own loader
    is modelled: it decompresses for itself, and tries no second image once its choice fails.
    The result is lazy, so that taking the first image looks inside no other.
    """
    by_label = [_judge_label(image, gpu, loader, cubins) for image in images]
    failed_choice: Judgement[ImageT] | None = None
    for judgement in sorted(by_label, key=_preference):
        if judgement.refusal:
            yield judgement
        elif refused := _judge_content(judgement.image, gpu, loader, jit):
            # The driver passes over an image that gives NO_BINARY_FOR_GPU. Any other error ends its search.
            chosen_by_driver = loader == "driver" and not judgement.doubt
            ends_the_search = chosen_by_driver and refused.error is not Status.NO_BINARY_FOR_GPU
            if ends_the_search and failed_choice is None:
                failed_choice = refused
            yield refused
        elif failed_choice:
            culprit = str(failed_choice.image.target)
            yield Judgement(judgement.image, gpu, Refusal.NOT_TRIED, error=failed_choice.error, detail=culprit)
        else:
            yield judgement


def best(judgements: Iterable[Judgement[ImageT]]) -> Judgement[ImageT] | None:
    """The judgement of the image to load, if there is one."""
    return next((judgement for judgement in judgements if not judgement.refusal), None)


@lru_cache(maxsize=4096)
def fit(target: Target, capability: Version) -> Standing:
    """Whether code for `target` runs on a GPU of this capability, whatever the driver."""
    if target.number == capability.number:
        return Standing.LOADS
    is_older = target.number < capability.number
    if is_older and target.virtual and not target.suffix:
        return Standing.LOADS
    built_for = architecture(target.number)
    device = architecture(capability.number)
    if built_for and built_for.renamed == capability.number:
        return Standing.UNVERIFIED
    if not is_older or target.suffix == "a" or target.capability.major != capability.major:
        return Standing.REFUSED
    if (built_for and built_for.jetson) or (device and device.jetson):
        return Standing.REFUSED if target.suffix else Standing.UNVERIFIED
    return Standing.LOADS


def oldest_driver(image: Candidate, loader: Loader = "driver") -> Driver | None:
    """The oldest driver on which `image` loads, or None if it is of a kind that we cannot judge."""
    if image.target is None or image.kind not in LOADABLE_KINDS:
        return None
    needs = [Driver.oldest_for(image.target.capability)]
    if image.ptx_isa:
        needs.append(Driver.oldest_for_ptx(image.ptx_isa))
    elif image.toolkit:
        needs.append(Driver.oldest_for_cubin(image.toolkit))
    if loader == "driver" and image.compression == "zstd":
        needs.append(Driver.for_cuda(ZSTD_SINCE))
    return max(needs)


def _preference(judgement: Judgement[Candidate]) -> tuple[int, ...]:
    """A sort key. Refused images come last, in the order of the file."""
    target = judgement.image.target
    if target is None or judgement.refusal:
        return (Standing.REFUSED.value,)
    return judgement.standing.value, target.virtual, -target.number, _SUFFIX_ORDER.index(target.suffix)


def _judge_label(image: ImageT, gpu: Gpu, loader: Loader, cubins: bool) -> Judgement[ImageT]:
    """Judge by the entry's header, which is all that the driver looks at when it chooses."""

    def passed_over(refusal: Refusal) -> Judgement[ImageT]:
        return Judgement(image, gpu, refusal, error=Status.NO_BINARY_FOR_GPU)

    if image.target is None or image.kind not in LOADABLE_KINDS:
        return passed_over(Refusal.UNKNOWN_KIND)
    standing = fit(image.target, gpu.capability)
    if standing is Standing.REFUSED:
        return passed_over(Refusal.OTHER_GPU)
    if image.kind == "cubin" and not cubins:
        return passed_over(Refusal.JIT_FORCED)
    if image.grouped and loader == "driver":
        if gpu.driver.cuda <= GROUPS_IGNORED_THROUGH:
            return passed_over(Refusal.SOLID_GROUP)
        return Judgement(image, gpu, doubt=Doubt.SOLID_GROUP)
    if standing is Standing.UNVERIFIED:
        return Judgement(image, gpu, doubt=Doubt.JETSON)
    return Judgement(image, gpu)


def _judge_content(image: ImageT, gpu: Gpu, loader: Loader, jit: bool) -> Judgement[ImageT] | None:
    """Say why the driver would refuse an image that suits the GPU. Return None if it would not."""

    def too_new(refusal: Refusal, error: Status) -> Judgement[ImageT]:
        return Judgement(image, gpu, refusal, error=error, needs=oldest_driver(image, loader))

    try:
        if image.kind == "cubin" and image.relocatable:
            return Judgement(image, gpu, Refusal.RELOCATABLE, error=Status.NO_BINARY_FOR_GPU)
    except LabelError as error:
        return Judgement(image, gpu, Refusal.MISLABELLED, error=Status.INVALID_SOURCE, detail=str(error))
    except FormatError as error:
        return Judgement(image, gpu, Refusal.UNREADABLE, error=Status.INVALID_IMAGE, detail=str(error))
    if image.kind == "ptx" and not jit:
        return Judgement(image, gpu, Refusal.JIT_DISABLED, error=Status.JIT_COMPILATION_DISABLED)
    if loader == "driver" and image.compression == "zstd" and gpu.driver.cuda < ZSTD_SINCE:
        return too_new(Refusal.ZSTD, Status.INVALID_IMAGE)
    if image.ptx_isa and image.ptx_isa > gpu.driver.ptx_isa:
        return too_new(Refusal.PTX_TOO_NEW, Status.UNSUPPORTED_PTX_VERSION)
    if image.kind == "cubin" and image.toolkit and not gpu.driver.loads_cubins_of(image.toolkit):
        return too_new(Refusal.CUBIN_TOO_NEW, Status.INVALID_IMAGE)
    return None
