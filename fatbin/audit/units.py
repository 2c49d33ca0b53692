"""A binary's containers, divided into the units that a program loads one by one, with like units taken together.

docs/compatibility.md gives the rules and the reason for each.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from fatbin.audit.labels import ImageKernels, ImageLabel, read_image
from fatbin.audit.threads import read_parts
from fatbin.formats.device.container import Container, OffloadRuntime
from fatbin.formats.device.image import StoredImage
from fatbin.formats.host.host_file import CONTAINER_SECTIONS, FATBINS, PRELINK_FATBINS
from fatbin.formats.locate import ScannedFile
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import LOADABLE_KINDS, Judgement
from fatbin.targets.ranking import Loader, best, rank
from fatbin.targets.target import Target

Labels = tuple[ImageLabel, ...]
#: For each image of a unit, its kernels. They are None where the image was not read.
_Contents = tuple[ImageKernels | None, ...]


class UnitShape(NamedTuple):
    """All that the choice of an image depends on."""

    labels: Labels
    #: Whether it is one of a pool, from which the host's code chooses.
    pooled: bool
    #: For a device-linked container, the labels of those that it was linked from.
    inputs: tuple[Labels, ...] | None = None
    #: Whether it lies where the compiler puts code for the device linker.
    prelink: bool = False
    #: The targets that `prune` took out of it.
    dropped: frozenset[Target] = frozenset()
    runtime: OffloadRuntime | None = None


class ChosenKernels(NamedTuple):
    """What a GPU gets from the image that it takes."""

    kernels: frozenset[str]
    trapping: frozenset[str]
    #: Kernels that it lacks, though another image has them and all of its own: an #if has removed them.
    removed: frozenset[str]


@dataclass(eq=False)
class Units:
    """All the units of one shape."""

    shape: UnitShape
    contents: list[_Contents] = field(default_factory=list)
    _taken: dict[int, ChosenKernels] = field(default_factory=dict, repr=False)
    _nearest: dict[tuple[int, ...], frozenset[str]] = field(default_factory=dict, repr=False)

    @cached_property
    def targets(self) -> set[Target]:
        return {label.target for label in self.shape.labels if label.target and label.kind in LOADABLE_KINDS}

    @cached_property
    def built_for(self) -> set[Target]:
        """Its targets before any pruning."""
        return self.targets | self.shape.dropped

    @cached_property
    def majors(self) -> set[int]:
        return {target.capability.major for target in self.built_for}

    @cached_property
    def some_kernels(self) -> frozenset[str]:
        """Those of each unit's first image that has any."""
        return _union(map(_first_names, self.contents))

    def taken(self, label: ImageLabel) -> ChosenKernels:
        index = self.shape.labels.index(label)
        if index not in self._taken:
            each = [_take(images, index) for images in self.contents]
            self._taken[index] = ChosenKernels(*(_union(names) for names in zip(*each, strict=True)))
        return self._taken[index]

    def nearest_kernels(self, gpu: Gpu) -> frozenset[str]:
        """The kernels of the nearest image that has any: names differ from one target to the next, in CUB for one."""

        def distance(index: int) -> tuple[bool, int]:
            label = self.shape.labels[index]
            number = label.target.number if label.target else 0
            return label.kind != "cubin", abs(number - gpu.capability.number)

        order = tuple(sorted(range(len(self.shape.labels)), key=distance))
        if order not in self._nearest:
            self._nearest[order] = _union(_first_names(images[index] for index in order) for images in self.contents)
        return self._nearest[order]


def _take(images: _Contents, index: int) -> ChosenKernels:
    own = images[index]
    if own is None:
        return ChosenKernels(_first_names(images), frozenset(), frozenset())
    fuller = [other.names for other in images if other and other.names is not own.names and other.names > own.names]
    return ChosenKernels(own.names, own.trapping, _union(fuller) - own.names)


def _first_names(images: Iterable[ImageKernels | None]) -> frozenset[str]:
    return next((image.names for image in images if image and image.names), frozenset())


def _union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
    listed = list(sets)
    return listed[0] if len(listed) == 1 else frozenset().union(*listed)


@lru_cache(maxsize=1 << 14)
def ranked(labels: Labels, gpu: Gpu, loader: Loader) -> tuple[Judgement[ImageLabel], ...]:
    return tuple(rank(labels, gpu, loader))


def stands_alone(container: Container) -> bool:
    """Whether a runtime loads it by itself. The others form a pool, from which the host's code chooses.

    Of several fatbins with the same kernels, DPC++ takes one without checking the GPU, so each of them has to load.
    """
    in_own_file = container.format in ("fatbin", "bare", "recording") and not container.section
    return in_own_file or container.section in CONTAINER_SECTIONS or container.runtime is OffloadRuntime.SYCL


def read_units(file: ScannedFile, gpus: Sequence[Gpu], loader: Loader) -> list[Units]:
    """Every cubin is read. So is PTX that one of `gpus` would take, or that no cubin stands for."""
    prelinked = file.prelinked
    parts = [
        (container, images)
        for container in file.containers
        if container not in prelinked
        for images in _split(container)
        if images
    ]
    read = read_parts(file, [images for _, images in parts], _UnitReader(gpus, loader).read)
    by_shape: dict[UnitShape, Units] = {}
    for (container, _), (labels, contents) in zip(parts, read, strict=True):
        has_kernels = any(image and image.names for image in contents)
        may_have_kernels = any(label.damage or label.kind not in LOADABLE_KINDS for label in labels)
        if has_kernels or may_have_kernels:
            has_relocatable = any(label.needs_linking for label in labels)
            if container.section == FATBINS and has_relocatable and container in file.registered:
                # cuBLASLt and cuDNN register cubins of the relocatable ELF type, and the runtime loads them.
                labels = tuple(label._replace(needs_linking=False) for label in labels)
            inputs = _input_labels(file.links[container]) if container in file.links else None
            is_prelink = container.section == PRELINK_FATBINS
            is_pooled = not stands_alone(container)
            shape = UnitShape(labels, is_pooled, inputs, is_prelink, container.dropped, container.runtime)
            if shape not in by_shape:
                by_shape[shape] = Units(shape)
            by_shape[shape].contents.append(contents)
    return list(by_shape.values())


def _split(container: Container) -> list[Sequence[StoredImage]]:
    """A fatbin goes to the driver whole. LLVM's formats hold images that may be of different sources."""
    if container.format in ("llvm-offload", "clang-bundle"):
        return [[image] for image in container.images]
    return [container.images]


def _input_labels(inputs: Sequence[Container]) -> tuple[Labels, ...]:
    """The inputs of a device link are relocatable, and only their PTX can serve, so none is unpacked."""
    each = (
        tuple(ImageLabel.from_header(image)._replace(needs_linking=image.kind == "cubin") for image in unit.images)
        for unit in inputs
        if unit.images
    )
    return tuple(dict.fromkeys(each))


class _UnitReader:
    def __init__(self, gpus: Sequence[Gpu], loader: Loader) -> None:
        self._gpus = gpus
        self._loader = loader
        self._ptx_to_read = cache(self._find_ptx_to_read)
        #: Most images have the kernels of the one before, and then share its set.
        self._known: dict[ImageKernels | None, ImageKernels | None] = {}

    def read(self, images: Sequence[StoredImage]) -> tuple[Labels, _Contents]:
        found = [
            read_image(image) if image.kind == "cubin" else (ImageLabel.from_header(image), None) for image in images
        ]
        for index in self._ptx_to_read(tuple(label for label, _ in found)):
            found[index] = read_image(images[index])
        labels = tuple(label for label, _ in found)
        return labels, tuple(self._known.setdefault(kernels, kernels) for _, kernels in found)

    def _find_ptx_to_read(self, labels: Labels) -> list[int]:
        choices = (best(ranked(labels, gpu, self._loader)) for gpu in self._gpus)
        taken = {choice.image for choice in choices if choice}
        assembled = {label.target.as_ptx for label in labels if label.kind == "cubin" and label.target}
        return [
            index
            for index, label in enumerate(labels)
            if label.kind == "ptx" and (label in taken or label.target not in assembled)
        ]
