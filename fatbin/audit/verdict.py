"""From the coverage of a binary's kernels to one verdict, with its error code and its advice.

`assess` has the rules about a binary as a whole. Its early returns decide outright, and the rest build up a result.
A new rule goes there, with its words in `explanation.py` and its `Remedy` in `fatbin/targets/advice.py`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fatbin.audit import explanation
from fatbin.audit.coverage import Coverage, Support, cover
from fatbin.audit.result import Result, Verdict
from fatbin.errors import FormatError
from fatbin.formats.bundle import Bundle
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.integrity import check_recorded
from fatbin.formats.locate import ReadFailure, ScannedFile
from fatbin.formats.scan import scan
from fatbin.support.files import StrPath
from fatbin.targets.advice import Advice, Remedy, advise, advise_on_driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Judgement, Refusal, specific_error
from fatbin.targets.ranking import Loader
from fatbin.targets.status import Status

_VERDICTS: dict[Support, Verdict] = {
    Support.NATIVE: "native",
    Support.JIT: "jit",
    Support.UNVERIFIED: "unverified",
    Support.NONE: "fails",
}


class Assessment(NamedTuple):
    result: Result
    #: Why the missing kernels are missing.
    refusals: frozenset[Refusal] = frozenset()


def check_paths(paths: Iterable[StrPath | Bundle], gpus: Sequence[Gpu], loader: Loader = "driver") -> list[Result]:
    """A result for each binary and GPU. A path with no kernel anywhere under it fails."""
    return [result for path in paths for result in _check_path(path, gpus, loader)]


def _check_path(path: StrPath | Bundle, gpus: Sequence[Gpu], loader: Loader) -> list[Result]:
    results = []
    reason = explanation.NO_DEVICE_CODE
    for file in scan(path):
        if file.containers:
            reason = explanation.no_kernel(file.images)
        try:
            check_recorded(file.images)
        except FormatError as error:
            file.note_damage(str(error))
        results += [assessment.result for gpu in gpus if (assessment := assess(file, gpu, loader))]
    if results:
        return results
    name = path.name if isinstance(path, Bundle) else os.fspath(path)
    return [_advised(Result(name, gpu, "fails", reason=reason), Advice(Remedy.FIND_KERNELS)) for gpu in gpus]


def assess(file: ScannedFile, gpu: Gpu, loader: Loader = "driver") -> Assessment | None:
    """Return None if `file` has no kernel for any NVIDIA GPU."""
    if file.failures:
        return Assessment(_unreadable(file.path, gpu, file.failures))
    try:
        units = cover(file, gpu, loader)
    except FormatError as error:
        return Assessment(_unreadable(file.path, gpu, [ReadFailure(f"{file.path}: {error}")]))
    if not units:
        return None
    if mismatch := gpu.driver_mismatch():
        result = Result(file.path, gpu, "fails", Status.NO_DEVICE.value, (), _kernels_of(units), f"The {mismatch}.")
        return Assessment(_advised(result, advise_on_driver(gpu)))

    served = [unit for unit in units if unit.support is not Support.NONE]
    unserved = [unit for unit in units if unit.support is Support.NONE]
    result = _judge_served(file.path, gpu, served)
    if unserved:
        result = _with_missing(result, unserved, file)
    if result.advice and _needs_linking(file, units):
        result = _advised(result, Advice(Remedy.LINK))
    return Assessment(result, _refusals_of(unserved))


def _advised(result: Result, advice: Advice) -> Result:
    return replace(result, fix=str(advice), advice=advice)


def _unreadable(path: str, gpu: Gpu, failures: Sequence[ReadFailure]) -> Result:
    error = Status.INVALID_IMAGE.value if failures[0].opened else None
    reason = "; ".join(failure.message for failure in failures)
    return _advised(Result(path, gpu, "fails", error, reason=reason, unreadable=True), Advice(Remedy.CHECK_PATH))


def _judge_served(path: str, gpu: Gpu, served: Sequence[Coverage]) -> Result:
    """The verdict on the kernels that have an image is that of the unit that is served worst."""
    support = max((unit.support for unit in served), default=Support.NONE)
    worst = [unit for unit in served if unit.support is support]
    targets = {image.target for unit in served for image in unit.used if image.target}
    result = Result(path, gpu, _VERDICTS[support], targets=tuple(sorted(targets)))
    if support is Support.JIT:
        advice = Advice(Remedy.ADD_TARGET_OR_RETARGET, (gpu.capability,))
        return _advised(replace(result, reason=explanation.compiled_on_first_use(worst)), advice)
    if support is Support.UNVERIFIED:
        doubts = [unit.judgements[-1] for unit in worst]
        return _advised(replace(result, reason=explanation.doubted(doubts)), _advise_on_doubts(doubts, gpu))
    return result


def _advise_on_doubts(doubts: Sequence[Judgement[StoredImage]], gpu: Gpu) -> Advice:
    image = doubts[0].image
    if image.grouped:
        return advise(doubts, gpu)
    if image.kind == "cubin" and image.target:
        return Advice(Remedy.ADD_TARGET_OR_PTX, (gpu.capability,), ptx=image.target.plain.as_ptx)
    return Advice(Remedy.ADD_TARGET, (gpu.capability,))


def _with_missing(result: Result, unserved: Sequence[Coverage], file: ScannedFile) -> Result:
    missing = _kernels_of(unserved)
    refused = [judgement for unit in unserved for judgement in unit.judgements]
    error = specific_error(refused)
    if error is None:
        error = Status.INVALID_PTX if _is_bare_ptx(file) else Status.NO_BINARY_FOR_GPU
    reason = explanation.unserved_kernels(len(missing), refused, result.gpu)
    result = replace(result, error=error.value, missing_kernels=missing, reason=reason)
    if result.verdict != "fails":
        result = replace(result, verdict="partial", verdict_on_rest=result.verdict)
    if any(judgement.damaged for judgement in refused):
        return _advised(result, Advice(Remedy.REPLACE_DAMAGED_FILE))
    return _advised(result, advise(refused, result.gpu))


def _is_bare_ptx(file: ScannedFile) -> bool:
    first = file.containers[0]
    return first.format == "bare" and first.images[0].kind == "ptx"


def _needs_linking(file: ScannedFile, units: Sequence[Coverage]) -> bool:
    return not file.links and Refusal.RELOCATABLE in _refusals_of(units)


def _refusals_of(units: Sequence[Coverage]) -> frozenset[Refusal]:
    return frozenset(judgement.refusal for unit in units for judgement in unit.judgements if judgement.refusal)


def _kernels_of(units: Sequence[Coverage]) -> tuple[str, ...]:
    return tuple(sorted({name for unit in units for name in unit.kernels}))
