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
from fatbin.targets.judgement import Refusal
from fatbin.targets.lowering import find_lowering, suitable_ptx


def advise_on_offloading(assessment: Assessment, newer_driver: Driver | None, *, can_build: bool) -> Advice | None:
    """Advise on the kernels that fail, or else need the JIT. Return None unless all are OpenMP's, or all SYCL's.

    `can_build` is whether fatbin has a ptxas for this GPU and driver.
    """
    gpu = assessment.gpu
    profile = assessment.profile
    worst = assessment.unserved or [unit for unit in assessment.served if unit.support is Support.JIT]
    shapes = [unit.units.shape for unit in worst if unit.units and unit.lack is not Lack.REMOVED]
    runtimes = {shape.runtime for shape in shapes}
    if len(runtimes) != 1 or None in runtimes:
        return None
    if not can_build:
        return Advice(Remedy.UPDATE_DRIVER, driver=newer_driver) if newer_driver else None
    wanted = (gpu.capability,)
    is_openmp = OffloadRuntime.OPENMP in runtimes
    if is_openmp and profile.host.openmp_misreads_new_abi and has_new_abi(gpu.target):
        return Advice(Remedy.USE_NEWER_LLVM, wanted)

    remedy = None
    if profile.file_to_retarget:
        needs = _needs_of_openmp(assessment) if is_openmp else [(shape.labels, gpu) for shape in shapes]
        remedy = _retargeting(needs)
    if remedy:
        driver = None if gpu.driver_assumed else gpu.driver
        return Advice(remedy, wanted, driver=driver, file=profile.file_to_retarget)
    if is_openmp:
        return Advice(Remedy.ADD_OFFLOAD_ARCH, wanted, newer_driver=newer_driver)
    built = tuple(sorted(target for target in profile.targets if not target.virtual))
    return Advice(Remedy.REBUILD_THROUGH_FOLDER, wanted, built, newer_driver=newer_driver, lists_all=True)


def _needs_of_openmp(assessment: Assessment) -> list[tuple[Labels, Gpu]]:
    """Each image is a unit, and the PTX of any may serve. A cubin that does not load is replaced for its own target."""
    gpu = assessment.gpu
    shapes = [units.shape for units in assessment.profile.units if units.shape.runtime is OffloadRuntime.OPENMP]
    labels = tuple(label for shape in shapes for label in shape.labels)
    refused = [judgement for coverage in assessment.unserved for judgement in coverage.judgements]
    replaced = {
        judgement.image.target.capability
        for judgement in refused
        if judgement.image.kind == "cubin" and judgement.image.target and judgement.refusal is not Refusal.OTHER_GPU
    }
    return [(labels, gpu._replace(capability=capability)) for capability in replaced or {gpu.capability}]


def _retargeting(needs: Sequence[tuple[Labels, Gpu]]) -> Remedy | None:
    """Return RETARGET or LOWER_TARGET if that gives each of these containers a cubin for its GPU, or else None."""
    remedy = Remedy.RETARGET
    for labels, gpu in needs:
        if suitable := suitable_ptx(labels, gpu.capability):
            # A driver takes cubins from every ptxas of its major version, and so code of every minor ISA version.
            if all(ptx.ptx_isa and ptx.ptx_isa.major > gpu.driver.ptx_isa.major for ptx in suitable):
                remedy = Remedy.LOWER_TARGET
        elif (lowering := find_lowering(labels, gpu.target)) and lowering.is_allowed:
            remedy = Remedy.LOWER_TARGET
        else:
            return None
    return remedy
