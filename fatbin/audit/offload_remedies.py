"""What to do about an OpenMP or SYCL program that lacks a cubin. Their compilers do not take our --arch."""

from __future__ import annotations

from collections.abc import Sequence

from fatbin.audit.coverage import Lack, Support
from fatbin.audit.labels import ImageLabel
from fatbin.audit.units import Labels
from fatbin.audit.verdict import Assessment
from fatbin.formats.device.container import OffloadRuntime
from fatbin.targets.advice import Advice, Remedy
from fatbin.targets.arch_list import buildable
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import FUTURE, Gpu
from fatbin.targets.lowering import may_lower, nearest_newer_ptx
from fatbin.targets.openmp import has_new_abi
from fatbin.targets.ranking import best, rank


def advise_on_offloading(assessment: Assessment, newer_driver: Driver | None) -> Advice | None:
    """Return None if the kernels that are served worst are not all of one such runtime."""
    gpu = assessment.gpu
    profile = assessment.profile
    worst = assessment.unserved or [unit for unit in assessment.served if unit.support is Support.JIT]
    shapes = [unit.units.shape for unit in worst if unit.units and unit.lack is not Lack.REMOVED]
    runtimes = {shape.runtime for shape in shapes}
    if len(runtimes) != 1 or None in runtimes or gpu.target not in buildable():
        return None
    wanted = (gpu.capability,)
    is_openmp = OffloadRuntime.OPENMP in runtimes
    if is_openmp and profile.host.openmp_misreads_new_abi and has_new_abi(gpu.target):
        return Advice(Remedy.USE_NEWER_LLVM, wanted)

    containers = [shape.labels for shape in shapes]
    if is_openmp:  # Each of its images is a unit.
        containers = [tuple(label for labels in containers for label in labels)]
    remedy = _retargeting(containers, gpu) if profile.file_to_retarget else None
    if remedy:
        driver = None if gpu.driver_assumed else gpu.driver
        return Advice(remedy, wanted, driver=driver, file=profile.file_to_retarget)
    if is_openmp:
        return Advice(Remedy.ADD_OFFLOAD_ARCH, wanted, newer_driver=newer_driver)
    built = tuple(sorted(target for target in profile.targets if not target.virtual))
    return Advice(Remedy.REBUILD_THROUGH_FOLDER, wanted, built, newer_driver=newer_driver, lists_all=True)


def _retargeting(containers: Sequence[Labels], gpu: Gpu) -> Remedy | None:
    """How `retarget` could serve them all, if it could."""
    remedy = Remedy.RETARGET
    for labels in containers:
        suitable = best(rank(labels, gpu._replace(driver=FUTURE.driver), cubins=False))
        # A driver takes cubins from every ptxas of its major version, and so code of every minor ISA version.
        if suitable and suitable.image.ptx_isa and suitable.image.ptx_isa.major <= gpu.driver.ptx_isa.major:
            continue
        if not suitable and not _can_lower(nearest_newer_ptx(labels, gpu.capability), gpu):
            return None
        remedy = Remedy.LOWER_TARGET
    return remedy


def _can_lower(ptx: ImageLabel | None, gpu: Gpu) -> bool:
    return ptx is not None and ptx.target is not None and may_lower(ptx.target, gpu.target)
