"""Which of a binary's kernels a GPU gets. docs/compatibility.md gives the rules and the reason for each.

`cover` divides a binary into the units that a program loads one by one, and asks the ranking about each.
A rule on which containers count, or on when a kernel is missing, goes here.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from fatbin.errors import FormatError
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import StoredImage
from fatbin.formats.host.host_file import CONTAINER_SECTIONS
from fatbin.formats.locate import ScannedFile
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Doubt, Judgement, Standing
from fatbin.targets.ranking import Loader, fit, rank
from fatbin.targets.reasons import explain

#: Kinds of image that we cannot look into, but know that no NVIDIA GPU runs.
_NOT_FOR_NVIDIA = ("amdgpu", "spir-v", "host-object", "index")


class Support(IntEnum):
    """How a group of images serves a GPU, from best to worst."""

    NATIVE = 0
    JIT = 1
    UNVERIFIED = 2
    NONE = 3


@dataclass(frozen=True)
class Coverage:
    """How one container, or one device link, serves a GPU."""

    support: Support
    kernels: frozenset[str]
    #: Best first. If an image is taken, the list ends with it.
    judgements: Sequence[Judgement[StoredImage]]
    used: Sequence[StoredImage] = ()


def cover(file: ScannedFile, gpu: Gpu, loader: Loader) -> list[Coverage]:
    """Return the coverage of each unit of `file` that has kernels and counts for `gpu`."""
    prelinked = file.prelinked
    standalone = []
    pooled = []
    for container in file.containers:
        if container in file.links:
            standalone.append(_cover_linked(container, file.links[container], gpu, loader))
        elif container in prelinked:
            continue
        elif stands_alone(container):
            standalone.append(_cover_images(container.images, gpu, loader))
        else:
            pooled += [_cover_images(images, gpu, loader) for images in _pooled_units(container)]
    return [unit for unit in (*standalone, *_merge_by_name(pooled)) if unit.kernels]


def stands_alone(container: Container) -> bool:
    """Whether the CUDA runtime loads it by itself. The others form a pool, from which the host's code chooses."""
    in_own_file = container.format in ("fatbin", "bare", "recording") and not container.section
    return in_own_file or container.section in CONTAINER_SECTIONS


def might_run(image: StoredImage, gpu: Gpu) -> bool:
    """Whether it is code that we cannot look into, and whose label does not rule out this GPU."""
    if not _is_opaque(image):
        return False
    return image.target is None or fit(image.target.as_ptx, gpu.capability) is Standing.LOADS


def _is_opaque(image: StoredImage) -> bool:
    return not image.loadable and image.kind not in _NOT_FOR_NVIDIA


def _pooled_units(container: Container) -> list[Sequence[StoredImage]]:
    """A fatbin goes to the driver whole. LLVM's formats hold images that may be of different sources."""
    if container.format == "fatbin":
        return [container.images]
    return [[image] for image in container.images]


def _cover_images(images: Sequence[StoredImage], gpu: Gpu, loader: Loader) -> Coverage:
    """Raises if the image that suits best is damaged: that is never a pass, though our loader would go on."""
    refused: list[Judgement[StoredImage]] = []
    for judgement in rank(images, gpu, loader):
        if judgement.refusal:
            refused.append(judgement)
            continue
        if damaged := next((item for item in refused if item.damaged), None):
            raise FormatError(f"{damaged.image.target} {explain(damaged)}")
        kernels = judgement.image.kernel_names or _nearest_kernels(images, gpu)
        return Coverage(_support_of(judgement), kernels, [*refused, judgement], [judgement.image])
    kernels = _nearest_kernels(images, gpu)
    if opaque := next((image for image in images if might_run(image, gpu)), None):
        return Coverage(Support.UNVERIFIED, kernels, [Judgement(opaque, gpu, doubt=Doubt.UNKNOWN_KIND)])
    return Coverage(Support.NONE, kernels, refused)


def _support_of(taken: Judgement[StoredImage]) -> Support:
    if taken.doubt:
        return Support.UNVERIFIED
    return Support.NATIVE if taken.image.kind == "cubin" else Support.JIT


def _nearest_kernels(images: Sequence[StoredImage], gpu: Gpu) -> frozenset[str]:
    """The kernels of the nearest image that has any: names differ from one target to the next, in CUB for one."""

    def distance(image: StoredImage) -> tuple[bool, int]:
        number = image.target.number if image.target else 0
        return image.kind != "cubin", abs(number - gpu.capability.number)

    for image in sorted(images, key=distance):
        if image.kernel_names:
            return image.kernel_names
    return frozenset(f"<{image.kind}>" for image in images if _is_opaque(image))


def _cover_linked(container: Container, inputs: Sequence[Container], gpu: Gpu, loader: Loader) -> Coverage:
    """The driver takes the linked cubin, or else links again from the PTX of every input."""
    linked = _cover_images(container.images, gpu, loader)
    if linked.support is not Support.NONE:
        return linked
    relinked = [_cover_images(unit.images, gpu, loader) for unit in inputs if unit.images]
    refused = [judgement for unit in relinked if unit.support is Support.NONE for judgement in unit.judgements]
    if refused or not relinked:
        refused_ptx = [judgement for judgement in refused if judgement.image.kind == "ptx"]
        return replace(linked, judgements=[*linked.judgements, *refused_ptx])
    worst = max(relinked, key=lambda unit: unit.support)
    used = [image for unit in relinked for image in unit.used]
    return Coverage(max(worst.support, Support.JIT), linked.kernels, worst.judgements, used)


def _merge_by_name(pooled: list[Coverage]) -> Iterator[Coverage]:
    """Each kernel counts once, for the best of the containers that have it."""

    def preference(unit: Coverage) -> tuple[Support, int]:
        target = unit.used[0].target if unit.used else None
        newest_first = -target.number if target else 0
        return unit.support, newest_first

    served: set[str] = set()
    for unit in sorted(pooled, key=preference):
        yield replace(unit, kernels=unit.kernels - served)
        if unit.support is not Support.NONE:
            served |= unit.kernels
