"""Making one cubin for `retarget`: which PTX of a container to assemble, with which ptxas, or why none will do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from fatbin.formats.device import ptx as ptx_text
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.integrity import read_checked_if_recorded
from fatbin.formats.device.offload import write_like
from fatbin.formats.device.packing import with_record, write_entry
from fatbin.formats.device.ptx_trailer import with_trailer
from fatbin.rewrite.rebuild import PackedEntry
from fatbin.support.cache import Cache, make_key
from fatbin.targets.cubin_abi import FIRST_LLVM_WITH_NEW_ABI, LAST_CUDA_WITH_OLD_ABI, has_new_abi
from fatbin.targets.driver_version import OLDEST_PTXAS, Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Standing
from fatbin.targets.lowering import find_lowering, suitable_ptx
from fatbin.targets.ranking import fit
from fatbin.targets.target import Target
from fatbin.toolchain.ptxas import RELOCATABLE_OPTIONS, assemble, stored_options
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.toolkit import Toolkit


class ObstacleCause(Enum):
    """Why no cubin is added."""

    DEVICE_LINKED = auto()
    RELOCATABLE = auto()
    CANNOT_GROW = auto()
    OFFLOAD_CANNOT_MOVE = auto()
    IN_A_DLL = auto()
    CHOSEN_BY_PROGRAM = auto()
    WRONG_DRIVER = auto()
    NO_PTX = auto()
    ONLY_NEWER_PTX = auto()
    SCHEDULING_DIFFERS = auto()
    OPENMP_HAS_NO_PTX = auto()
    OPENMP_MISREADS = auto()
    DRIVER_TOO_OLD = auto()
    NO_PTXAS = auto()
    ISA_TOO_NEW = auto()
    REFUSED = auto()


_WORDS = {
    ObstacleCause.DEVICE_LINKED: "it is device-linked code (-rdc), which needs nvlink; build it again",
    ObstacleCause.RELOCATABLE: "it is relocatable code (-rdc), which needs nvlink; build it again",
    ObstacleCause.CANNOT_GROW: "its container cannot grow, because not all that refers to it is known",
    ObstacleCause.OFFLOAD_CANNOT_MOVE: "its images cannot move to make room",
    ObstacleCause.IN_A_DLL: "fatbin cannot add to a Windows DLL or program; build it again",
    ObstacleCause.CHOSEN_BY_PROGRAM: "the program itself chooses among these images, and would not know of a new one",
    ObstacleCause.WRONG_DRIVER: "{}",
    ObstacleCause.NO_PTX: "there is no PTX for this GPU or an older one",
    ObstacleCause.ONLY_NEWER_PTX: "there is no PTX for this GPU or an older one; --lower-target would try {}",
    ObstacleCause.SCHEDULING_DIFFERS: "{}; build it again",
    ObstacleCause.OPENMP_HAS_NO_PTX: (
        "an OpenMP program has PTX only if it is built with -foffload-lto and the toolkit folder of `fatbin sdk`"
    ),
    ObstacleCause.OPENMP_MISREADS: (
        f"its OpenMP plugin would misread such a cubin; build it again with LLVM {FIRST_LLVM_WITH_NEW_ABI} or later"
    ),
    ObstacleCause.DRIVER_TOO_OLD: f"{{}} takes no cubin of CUDA {OLDEST_PTXAS}, whose ptxas is fatbin's oldest",
    ObstacleCause.NO_PTXAS: "no ptxas both knows its PTX (ISA {}) and makes cubins that {} takes",
    ObstacleCause.ISA_TOO_NEW: (
        "no ptxas both knows its PTX (ISA {}) and makes cubins that {} takes; --lower-target would try a lower ISA"
    ),
    ObstacleCause.REFUSED: "ptxas {} refuses its PTX ({})",
}


class Obstacle(NamedTuple):
    cause: ObstacleCause
    details: tuple[object, ...] = ()

    def __str__(self) -> str:
        return _WORDS[self.cause].format(*self.details)


class PtxasTask(NamedTuple):
    ptx: StoredImage
    target: Target
    #: They are tried in this order.
    toolkits: tuple[Toolkit, ...]
    needs_old_abi: bool

    @property
    def key(self) -> str:
        """Equal for equal work, though the images were read at different times."""
        is_for_openmp = self.ptx.offload_binary is not None
        content = bytes(self.ptx.entry or self.ptx.read())
        return make_key(content, self.ptx.span, self.target, is_for_openmp, self.needs_old_abi)

    @property
    def lowered_from(self) -> Target | None:
        """The target of the PTX, if that is newer than the cubin's."""
        written_for = self.ptx.target
        return written_for if written_for and written_for.number > self.target.number else None


class CubinMaker:
    """`gpus` are all that the user has named."""

    def __init__(self, gpus: Sequence[Gpu], lower_target: bool, toolchain: Toolchain, cache: Cache) -> None:
        self._gpus = gpus
        self._lower_target = lower_target
        self._toolchain = toolchain
        self._cache = cache

    def plan(self, images: Sequence[StoredImage], gpu: Gpu, *, needs_old_abi: bool = False) -> PtxasTask | Obstacle:
        """`needs_old_abi` is for an OpenMP program whose plugin misreads the new one."""
        if mismatch := gpu.driver_mismatch():
            return Obstacle(ObstacleCause.WRONG_DRIVER, (mismatch,))
        if needs_old_abi and has_new_abi(gpu.target):
            return Obstacle(ObstacleCause.OPENMP_MISREADS)
        suitable = suitable_ptx(images, gpu.capability)
        # PTX that a ptxas takes as it is comes before nearer PTX whose ISA version would have to be lowered.
        attempts = [(ptx, False) for ptx in suitable]
        if self._lower_target:
            attempts += [(ptx, True) for ptx in suitable]
        obstacle = None
        for ptx, lower_isa in attempts:
            assert ptx.target
            target = gpu.target._replace(suffix=ptx.target.suffix)
            outcome = self._task(ptx, target, gpu, needs_old_abi, lower_isa=lower_isa)
            if isinstance(outcome, PtxasTask) or outcome.cause is ObstacleCause.RELOCATABLE:
                return outcome
            obstacle = outcome
        return obstacle or self._plan_lowering(images, gpu, needs_old_abi)

    def _plan_lowering(self, images: Sequence[StoredImage], gpu: Gpu, needs_old_abi: bool) -> PtxasTask | Obstacle:
        lowering = find_lowering(images, gpu.target)
        if lowering and self._lower_target:
            if lowering.is_allowed:
                return self._task(lowering.ptx, gpu.target, gpu, needs_old_abi, lower_isa=True)
            return Obstacle(ObstacleCause.SCHEDULING_DIFFERS, (lowering.why_not_allowed,))
        if lowering and lowering.is_allowed:
            return Obstacle(ObstacleCause.ONLY_NEWER_PTX, (lowering.written_for,))
        return Obstacle(ObstacleCause.NO_PTX)

    def _task(
        self, ptx: StoredImage, target: Target, gpu: Gpu, needs_old_abi: bool, *, lower_isa: bool
    ) -> PtxasTask | Obstacle:
        assert ptx.ptx_isa
        if RELOCATABLE_OPTIONS.intersection(ptx.options.split()):
            return Obstacle(ObstacleCause.RELOCATABLE)
        # Every named GPU that would choose the new cubin has to be able to load it.
        users = [other for other in (gpu, *self._gpus) if fit(target, other.capability) is not Standing.REFUSED]
        drivers = [user.driver for user in users]
        # A plugin that needs the old ABI counts as one more driver, of the last CUDA that has that ABI.
        limits = [*drivers, Driver.for_cuda(LAST_CUDA_WITH_OLD_ABI)] if needs_old_abi else drivers
        toolkits = self._toolchain.assemblers(target, ptx.ptx_isa, limits)
        if not toolkits and lower_isa:
            toolkits = self._toolchain.assemblers(target, drivers=limits)
        if toolkits:
            return PtxasTask(ptx, target, tuple(toolkits), needs_old_abi)
        if too_old := [driver for driver in drivers if not driver.loads_cubins_of(OLDEST_PTXAS)]:
            return Obstacle(ObstacleCause.DRIVER_TOO_OLD, (min(too_old),))
        cause = ObstacleCause.NO_PTXAS if lower_isa else ObstacleCause.ISA_TOO_NEW
        plugin_is_the_limit = min(limits) < min(drivers)
        return Obstacle(cause, (ptx.ptx_isa, "its OpenMP plugin" if plugin_is_the_limit else min(drivers)))

    def make(self, task: PtxasTask) -> PackedEntry | Obstacle:
        text = read_checked_if_recorded(task.ptx)
        options = stored_options(task.ptx.options)
        refusals = []
        for toolkit in task.toolkits:
            labelled = _labelled_for(toolkit, text, task)
            assembly = assemble(toolkit, labelled, task.target, options, self._toolchain.runner, self._cache)
            if assembly.cubin:
                return _packed(assembly.cubin, task, toolkit)
            first_line = assembly.log.strip().partition("\n")[0]
            refusals.append(Obstacle(ObstacleCause.REFUSED, (toolkit.release, " ".join(first_line.split()))))
        return refusals[-1]


def _labelled_for(toolkit: Toolkit, text: bytes, task: PtxasTask) -> bytes:
    """Only --lower-target makes a task whose `.target` or `.version` has to change."""
    ptx = task.ptx
    if not task.lowered_from and ptx.ptx_isa and ptx.ptx_isa <= toolkit.ptx_isa:
        return text
    isa, written_for = ptx_text.read_header(text)
    return ptx_text.with_header(text, min(isa, toolkit.ptx_isa), task.target if task.lowered_from else written_for)


def _packed(data: bytes, task: PtxasTask, toolkit: Toolkit) -> PackedEntry:
    """The cubin, stored as its PTX is: in an offload binary, or as an entry of a fatbin."""
    ptx = task.ptx
    cubin = replace(StoredImage.from_bytes(data), identifier=ptx.identifier, debug=ptx.debug)
    if ptx.offload_binary:
        return PackedEntry.of_binary(write_like(ptx.offload_binary, with_trailer(data, ptx), task.target), [cubin])
    if task.lowered_from:
        cubin = cubin.marked_as_lowered(task.lowered_from)
    if ptx.record:
        cubin = with_record(cubin, {**ptx.record.tools, "ptxas": toolkit.release}, ptx.record.signatures)
    return PackedEntry.split(write_entry(cubin, "lz4"), [cubin])
