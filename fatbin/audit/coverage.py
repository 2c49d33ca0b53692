"""Which of a binary's kernels a GPU gets. docs/compatibility.md gives the rules and the reason for each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from fatbin.errors import FormatError
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import StoredImage
from fatbin.formats.host import host_file as host
from fatbin.formats.locate import Binary
from fatbin.targets.gpu import Gpu
from fatbin.targets.ranking import Judgement, Loader, Standing, fit, rank


class Service(IntEnum):
    """How a group of images serves a GPU, from best to worst."""

    NATIVE = 0
    JIT = 1
    UNVERIFIED = 2
    NONE = 3


@dataclass
class Outcome:
    """For one container, or one device link. `judgements` ends with the image taken, if there is one."""

    service: Service
    kernels: frozenset[str]
    judgements: list[Judgement[StoredImage]]
    used: list[StoredImage] = field(default_factory=list)


def outcomes(binary: Binary, gpu: Gpu, loader: Loader) -> list[Outcome]:
    """One for each part of `binary` that has kernels and counts for `gpu`."""
    prelinked = {part for parts in binary._links.values() for part in parts}
    own, pooled = [], []
    for container in binary.containers:
        if container in binary._links:
            own.append(_linked(container, binary._links[container], gpu, loader))
        elif container in prelinked:
            continue
        elif stands_alone(container):
            own.append(_serve(container.images, gpu, loader))
        else:
            pooled += [_serve(images, gpu, loader) for images in pooled_units(container)]
    return [outcome for outcome in (*own, *_merge_by_name(pooled)) if outcome.kernels]


def stands_alone(container: Container) -> bool:
    """Whether the CUDA runtime loads it by itself. Among the others, the host's code chooses."""
    in_own_file = container.format in ("fatbin", "bare", "recording") and not container.section
    return in_own_file or container.section in host.CONTAINER_SECTIONS


def pooled_units(container: Container) -> list[Sequence[StoredImage]]:
    """A fatbin goes to the driver whole. LLVM's formats hold images that may be of different sources."""
    return [container.images] if container.format == "fatbin" else [[image] for image in container.images]


def _serve(images: Sequence[StoredImage], gpu: Gpu, loader: Loader) -> Outcome:
    """Raises if an image that it would take is damaged: that is never a pass, though our loader would go on."""
    judgements = []
    for judgement in rank(images, gpu, loader):
        judgements.append(judgement)
        if judgement.standing is not Standing.REFUSED:
            if damaged := next((item for item in judgements if item.damaged), None):
                raise FormatError(f"{damaged.image.target} {damaged.reason}")
            image, loads = judgement.image, judgement.standing is Standing.LOADS
            service = (Service.NATIVE if image.kind == "cubin" else Service.JIT) if loads else Service.UNVERIFIED
            return Outcome(service, image.kernel_names or _kernels(images, gpu), judgements, [image])
    for image in images:
        if might_run(image, gpu):
            reason = f"is {image.kind}, which fatbin cannot look into"
            return Outcome(Service.UNVERIFIED, _kernels(images, gpu), [Judgement(image, Standing.UNVERIFIED, reason)])
    return Outcome(Service.NONE, _kernels(images, gpu), judgements)


def might_run(image: StoredImage, gpu: Gpu) -> bool:
    """Whether it is code that we cannot look into, and whose label does not rule out this GPU."""
    return _undecoded(image) and (not image.target or fit(image.target.as_ptx, gpu.capability) is Standing.LOADS)


def _undecoded(image: StoredImage) -> bool:
    """Code that an NVIDIA GPU might run, for all that we know."""
    return image.kind not in ("cubin", "ptx", "amdgpu", "spir-v", "host-object", "index")


def _kernels(images: Sequence[StoredImage], gpu: Gpu) -> frozenset[str]:
    """Those of the nearest image that has any: names differ from one target to the next, in CUB for one."""
    nearest = sorted(
        images, key=lambda i: (i.kind != "cubin", abs((i.target.number if i.target else 0) - gpu.capability.number))
    )
    for image in nearest:
        if image.kernel_names:
            return image.kernel_names
    return frozenset(f"<{image.kind}>" for image in images if _undecoded(image))


def _linked(container: Container, parts: Sequence[Container], gpu: Gpu, loader: Loader) -> Outcome:
    """The driver takes the linked cubin, or else links again from the PTX of every part."""
    linked = _serve(container.images, gpu, loader)
    if linked.service is not Service.NONE or not parts:
        return linked
    again = [_serve(part.images, gpu, loader) for part in parts if part.images]
    lacking = [judgement for part in again if part.service is Service.NONE for judgement in part.judgements]
    if not again or lacking:
        return Outcome(
            Service.NONE, linked.kernels, [*linked.judgements, *(j for j in lacking if j.image.kind == "ptx")]
        )
    worst = max(again, key=lambda part: part.service)
    used = [image for part in again for image in part.used]
    return Outcome(max(worst.service, Service.JIT), linked.kernels, worst.judgements, used)


def _merge_by_name(pooled: list[Outcome]) -> Iterator[Outcome]:
    """Each kernel counts once, for the best of the containers that have it."""

    def preference(outcome: Outcome) -> tuple[Service, int]:
        target = outcome.used[0].target if outcome.used else None
        return outcome.service, -target.number if target else 0

    settled: set[str] = set()
    for outcome in sorted(pooled, key=preference):
        outcome.kernels -= settled
        if outcome.service is not Service.NONE:
            settled |= outcome.kernels
        yield outcome
