"""Where the bytes of a binary go: to which targets, and within those to which families of kernels."""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import NamedTuple

from fatbin.audit.threads import read_parts, room_for
from fatbin.audit.units import stands_alone
from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer
from fatbin.formats.device.families import family_of
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.ptx_kernels import kernel_lengths
from fatbin.formats.locate import ScannedFile
from fatbin.targets.gpu import FUTURE
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target, Version

#: What stands in the place of a family for the initial values of variables, and for an image that has no kernel.
DATA = "(device data)"
NO_KERNEL = "(no kernel)"

#: How well an image deflates is estimated from one sample of this size in each stride.
_SAMPLE = 1 << 17
_STRIDE = 1 << 19


@dataclass
class TargetSize:
    """The images of one target, or of one kind that is neither cubin nor PTX."""

    images: int = 0
    #: Their bytes in the binary. An image's are shared among its families in proportion to their code.
    families: Counter[str] = field(default_factory=Counter)
    #: What a build without them would save, with their headers. In a wheel it is an estimate of the deflated bytes.
    saves: int = 0
    #: The capabilities that would then lose kernels, and those that would need the JIT for more.
    would_lose: set[Version] = field(default_factory=set)
    would_jit: set[Version] = field(default_factory=set)

    @property
    def size(self) -> int:
        return self.families.total()

    def add(self, other: TargetSize) -> None:
        self.images += other.images
        self.families.update(other.families)
        self.saves += other.saves
        self.would_lose |= other.would_lose
        self.would_jit |= other.would_jit


class BinarySizes(NamedTuple):
    path: str
    #: That of the whole file, unpacked.
    size: int
    targets: dict[str, TargetSize]
    #: What could not be read, a sentence each.
    errors: list[str]
    #: Whether it lies in an archive.
    is_member: bool

    @property
    def device_code(self) -> int:
        return sum(target.size for target in self.targets.values())


def measure(file: ScannedFile) -> BinarySizes:
    """Every image is unpacked, one at a time."""
    targets: dict[str, TargetSize] = defaultdict(TargetSize)
    errors = [failure.message for failure in file.failures]
    with_kernels = set()
    images = file.images
    measured = read_parts(file, images, partial(_measure_image, deflated=file.deflated))
    for image, (size, damage) in zip(images, measured, strict=True):
        targets[_name_of(image)].add(size)
        if damage:
            errors.append(f"{file.path}: {_name_of(image)} cannot be read: {damage}")
        if image.loadable and size.families.keys() - {DATA, NO_KERNEL}:
            with_kernels.add(image)
    for alternatives in _sets_of_alternatives(file, with_kernels):
        for target in alternatives:
            would_lose, would_jit = _cost_of_dropping(target, alternatives)
            targets[str(target)].would_lose |= would_lose
            targets[str(target)].would_jit |= would_jit
    return BinarySizes(file.path, file.size, dict(targets), errors, bool(file.enclosure))


def by_target(binaries: Iterable[BinarySizes]) -> dict[str, TargetSize]:
    """The sum over all the binaries, largest first."""
    totals: dict[str, TargetSize] = defaultdict(TargetSize)
    for binary in binaries:
        for name, size in binary.targets.items():
            totals[name].add(size)
    return dict(sorted(totals.items(), key=lambda item: item[1].size, reverse=True))


def by_family(targets: Iterable[TargetSize]) -> list[tuple[str, int]]:
    """The sum over all the targets, largest first."""
    totals: Counter[str] = Counter()
    for size in targets:
        totals.update(size.families)
    return totals.most_common()


@cache
def desktop_capabilities() -> list[Version]:
    """Those that `would_lose` and `would_jit` are drawn from, oldest first. The last stands for future GPUs."""
    known = {row.target.capability for row in architectures().values() if not row.jetson}
    return [*sorted(known), FUTURE.capability]


def _name_of(image: StoredImage) -> str:
    return str(image.target) if image.loadable else image.kind


def _measure_image(image: StoredImage, deflated: bool) -> tuple[TargetSize, str]:
    """Return its size, and what is wrong with it if it is damaged."""
    damage = ""
    try:
        with room_for(image):
            weights = _weights(image)
    except FormatError as error:
        weights = Counter({"(damaged)": 1})
        damage = str(error)
    saves = image.stored_size if image.grouped else max(len(image.entry), image.stored_size)
    if deflated and not image.grouped:
        saves = round(saves * _deflated_share(image.entry or image.stream.stored))
    return TargetSize(1, _shared_out(image.stored_size, weights), saves), damage


def _weights(image: StoredImage) -> Counter[str]:
    """The unpacked bytes of each family's code."""
    if not image.loadable:
        return Counter({f"({image.kind})": 1})
    weights: Counter[str] = Counter()
    if image.kind == "cubin":
        cubin = image.open_cubin()
        code = cubin.kernel_code_sizes()
        if data_size := cubin.data_size():
            weights[DATA] = data_size
    else:
        code = kernel_lengths(image.read())
    for kernel, size in code.items():
        weights[family_of(kernel)] += max(size, 1)
    if not weights:
        weights[NO_KERNEL] = 1
    return weights


def _shared_out(size: int, weights: Mapping[str, int]) -> Counter[str]:
    """The shares add up to `size` exactly."""
    total = sum(weights.values())
    shares = Counter({name: size * weight // total for name, weight in weights.items()})
    shares[max(weights, key=weights.__getitem__)] += size - shares.total()
    return shares


def _deflated_share(stored: Buffer) -> float:
    samples = [stored[start : start + _SAMPLE] for start in range(0, len(stored), _STRIDE)]
    return sum(len(zlib.compress(sample)) for sample in samples) / max(sum(map(len, samples)), 1)


def _sets_of_alternatives(file: ScannedFile, with_kernels: set[StoredImage]) -> set[frozenset[Target]]:
    """The targets of each container. Those from which the host's code chooses count as one."""

    def targets_of(images: Sequence[StoredImage]) -> frozenset[Target]:
        return frozenset(image.target for image in images if image.target and image in with_kernels)

    pooled = [image for container in file.containers if not stands_alone(container) for image in container.images]
    return {targets_of(pooled), *(targets_of(found.images) for found in file.containers if stands_alone(found))}


@cache
def _cost_of_dropping(dropped: Target, alternatives: frozenset[Target]) -> tuple[set[Version], set[Version]]:
    would_lose = set()
    would_jit = set()
    for capability in desktop_capabilities():
        if fit(dropped, capability) is not Standing.LOADS:
            continue
        others = [target for target in alternatives - {dropped} if fit(target, capability) is Standing.LOADS]
        if not others:
            would_lose.add(capability)
        elif not dropped.virtual and all(target.virtual for target in others):
            would_jit.add(capability)
    return would_lose, would_jit
