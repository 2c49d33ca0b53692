"""What to do about a binary's verdict. A property test follows each piece of advice, and checks again.

So a target list has all the targets that the binary has, and only those that `build` takes; a driver is one on which
the binary has been judged; and a command is named only for a file that it works on.
"""

from __future__ import annotations

from fatbin.audit.coverage import Lack, Support
from fatbin.audit.offload_remedies import advise_on_offloading
from fatbin.audit.verdict import Assessment, Blocker
from fatbin.targets.advice import Advice, Remedy, advise_on_driver
from fatbin.targets.arch_list import buildable
from fatbin.targets.driver_version import OLDEST_PTXAS, Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Doubt, Refusal
from fatbin.targets.ranking import best, rank
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target


def advise_on(assessment: Assessment, newer_driver: Driver | None) -> Advice | None:
    """Return None for a binary that is served natively. `newer_driver` is one on which it is known to pass."""
    gpu = assessment.gpu
    profile = assessment.profile
    if assessment.verdict == "native":
        return None
    if assessment.blocker is Blocker.PROCESSOR:
        return Advice(Remedy.USE_ARM_BUILD)
    if assessment.blocker is Blocker.NO_DEVICE_LINK:
        return Advice(Remedy.DEVICE_LINK)
    if assessment.blocker and newer_driver:
        is_update = newer_driver.cuda >= gpu.driver.cuda
        return Advice(Remedy.UPDATE_DRIVER if is_update else Remedy.INSTALL_LAST_DRIVER, driver=newer_driver)
    if assessment.blocker is Blocker.DRIVER:
        return Advice(Remedy.REBUILD_AND_INSTALL_DRIVER, (gpu.capability,), driver=advise_on_driver(gpu).driver)
    if assessment.blocker is Blocker.RUNTIME:
        return Advice(Remedy.USE_OLDER_RUNTIME, (gpu.capability,), cuda_major=gpu.driver.cuda.major)

    judgements = [judgement for coverage in assessment.coverages for judgement in coverage.judgements]
    is_device_linked = any(units.shape.inputs is not None for units in profile.units)
    if any(judgement.damaged for judgement in judgements):
        return Advice(Remedy.REPLACE_DAMAGED_FILE)
    if not is_device_linked and any(judgement.refusal is Refusal.RELOCATABLE for judgement in judgements):
        return Advice(Remedy.LINK)
    if not assessment.driver_too_old and any(unit.was_pruned_of(gpu) for unit in assessment.unserved):
        return Advice(Remedy.PRUNE_AGAIN, (gpu.capability,))
    if profile.host.is_nvidia_library:
        if newer_driver:
            return Advice(Remedy.UPDATE_DRIVER, driver=newer_driver)
        return Advice(Remedy.USE_OTHER_RELEASE, (gpu.capability,))
    if advice := advise_on_offloading(assessment, newer_driver, can_build=_can_build_for(gpu)):
        return advice
    if assessment.unserved:
        return _for_missing(assessment, newer_driver)
    return _for_jit(assessment) if assessment.verdict == "jit" else _for_doubt(assessment)


def _for_missing(assessment: Assessment, newer_driver: Driver | None) -> Advice:
    gpu = assessment.gpu
    lacks = {coverage.lack for coverage in assessment.unserved}
    refusals = {refusal for unit in assessment.unserved if unit.lack is Lack.NO_IMAGE for refusal in unit.refusals}
    if Lack.EMPTIED in lacks:
        return Advice(Remedy.PRUNE_AGAIN, (gpu.capability,))
    if Lack.NO_IMAGE not in lacks:
        return Advice(Remedy.DEFINE_KERNELS, (gpu.capability,))
    if refusals & {Refusal.NOT_PLAIN_TEXT, Refusal.NOT_ASCII}:
        return Advice(Remedy.SAVE_AS_ASCII)
    if refusals & {Refusal.ZSTD, Refusal.SOLID_GROUP}:
        if not _is_only_packed_wrongly(assessment):
            return _rebuild(assessment, Remedy.REBUILD_WITH_LZ4, newer_driver)
        remedy = Remedy.USE_OUR_LOADER if Refusal.SOLID_GROUP in refusals else Remedy.PACK_WITH_LZ4
        return Advice(remedy, newer_driver=newer_driver)
    toolkits = {label.toolkit for units in assessment.profile.units for label in units.shape.labels if label.toolkit}
    if not all(map(gpu.driver.loads_cubins_of, toolkits)):  # The same nvcc again would not do.
        return _rebuild(assessment, Remedy.REBUILD_FOR_DRIVER, newer_driver)
    return _rebuild(assessment, Remedy.REBUILD, newer_driver)


def _is_only_packed_wrongly(assessment: Assessment) -> bool:
    """Whether it is a bundle whose best image would load, were it not for its compression."""
    if not assessment.profile.is_bundle:
        return False
    labels = assessment.profile.units[0].shape.labels
    unpacked = [label._replace(compression="none", grouped=False) for label in labels]
    choice = best(rank(unpacked, assessment.gpu, "driver"))
    return choice is not None and choice.doubt is None


def _rebuild(assessment: Assessment, remedy: Remedy, newer_driver: Driver | None) -> Advice:
    gpu = assessment.gpu
    kept = assessment.profile.targets
    major = gpu.driver.cuda.major
    if gpu.target not in architectures():
        # No toolkit knows the GPU yet, but the driver compiles PTX for it.
        older = [target for target in buildable() if not target.suffix and target.number < gpu.capability.number]
        return Advice(Remedy.ADD_PTX, ptx=max(older, default=gpu.target).as_ptx)
    if not _can_build_for(gpu):
        return Advice(Remedy.ADD_TARGET_WITH_OLD_NVCC, (gpu.capability,), newer_driver=newer_driver)
    if any(target.as_cubin not in buildable() or _outranks_and_fails(target, gpu) for target in kept):
        remedy = Remedy.ADD_TARGET_FOR_DRIVER
    return Advice(
        remedy, (gpu.capability,), tuple(sorted(kept)), cuda_major=major, newer_driver=newer_driver, lists_all=True
    )


def _can_build_for(gpu: Gpu) -> bool:
    return gpu.target in buildable() and gpu.driver.loads_cubins_of(OLDEST_PTXAS)


def _outranks_and_fails(target: Target, gpu: Gpu) -> bool:
    """Whether it is the GPU's own `a` or `f` cubin, which the driver would take first, and is too old for."""
    if target.virtual or target.capability != gpu.capability:
        return False
    return not gpu.driver.loads_cubins_of(architectures()[target].first_toolkit)


def _for_jit(assessment: Assessment) -> Advice | None:
    gpu = assessment.gpu
    if gpu.target not in architectures():
        return None
    if not _can_build_for(gpu):
        return Advice(Remedy.ADD_TARGET_WITH_OLD_NVCC, (gpu.capability,))
    shapes = [unit.units.shape for unit in assessment.served if unit.support is Support.JIT and unit.units]
    file = assessment.profile.file_to_retarget
    if file and not any(shape.pooled or shape.inputs is not None for shape in shapes):
        driver = None if gpu.driver_assumed else gpu.driver
        return Advice(Remedy.ADD_TARGET_OR_RETARGET, (gpu.capability,), driver=driver, file=file)
    return Advice(Remedy.ADD_TARGET, (gpu.capability,))


def _for_doubt(assessment: Assessment) -> Advice:
    wanted = (assessment.gpu.capability,)
    coverage = next(coverage for coverage in assessment.served if coverage.support is Support.UNVERIFIED)
    if coverage.lack is Lack.EMPTIED:
        return Advice(Remedy.CHECK_UNSTRIPPED)
    doubt = coverage.judgements[-1]
    if doubt.doubt is Doubt.SOLID_GROUP:
        if _is_only_packed_wrongly(assessment):
            return Advice(Remedy.USE_OUR_LOADER)
        return _rebuild(assessment, Remedy.REBUILD_WITH_LZ4, None)
    if not _can_build_for(assessment.gpu):
        return Advice(Remedy.ADD_TARGET_WITH_OLD_NVCC, wanted)
    if doubt.image.kind == "cubin" and doubt.image.target:
        return Advice(Remedy.ADD_TARGET_OR_PTX, wanted, ptx=doubt.image.target.plain.as_ptx)
    return Advice(Remedy.ADD_TARGET, wanted)
