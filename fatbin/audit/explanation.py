"""From an `Assessment` to a `Result`. Its sentences are made last, and no verdict or exit status depends on them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fatbin.audit import remedies
from fatbin.audit.coverage import Coverage, Lack, Support, kernels_of
from fatbin.audit.labels import ImageLabel
from fatbin.audit.profile import NotJudged, Profile
from fatbin.audit.result import Result
from fatbin.audit.variants import names_another_gpu
from fatbin.audit.verdict import Assessment, Blocker
from fatbin.formats.device.container import OffloadRuntime
from fatbin.formats.device.demangle import listed_kernels
from fatbin.support.text import counted
from fatbin.targets.advice import Advice, Remedy
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import LOADABLE_KINDS, Judgement, Refusal, label, specific_error
from fatbin.targets.reasons import explain, reach
from fatbin.targets.status import Status
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target, Version

#: More targets for other GPUs than this are counted, and not listed.
_MOST_TARGETS_LISTED = 3
_ASIDE = {
    NotJudged.LINKER_INPUT: "input to a linker",
    NotJudged.UNDECODED: "code that fatbin cannot decode",
    NotJudged.OTHER_VENDOR: "code for other vendors' devices",
}


def result_of(assessment: Assessment, newer_driver: Driver | None = None) -> Result:
    """`newer_driver` is one on which the binary is known to pass."""
    profile = assessment.profile
    result = Result(profile.path, assessment.gpu, assessment.verdict)
    if assessment.failures:
        error = Status.INVALID_IMAGE.value if assessment.failures[0].opened else None
        reason = "; ".join(failure.message for failure in assessment.failures)
        return _advised(replace(result, error=error, reason=reason, unreadable=True), Advice(Remedy.CHECK_PATH))
    if assessment.blocker:
        result = _blocked(result, assessment)
    else:
        targets = {image.target for coverage in assessment.served for image in coverage.used if image.target}
        result = replace(
            result,
            error=_error(assessment),
            targets=tuple(sorted(targets)),
            missing_kernels=tuple(sorted(kernels_of(assessment.unserved))),
            reason=_reason(assessment),
            verdict_on_rest=assessment.verdict_on_rest,
            variant_kernels=len(assessment.variants),
            warning=_warning(assessment),
        )
    result = replace(result, driver_too_old=assessment.driver_too_old)
    return _advised(result, remedies.advise_on(assessment, newer_driver))


def without_kernels(path: str, profiles: Sequence[Profile], gpu: Gpu) -> Result:
    """For an input that has nothing to judge."""
    set_aside = [units for profile in profiles for each in profile.set_aside.values() for units in each]
    if kinds := _kinds(units.shape.labels for units in set_aside):
        reason = f"Its only kernels are {' and '.join(sorted(kinds))} code."
    elif any(profile.has_device_code for profile in profiles):
        reason = "Its device code has no kernel."
    else:
        reason = "It has no device code."
    return _advised(Result(path, gpu, "fails", reason=reason), Advice(Remedy.FIND_KERNELS))


def not_judged(path: str, why: str, gpu: Gpu) -> Result:
    """For a caller who has only results to go by, in a check that found nothing to judge."""
    return _advised(Result(path, gpu, "unverified", reason=f"It is not judged: {why}."), Advice(Remedy.LINK))


def why_aside(profile: Profile) -> str:
    """Such as "input to a linker (2 relocatable modules)"."""
    parts = []
    for why, each in profile.set_aside.items():
        counts: Counter[str] = Counter()
        for units in each:
            kinds = _kinds([units.shape.labels]) or {"relocatable"}
            counts[" and ".join(sorted(kinds))] += len(units.contents)
        parts.append(f"{_ASIDE[why]} ({', '.join(counted(count, f'{kind} module') for kind, count in counts.items())})")
    return ", and ".join(parts)


def _kinds(labels: Iterable[Iterable[ImageLabel]]) -> set[str]:
    return {image.kind for group in labels for image in group} - set(LOADABLE_KINDS)


def _advised(result: Result, advice: Advice | None) -> Result:
    return replace(result, fix=str(advice), advice=advice) if advice else result


def _blocked(result: Result, assessment: Assessment) -> Result:
    gpu = assessment.gpu
    host = assessment.profile.host
    result = replace(result, missing_kernels=tuple(sorted(kernels_of(assessment.coverages))))
    if assessment.blocker is Blocker.PROCESSOR:
        reason = f"It is built for {host.processor}, and {gpu.short_name} has an {gpu.processor} host."
        return replace(result, reason=reason)
    if assessment.blocker is Blocker.NO_DEVICE_LINK:
        reason = "It holds relocatable code (-rdc) that missed its device link, so it cannot load."
        return replace(result, reason=reason)
    if assessment.blocker is Blocker.DRIVER:
        return replace(result, error=Status.NO_DEVICE.value, reason=f"The {gpu.driver_mismatch()}.")
    assert host.runtime
    needed = Version(host.runtime.major, 0)
    reason = (
        f"It loads {host.runtime.library}, which needs a driver for CUDA {needed}; this one is for {gpu.driver.cuda}."
    )
    return replace(result, error=Status.INSUFFICIENT_DRIVER.value, reason=reason)


def _error(assessment: Assessment) -> int | None:
    unserved = assessment.unserved
    if not unserved:
        return None
    if all(coverage.lack is Lack.REMOVED for coverage in unserved):
        return Status.NOT_FOUND.value
    if specific := specific_error(_refused(unserved)):
        return specific.value
    return Status.INVALID_PTX.value if assessment.profile.is_bare_ptx else Status.NO_BINARY_FOR_GPU.value


def _reason(assessment: Assessment) -> str:
    if assessment.unserved:
        return " ".join((*_lacks(assessment.unserved, assessment.gpu), *_on_runtimes_choice(assessment)))
    if not assessment.coverages:
        return "It is a variant: other files of its package serve this GPU." if assessment.variants else ""
    support = max(coverage.support for coverage in assessment.served)
    worst = [coverage for coverage in assessment.served if coverage.support is support]
    if support is Support.JIT:
        built_for = sorted({image.target.capability for coverage in worst for image in coverage.used if image.target})
        kernels = counted(len(kernels_of(worst)), "kernel")
        return f"{kernels} must be compiled on first use, from PTX built for {', '.join(map(str, built_for))}."
    if support is Support.UNVERIFIED:
        return _sentence(map(_doubt, worst))
    return ""


def _doubt(coverage: Coverage) -> str:
    if coverage.lack is Lack.EMPTIED:
        return "A container has been emptied, and the file is too stripped to show whether it had kernels"
    doubt = coverage.judgements[-1]
    return f"{doubt.image.target or 'an image'} {explain(doubt)}"


def _lacks(unserved: Sequence[Coverage], gpu: Gpu) -> Iterable[str]:
    """A sentence for each way in which kernels are missing."""
    for lack in Lack:
        coverages = [coverage for coverage in unserved if coverage.lack is lack]
        if not coverages:
            continue
        kernels = counted(len(kernels_of(coverages)), "kernel")
        if lack is Lack.NO_IMAGE:
            yield f"No image for {kernels}: {_sentence(_refusals(_refused(coverages), gpu))}"
        elif lack is Lack.REMOVED:
            taken = ", ".join(sorted({label(image) for coverage in coverages for image in coverage.used}))
            yield f"The {taken} image lacks {kernels} that the images for other GPUs have, as after an #if."
        else:
            yield f"The host registers {kernels} whose container has been emptied, as nvprune does."


def _on_runtimes_choice(assessment: Assessment) -> Iterable[str]:
    """A sentence, if a kernel is missing whatever the program's other images would do."""
    of_sycl = [unit for unit in assessment.unserved if unit.units and unit.units.shape.runtime is OffloadRuntime.SYCL]
    if of_sycl and not kernels_of(of_sycl).isdisjoint(kernels_of(assessment.served)):
        yield "Another of its fatbins would do, but DPC++ takes one without checking the GPU."
    if any(unit.blocks_other_images for unit in assessment.unserved):
        yield "LLVM's OpenMP plugin may take that cubin, and tries no other."


def _refused(unserved: Sequence[Coverage]) -> list[Judgement[ImageLabel]]:
    return [judgement for coverage in unserved if coverage.lack is Lack.NO_IMAGE for judgement in coverage.judgements]


def _refusals(refused: Iterable[Judgement[ImageLabel]], gpu: Gpu) -> list[str]:
    targets_by_cause: dict[str, list[str]] = {}
    for_other_gpus = set()
    unused_ptx = {}
    for judgement in refused:
        if judgement.refusal is Refusal.OTHER_GPU and judgement.image.target:
            for_other_gpus.add(judgement.image.target)
        elif judgement.refusal is Refusal.OPENMP_HAS_NO_JIT and judgement.image.target:
            unused_ptx[judgement.image.target] = explain(judgement)
        else:
            targets_by_cause.setdefault(explain(judgement), []).append(label(judgement.image))
    clauses = [f"{' or '.join(dict.fromkeys(targets))} {cause}" for cause, targets in targets_by_cause.items()]
    clauses += _other_targets(sorted(for_other_gpus), gpu, follow_others=bool(clauses))
    if unused_ptx:
        nearest = max(unused_ptx)
        clauses.append(f"{nearest} {unused_ptx[nearest]}")
    return clauses


def _other_targets(targets: Sequence[Target], gpu: Gpu, follow_others: bool) -> list[str]:
    """Clauses on the targets that are for other GPUs."""
    if len(targets) > 1:
        oldest = min(targets, key=lambda target: target.number)
        if oldest.capability > gpu.capability:
            every = "every other image" if follow_others else "every image"
            return [f"{every} is newer than the GPU, and the oldest is {oldest}"]
    if len(targets) <= _MOST_TARGETS_LISTED:
        return [f"{target} is for {reach(target)}" for target in targets]
    if follow_others:
        return [f"the other {len(targets)} targets are for other GPUs"]
    return [f"none of {', '.join(map(str, targets))} suits it"]


def _warning(assessment: Assessment) -> str:
    """NVIDIA's libraries, and kernels named for another GPU, trap where the host never launches them."""
    gpu = assessment.gpu
    if assessment.profile.host.is_nvidia_library:
        return ""
    affected = [coverage for coverage in assessment.served if coverage.trapping]
    kernels = {name for unit in affected for name in unit.trapping if not names_another_gpu(name, unit.units, gpu)}
    if not kernels:
        return ""
    verb = "traps" if len(kernels) == 1 else "trap"
    warning = f"{counted(len(kernels), 'kernel')} only {verb} on this GPU: {listed_kernels(kernels)}."
    used = {image.target.as_cubin for coverage in affected for image in coverage.used if image.target}
    is_built_for_older = any(target.capability < gpu.capability for target in used)
    better = gpu.target if is_built_for_older else gpu.target._replace(suffix="a")
    if better in architectures() and better not in used:
        return f"{warning} If the source needs this GPU's own features, build for {better}."
    return warning


def _sentence(clauses: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(clauses)) + "."
