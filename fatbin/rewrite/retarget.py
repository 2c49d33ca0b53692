"""The pass that adds cubins for some GPUs, assembled from the PTX that a binary already holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from fatbin.audit.coverage import Support, cover, kernels_of
from fatbin.audit.profile import read_profile
from fatbin.audit.units import stands_alone
from fatbin.formats.device.container import Container
from fatbin.formats.device.demangle import listed_kernels
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.integrity import read_checked_if_recorded
from fatbin.formats.device.packing import with_record, write_entry
from fatbin.formats.host.host_file import PRELINK_FATBINS
from fatbin.formats.host.pe_host import PeHost
from fatbin.formats.locate import ScannedFile
from fatbin.rewrite.job import Proposal, map_images
from fatbin.rewrite.readback import VerdictPair
from fatbin.rewrite.rebuild import Entries, PackedEntry, rebuild
from fatbin.support.cache import Cache, make_key
from fatbin.support.progress import Meter, Progress
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import FUTURE, Gpu
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import best, fit, rank
from fatbin.targets.target import Target
from fatbin.toolchain.ptxas import assemble, stored_options
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.toolkit import Toolkit

_RELOCATABLE_OPTIONS = {"-c", "--compile-only"}


class _Cause(Enum):
    """Why no cubin is added."""

    DEVICE_LINKED = auto()
    RELOCATABLE = auto()
    CANNOT_GROW = auto()
    IN_A_DLL = auto()
    CHOSEN_BY_PROGRAM = auto()
    WRONG_DRIVER = auto()
    NO_PTX = auto()
    NO_PTXAS = auto()
    REFUSED = auto()


_WORDS = {
    _Cause.DEVICE_LINKED: "it is device-linked code (-rdc), which needs nvlink; build it again",
    _Cause.RELOCATABLE: "it is relocatable code (-rdc), which needs nvlink; build it again",
    _Cause.CANNOT_GROW: "its container cannot grow, because not all that refers to it is known",
    _Cause.IN_A_DLL: "fatbin cannot add to a Windows DLL or program; build it again",
    _Cause.CHOSEN_BY_PROGRAM: "the program itself chooses among these images, and would not know of a new one",
    _Cause.WRONG_DRIVER: "{}",
    _Cause.NO_PTX: "there is no PTX for this GPU or an older one",
    _Cause.NO_PTXAS: "no ptxas both knows its PTX (ISA {}) and makes cubins that {} takes",
    _Cause.REFUSED: "ptxas {} refuses its PTX ({})",
}


class _Obstacle(NamedTuple):
    cause: _Cause
    details: tuple[object, ...] = ()

    def __str__(self) -> str:
        return _WORDS[self.cause].format(*self.details)


class _PtxasTask(NamedTuple):
    ptx: StoredImage
    target: Target
    #: They are tried in this order.
    toolkits: tuple[Toolkit, ...]

    @property
    def key(self) -> str:
        """Equal for equal work, though the images were read at different times."""
        return make_key(bytes(self.ptx.entry or self.ptx.read()), self.ptx.span, self.target)


class _Gap(NamedTuple):
    """A container that has no cubin for a GPU, with the work that makes one or the reason that nothing can."""

    container: Container
    gpu: Gpu
    task: _PtxasTask | _Obstacle


class RetargetPass:
    def __init__(self, gpus: Sequence[Gpu], toolchain: Toolchain, cache: Cache, progress: Progress) -> None:
        self._gpus = gpus
        self._toolchain = toolchain
        self._cache = cache
        self._progress = progress
        self._assembled: dict[str, PackedEntry | _Obstacle] = {}

    def prepare(self, library: ScannedFile) -> None:
        self._assemble_all(self._gaps(library, set(library.containers)))

    def propose(self, file: ScannedFile, growable: Collection[Container]) -> Proposal:
        gaps = list(self._gaps(file, growable))
        self._assemble_all(gaps)
        added: dict[Container, list[PackedEntry]] = defaultdict(list)
        unserved: dict[tuple[Target, _Obstacle], set[str]] = defaultdict(set)
        for container, gpu, task in gaps:
            outcome = task if isinstance(task, _Obstacle) else self._assembled[task.key]
            if isinstance(outcome, _Obstacle):
                unserved[gpu.target, outcome] |= _some_kernels(container)
            elif outcome not in added[container]:
                added[container].append(outcome)
        for gpu in self._gpus:
            unserved[gpu.target, _Obstacle(_Cause.CHOSEN_BY_PROGRAM)] |= _pooled_kernels_not_native(file, gpu)
        # An obstacle that affects no kernel is not reported.
        left = [
            f"{file.path}: no {target} for {listed_kernels(kernels)}: {obstacle}"
            for (target, obstacle), kernels in unserved.items()
            if kernels
        ]
        return Proposal({container: _with_added(container, new) for container, new in added.items()}, left, stayed={})

    def satisfied(self, verdicts: Sequence[VerdictPair]) -> bool:
        return all(pair.after.verdict == "native" for pair in verdicts)

    def _gaps(self, file: ScannedFile, growable: Collection[Container]) -> Iterator[_Gap]:
        prelinked = file.prelinked
        for container in file.containers:
            if not stands_alone(container) or container in prelinked:
                continue
            for gpu in self._gpus:
                if _has_cubin_for(gpu, container):
                    continue
                if container in file.links or container.section == PRELINK_FATBINS:
                    yield _Gap(container, gpu, _Obstacle(_Cause.DEVICE_LINKED))
                    continue
                task = self._task(container, gpu)
                if isinstance(task, _Obstacle):
                    yield _Gap(container, gpu, task)
                elif isinstance(file.host, PeHost):
                    yield _Gap(container, gpu, _Obstacle(_Cause.IN_A_DLL))
                elif container not in growable:
                    yield _Gap(container, gpu, _Obstacle(_Cause.CANNOT_GROW))
                else:
                    yield _Gap(container, gpu, task)
                    for later in self._outranked(container, gpu):
                        yield _Gap(container, later, self._task(container, later))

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

    def _task(self, container: Container, gpu: Gpu) -> _PtxasTask | _Obstacle:
        if mismatch := gpu.driver_mismatch():
            return _Obstacle(_Cause.WRONG_DRIVER, (mismatch,))
        obstacle = _Obstacle(_Cause.NO_PTX)
        for judgement in rank(container.images, gpu._replace(driver=FUTURE.driver), cubins=False):
            ptx = judgement.image
            if judgement.standing is not Standing.LOADS or not ptx.target or not ptx.ptx_isa:
                continue
            if _RELOCATABLE_OPTIONS.intersection(ptx.options.split()):
                return _Obstacle(_Cause.RELOCATABLE)
            target = gpu.target._replace(suffix=ptx.target.suffix)
            # Every named GPU that would choose the new cubin has to be able to load it.
            users = [other for other in (gpu, *self._gpus) if fit(target, other.capability) is not Standing.REFUSED]
            drivers = [user.driver for user in users]
            if toolkits := self._toolchain.assemblers(target, ptx.ptx_isa, drivers):
                return _PtxasTask(ptx, target, tuple(toolkits))
            obstacle = _Obstacle(_Cause.NO_PTXAS, (ptx.ptx_isa, min(drivers)))
        return obstacle

    def _assemble_all(self, gaps: Iterable[_Gap]) -> None:
        tasks = [gap.task for gap in gaps if isinstance(gap.task, _PtxasTask)]
        tasks.sort(key=lambda task: task.ptx.size, reverse=True)  # So that no long task is left to run alone.
        by_key = {task.key: task for task in tasks}
        waiting = {key: task for key, task in by_key.items() if key not in self._assembled}
        if not waiting:
            return
        meter = Meter(self._progress, "Assembling", {key: task.ptx.size for key, task in waiting.items()})

        def assemble_one(key: str) -> PackedEntry | _Obstacle:
            outcome = self._assemble(waiting[key])
            meter.finish(key)
            return outcome

        self._assembled.update(zip(waiting, map_images(self._toolchain.runner, assemble_one, waiting), strict=True))

    def _assemble(self, task: _PtxasTask) -> PackedEntry | _Obstacle:
        ptx = task.ptx
        text = read_checked_if_recorded(ptx)
        options = stored_options(ptx.options)
        refusals = []
        for toolkit in task.toolkits:
            assembly = assemble(toolkit, text, task.target, options, self._toolchain.runner, self._cache)
            if assembly.cubin:
                cubin = replace(StoredImage.from_bytes(assembly.cubin), identifier=ptx.identifier, debug=ptx.debug)
                if ptx.record:
                    cubin = with_record(cubin, {**ptx.record.tools, "ptxas": toolkit.release}, ptx.record.signatures)
                return PackedEntry.split(write_entry(cubin, "lz4"), [cubin])
            first_line = assembly.log.strip().partition("\n")[0]
            refusals.append(_Obstacle(_Cause.REFUSED, (toolkit.release, " ".join(first_line.split()))))
        return refusals[-1]


def _has_cubin_for(gpu: Gpu, container: Container) -> bool:
    chosen = best(rank(container.images, gpu, "driver"))
    return chosen is not None and chosen.image.kind == "cubin" and chosen.standing is Standing.LOADS


def _pooled_kernels_not_native(file: ScannedFile, gpu: Gpu) -> frozenset[str]:
    pool = ScannedFile(file.path, [container for container in file.containers if not stands_alone(container)])
    coverages = cover(read_profile(pool, [gpu], "driver"), gpu, "driver")
    return kernels_of(coverage for coverage in coverages if coverage.support is not Support.NATIVE)


def _with_added(container: Container, added: list[PackedEntry]) -> Entries:
    """The new cubins come first, since of two for one target a loader takes the first."""
    if container.format == "bare":
        (ptx,) = container.images
        return [*added, PackedEntry.split(write_entry(ptx, "lz4"), [ptx])]
    return rebuild(container, set(container.images), added)


def _some_kernels(container: Container) -> frozenset[str]:
    return next((image.kernel_names for image in container.images if image.kernel_names), frozenset())
