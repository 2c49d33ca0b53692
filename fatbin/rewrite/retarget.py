"""The pass that adds cubins for some GPUs, assembled from the PTX that a binary already holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from fatbin.audit.coverage import Support, cover, kernels_of
from fatbin.audit.profile import read_profile
from fatbin.audit.units import stands_alone
from fatbin.formats.device.container import Container, OffloadRuntime
from fatbin.formats.device.demangle import listed_kernels
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import write_entry
from fatbin.formats.host.host_file import PRELINK_FATBINS
from fatbin.formats.host.offload_runtimes import openmp_misreads_new_abi
from fatbin.formats.host.pe_host import PeHost
from fatbin.formats.locate import ScannedFile
from fatbin.rewrite.job import Proposal, map_images
from fatbin.rewrite.new_cubins import CubinMaker, Obstacle, ObstacleCause, PtxasTask
from fatbin.rewrite.readback import VerdictPair
from fatbin.rewrite.rebuild import Entries, PackedEntry, rebuild
from fatbin.support.cache import Cache
from fatbin.support.progress import Meter, Progress
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import FUTURE, Gpu
from fatbin.targets.judgement import Standing
from fatbin.targets.lowering import keeps_branches
from fatbin.targets.openmp import plugin_refusal
from fatbin.targets.ranking import best, fit, rank
from fatbin.targets.target import Target
from fatbin.toolchain.resolver import Toolchain


class _Gap(NamedTuple):
    """A container that has no cubin for a GPU, with the work that makes one or the reason that nothing can."""

    container: Container
    gpu: Gpu
    task: PtxasTask | Obstacle


class RetargetPass:
    def __init__(
        self, gpus: Sequence[Gpu], lower_target: bool, toolchain: Toolchain, cache: Cache, progress: Progress
    ) -> None:
        self._gpus = gpus
        self._maker = CubinMaker(gpus, lower_target, toolchain, cache)
        self._runner = toolchain.runner
        self._progress = progress
        self._assembled: dict[str, PackedEntry | Obstacle] = {}

    def prepare(self, library: ScannedFile) -> None:
        self._assemble_all(self._gaps(library, set(library.containers)))

    def propose(self, file: ScannedFile, growable: Collection[Container]) -> Proposal:
        gaps = list(self._gaps(file, growable))
        self._assemble_all(gaps)
        added: dict[Container, list[PackedEntry]] = defaultdict(list)
        unserved: dict[tuple[Target, Obstacle], set[str]] = defaultdict(set)
        warnings = []
        for container, gpu, task in gaps:
            outcome = task if isinstance(task, Obstacle) else self._assembled[task.key]
            if isinstance(outcome, Obstacle):
                unserved[gpu.target, outcome] |= _some_kernels(container)
            elif outcome not in added[container]:
                added[container].append(outcome)
                if isinstance(task, PtxasTask) and task.lowered_from:
                    warnings.append(f"{file.path}: {keeps_branches(task.lowered_from, task.target)}")
        for gpu in self._gpus:
            unserved[gpu.target, Obstacle(ObstacleCause.CHOSEN_BY_PROGRAM)] |= _pooled_kernels_not_native(file, gpu)
        # An obstacle that affects no kernel is not reported.
        left = [
            f"{file.path}: no {target} for {listed_kernels(kernels)}: {obstacle}"
            for (target, obstacle), kernels in unserved.items()
            if kernels
        ]
        contents = {container: _with_added(container, new) for container, new in added.items()}
        return Proposal(contents, left, stayed={}, warnings=warnings)

    def satisfied(self, verdicts: Sequence[VerdictPair]) -> bool:
        return all(pair.after.verdict == "native" for pair in verdicts)

    def _gaps(self, file: ScannedFile, growable: Collection[Container]) -> Iterator[_Gap]:
        prelinked = file.prelinked
        for container in file.containers:
            if container.runtime is OffloadRuntime.OPENMP:
                yield from self._openmp_gaps(file, container, container in growable)
            elif stands_alone(container) and container not in prelinked:
                yield from self._fatbin_gaps(file, container, container in growable)

    def _fatbin_gaps(self, file: ScannedFile, container: Container, can_grow: bool) -> Iterator[_Gap]:
        for gpu in self._gpus:
            if _has_cubin_for(gpu, container.images):
                continue
            if container in file.links or container.section == PRELINK_FATBINS:
                yield _Gap(container, gpu, Obstacle(ObstacleCause.DEVICE_LINKED))
                continue
            task = self._maker.plan(container.images, gpu)
            if isinstance(task, Obstacle):
                yield _Gap(container, gpu, task)
            elif isinstance(file.host, PeHost):
                yield _Gap(container, gpu, Obstacle(ObstacleCause.IN_A_DLL))
            elif not can_grow:
                cause = ObstacleCause.OFFLOAD_CANNOT_MOVE if container.runtime else ObstacleCause.CANNOT_GROW
                yield _Gap(container, gpu, Obstacle(cause))
            else:
                yield _Gap(container, gpu, task)
                for later in self._outranked(container, gpu):
                    yield _Gap(container, later, self._maker.plan(container.images, later))

    def _outranked(self, container: Container, gpu: Gpu) -> Iterator[Gpu]:
        """Later GPUs of its major that have PTX of their own. They would take the new cubin, made from older code."""
        named = {other.capability for other in self._gpus}
        built_for = {image.target.capability for image in container.images if image.target}
        for capability in sorted(built_for - named):
            if capability.major == gpu.capability.major and capability > gpu.capability:
                later = Gpu(str(capability), capability, max(gpu.driver, Driver.oldest_for(capability)))
                chosen = best(rank(container.images, later._replace(driver=FUTURE.driver), "driver"))
                if chosen and chosen.image.kind == "ptx":
                    yield later

    def _openmp_gaps(self, file: ScannedFile, container: Container, can_grow: bool) -> Iterator[_Gap]:
        assert file.host
        needs_old_abi = openmp_misreads_new_abi(file.host)
        has_ptx = any(image.kind == "ptx" for image in container.images)
        for named in self._gpus:
            for gpu in _lacking_in_openmp(container, named, needs_old_abi):
                if not has_ptx:
                    yield _Gap(container, gpu, Obstacle(ObstacleCause.OPENMP_HAS_NO_PTX))
                elif not can_grow:
                    yield _Gap(container, gpu, Obstacle(ObstacleCause.OFFLOAD_CANNOT_MOVE))
                else:
                    yield _Gap(container, gpu, self._maker.plan(container.images, gpu, needs_old_abi=needs_old_abi))

    def _assemble_all(self, gaps: Iterable[_Gap]) -> None:
        tasks = [gap.task for gap in gaps if isinstance(gap.task, PtxasTask)]
        tasks.sort(key=lambda task: task.ptx.size, reverse=True)  # So that no long task is left to run alone.
        by_key = {task.key: task for task in tasks}
        waiting = {key: task for key, task in by_key.items() if key not in self._assembled}
        if not waiting:
            return
        meter = Meter(self._progress, "Assembling", {key: task.ptx.size for key, task in waiting.items()})

        def assemble_one(key: str) -> PackedEntry | Obstacle:
            outcome = self._maker.make(waiting[key])
            meter.finish(key)
            return outcome

        self._assembled.update(zip(waiting, map_images(self._runner, assemble_one, waiting), strict=True))


def _has_cubin_for(gpu: Gpu, images: Sequence[StoredImage]) -> bool:
    chosen = best(rank(images, gpu, "driver"))
    return chosen is not None and chosen.image.kind == "cubin" and chosen.standing is Standing.LOADS


def _lacking_in_openmp(container: Container, gpu: Gpu, needs_old_abi: bool) -> Iterator[Gpu]:
    """Yield `gpu` if no cubin suits it.

    For each cubin that suits it but would not load, yield `gpu` with that cubin's capability, so that it is replaced.
    """
    suits_any = False
    for image in container.images:
        if image.kind == "cubin" and image.target and fit(image.target, gpu.capability) is Standing.LOADS:
            suits_any = True
            if plugin_refusal(image, gpu.capability, needs_old_abi=needs_old_abi) or not _has_cubin_for(gpu, [image]):
                yield gpu._replace(capability=image.target.capability)
    if not suits_any:
        yield gpu


def _pooled_kernels_not_native(file: ScannedFile, gpu: Gpu) -> frozenset[str]:
    pool = ScannedFile(file.path, [found for found in file.containers if not stands_alone(found) and not found.runtime])
    coverages = cover(read_profile(pool, [gpu], "driver"), gpu, "driver")
    return kernels_of(coverage for coverage in coverages if coverage.support is not Support.NATIVE)


def _with_added(container: Container, added: list[PackedEntry]) -> Entries:
    """The new cubins come first, since of two for one target a loader takes the first."""
    if container.format == "bare":
        (ptx,) = container.images
        return [*added, PackedEntry.split(write_entry(ptx, "lz4"), [ptx])]
    kept = set(container.images)
    if container.runtime is OffloadRuntime.OPENMP:
        remade = {entry.images[0].target for entry in added}
        replaced = {image.offload_binary for image in kept if image.kind == "cubin" and image.target in remade}
        kept = {image for image in kept if image.offload_binary not in replaced}
    return rebuild(container, kept, added)


def _some_kernels(container: Container) -> frozenset[str]:
    return next((image.kernel_names for image in container.images if image.kernel_names), frozenset())
