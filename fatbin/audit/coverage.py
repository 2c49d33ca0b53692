"""Which of a binary's kernels a GPU gets. docs/compatibility.md gives the rules and the reason for each.

`cover` asks the ranking about each shape of unit. A rule on when a kernel is missing goes here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto

from fatbin.audit.host_side import HostSide
from fatbin.audit.labels import ImageLabel
from fatbin.audit.profile import Emptied, Profile
from fatbin.audit.units import Labels, Units, ranked
from fatbin.errors import FormatError
from fatbin.formats.device.container import OffloadRuntime
from fatbin.formats.device.image import is_opaque
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Candidate, Doubt, Judgement, Refusal, Standing
from fatbin.targets.openmp import plugin_refusal
from fatbin.targets.ranking import Loader, fit
from fatbin.targets.reasons import explain
from fatbin.targets.status import Status
from fatbin.targets.target import Version

#: ptxas 11.8 takes characters outside ASCII, and 12.9 and 13.0 refuse them even in a comment.
_ASCII_ONLY_SINCE = Version(12, 0)

#: Best first. If an image is taken, the list ends with it.
Judgements = Sequence[Judgement[ImageLabel]]


class Support(IntEnum):
    """How a group of images serves a GPU, from best to worst."""

    NATIVE = 0
    JIT = 1
    UNVERIFIED = 2
    NONE = 3


class Lack(Enum):
    """Why kernels are not served."""

    #: None of their container's images loads.
    NO_IMAGE = auto()
    #: The image that loads was compiled without them.
    REMOVED = auto()
    #: Their container has no image left.
    EMPTIED = auto()


@dataclass(frozen=True)
class Coverage:
    """How some kernels are served on a GPU."""

    support: Support
    kernels: frozenset[str]
    judgements: Judgements = ()
    used: Sequence[ImageLabel] = ()
    #: Where they lie. It is None for emptied containers.
    units: Units | None = None
    lack: Lack | None = None
    trapping: frozenset[str] = frozenset()
    #: The driver refuses this cubin, but OpenMP's plugin may choose it and try no other. Its kernels then fail.
    blocks_other_images: bool = False

    @property
    def refusals(self) -> set[Refusal]:
        return {judgement.refusal for judgement in self.judgements if judgement.refusal}

    def was_pruned_of(self, gpu: Gpu) -> bool:
        """Whether it had an image for this GPU, which `prune` took out."""
        dropped = self.units.shape.dropped if self.units and self.lack is Lack.NO_IMAGE else ()
        return any(fit(target, gpu.capability) is not Standing.REFUSED for target in dropped)

    @property
    def awaits_driver(self) -> bool:
        """Whether an image suits the GPU, and the driver is too old for it."""
        refusals = self.refusals if self.lack is Lack.NO_IMAGE else set()
        return not refusals.isdisjoint({Refusal.CUBIN_TOO_NEW, Refusal.PTX_TOO_NEW, Refusal.ZSTD, Refusal.SOLID_GROUP})


def cover(profile: Profile, gpu: Gpu, loader: Loader) -> list[Coverage]:
    """Raises if the image that suits best is damaged: that is never a pass, though our loader would go on."""
    alone = list(_cover_emptied(profile.emptied))
    pooled: list[Coverage] = []
    for units in profile.units:
        (pooled if units.shape.pooled else alone).extend(_cover_units(units, gpu, loader, profile.host))
    return [coverage for coverage in (*alone, *_merge_by_name(pooled)) if coverage.kernels]


def kernels_of(coverages: Iterable[Coverage]) -> frozenset[str]:
    return frozenset().union(*(coverage.kernels for coverage in coverages))


def might_run(image: Candidate, gpu: Gpu) -> bool:
    """Whether it is code that we cannot look into, and whose label does not rule out this GPU."""
    if not is_opaque(image.kind):
        return False
    return image.target is None or fit(image.target.as_ptx, gpu.capability) is Standing.LOADS


def _cover_emptied(emptied: Emptied) -> Iterator[Coverage]:
    yield Coverage(Support.NONE, emptied.kernels, lack=Lack.EMPTIED)
    if emptied.may_hide_kernels:
        yield Coverage(Support.UNVERIFIED, frozenset({"<emptied>"}), lack=Lack.EMPTIED)


def _cover_units(units: Units, gpu: Gpu, loader: Loader, host: HostSide) -> Iterator[Coverage]:
    shape = units.shape
    if shape.runtime is OffloadRuntime.OPENMP:
        coverage = replace(_choose_for_openmp(shape.labels, gpu, host), units=units)
    else:
        coverage = replace(_choose(shape.labels, gpu, loader), units=units)
    if coverage.used:
        taken = units.taken(coverage.used[0])
        yield replace(coverage, kernels=taken.kernels, trapping=taken.trapping)
        if taken.removed:
            yield replace(coverage, support=Support.NONE, kernels=taken.removed, lack=Lack.REMOVED)
        return
    if shape.inputs is not None and coverage.support is Support.NONE:
        coverage = _link_again(coverage, shape.inputs, gpu, loader)
    kernels = units.nearest_kernels(gpu)
    if not kernels and (damaged := next((label for label in shape.labels if label.damage), None)):
        raise FormatError(f"{damaged.target} cannot be read: {damaged.damage}")
    yield replace(
        coverage, kernels=kernels or frozenset(f"<{label.kind}>" for label in shape.labels if is_opaque(label.kind))
    )


def _choose(labels: Labels, gpu: Gpu, loader: Loader) -> Coverage:
    """The result has no kernels yet."""
    refused: list[Judgement[ImageLabel]] = []
    for judgement in ranked(labels, gpu, loader):
        image = judgement.image
        if image.kind == "ptx" and image.damage and not judgement.refusal:
            judgement = replace(judgement, refusal=Refusal.UNREADABLE, detail=image.damage)
        if judgement.refusal is Refusal.UNREADABLE:
            raise FormatError(f"{image.target} {explain(judgement)}")
        if judgement.refusal:
            refused.append(judgement)
            continue
        if damaged := next((item for item in refused if item.damaged), None):
            raise FormatError(f"{damaged.image.target} {explain(damaged)}")
        if refusal := _encoding_refusal(image, gpu, loader):
            refused.append(Judgement(image, gpu, refusal, error=Status.INVALID_PTX))
            break
        return Coverage(_support_of(judgement), frozenset(), [*refused, judgement], [image])
    if opaque := next((label for label in labels if might_run(label, gpu)), None):
        return Coverage(Support.UNVERIFIED, frozenset(), [Judgement(opaque, gpu, doubt=Doubt.UNKNOWN_KIND)])
    return Coverage(Support.NONE, frozenset(), refused, lack=Lack.NO_IMAGE)


def _choose_for_openmp(labels: Labels, gpu: Gpu, host: HostSide) -> Coverage:
    """As `_choose`, for one image of an OpenMP program. The plugin has to take it before the driver is asked."""
    (image,) = labels
    refusal = plugin_refusal(image, gpu.capability, needs_old_abi=host.openmp_misreads_new_abi)
    if refusal in (Refusal.OPENMP_HAS_NO_JIT, Refusal.OPENMP_MISREADS):
        return Coverage(Support.NONE, frozenset(), [Judgement(image, gpu, refusal)], lack=Lack.NO_IMAGE)
    coverage = _choose(labels, gpu, "driver")
    return replace(coverage, blocks_other_images=refusal is None and coverage.support is Support.NONE)


def _encoding_refusal(image: ImageLabel, gpu: Gpu, loader: Loader) -> Refusal | None:
    if image.transcoded and loader == "driver":
        return Refusal.NOT_PLAIN_TEXT
    if image.non_ascii and gpu.driver.cuda >= _ASCII_ONLY_SINCE:
        return Refusal.NOT_ASCII
    return None


def _support_of(taken: Judgement[ImageLabel]) -> Support:
    if taken.doubt:
        return Support.UNVERIFIED
    return Support.NATIVE if taken.image.kind == "cubin" else Support.JIT


def _link_again(linked: Coverage, inputs: Sequence[Labels], gpu: Gpu, loader: Loader) -> Coverage:
    """Where the linked cubin does not load, the driver links again from the PTX of every input."""
    relinked = [_choose(labels, gpu, loader) for labels in inputs]
    refused = [judgement for unit in relinked if unit.support is Support.NONE for judgement in unit.judgements]
    if refused or not relinked:
        refused_ptx = [judgement for judgement in refused if judgement.image.kind == "ptx"]
        return replace(linked, judgements=[*linked.judgements, *refused_ptx])
    worst = max(relinked, key=lambda unit: unit.support)
    used = [image for unit in relinked for image in unit.used]
    return replace(worst, support=max(worst.support, Support.JIT), used=used, units=linked.units)


def _merge_by_name(pooled: list[Coverage]) -> Iterator[Coverage]:
    """Count each kernel once, for the best container that has it. A cubin that blocks other images comes first."""

    def preference(coverage: Coverage) -> tuple[bool, Support, int]:
        target = coverage.used[0].target if coverage.used else None
        newest_first = -target.number if target else 0
        return not coverage.blocks_other_images, coverage.support, newest_first

    settled: set[str] = set()
    for coverage in sorted(pooled, key=preference):
        yield replace(coverage, kernels=coverage.kernels - settled, trapping=coverage.trapping - settled)
        if coverage.support is not Support.NONE or coverage.blocks_other_images:
            settled |= coverage.kernels
