"""What to do about an OpenMP or SYCL program that lacks a cubin. Their compilers do not take our --arch."""

from __future__ import annotations

from collections.abc import Sequence

from fatbin.audit.coverage import Lack, Support
from fatbin.audit.units import Labels
from fatbin.audit.verdict import Assessment
from fatbin.formats.device.container import OffloadRuntime
from fatbin.targets.advice import Advice, Remedy
from fatbin.targets.cubin_abi import has_new_abi
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.lowering import find_lowering, suitable_ptx


def advise_on_offloading(assessment: Assessment, newer_driver: Driver | None) -> Advice | None:
    """Return None if the kernels that are served worst are not all of one such runtime."""
    gpu = assessment.gpu
    profile = assessment.profile
    worst = assessment.unserved or [unit for unit in assessment.served if unit.support is Support.JIT]
    shapes = [unit.units.shape for unit in worst if unit.units and unit.lack is not Lack.REMOVED]
    runtimes = {shape.runtime for shape in shapes}
    if len(runtimes) != 1 or None in runtimes:
        return None
    wanted = (gpu.capability,)
    is_openmp = OffloadRuntime.OPENMP in runtimes
    if is_openmp and profile.host.openmp_misreads_new_abi and has_new_abi(gpu.target):
        return Advice(Remedy.USE_NEWER_LLVM, wanted)

    containers = [shape.labels for shape in shapes]
    if is_openmp:  # Each of its images is a unit.
        of_openmp = [units.shape for units in profile.units if units.shape.runtime is OffloadRuntime.OPENMP]
        containers = [tuple(label for shape in of_openmp for label in shape.labels)]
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
        if suitable := suitable_ptx(labels, gpu.capability):
            # A driver takes cubins from every ptxas of its major version, and so code of every minor ISA version.
            if all(ptx.ptx_isa and ptx.ptx_isa.major > gpu.driver.ptx_isa.major for ptx in suitable):
                remedy = Remedy.LOWER_TARGET
        elif (lowering := find_lowering(labels, gpu.target)) and lowering.is_allowed:
            remedy = Remedy.LOWER_TARGET
        else:
            return None
    return remedy
