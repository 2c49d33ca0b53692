"""From the coverage of a binary's kernels to one verdict, with its reason and its fix."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from fatbin.audit.coverage import Outcome, Service, outcomes
from fatbin.errors import FormatError
from fatbin.formats.bundle import Bundle
from fatbin.formats.device.demangle import matches
from fatbin.formats.locate import Binary
from fatbin.formats.scan import scan
from fatbin.formats.verify import check_recorded
from fatbin.support.files import StrPath
from fatbin.targets.advice import label, suggest_fix
from fatbin.targets.gpu import Gpu
from fatbin.targets.ranking import INVALID_IMAGE, NO_BINARY_FOR_GPU, RELOCATABLE, Loader
from fatbin.targets.target import Target

Verdict = Literal["native", "jit", "unverified", "partial", "fails"]
#: From best to worst.
VERDICTS: tuple[Verdict, ...] = ("native", "jit", "unverified", "partial", "fails")

_NO_DEVICE = 100
_INVALID_PTX = 218


@dataclass(frozen=True)
class Result:
    """How one binary fares on one GPU. `error` is the driver's code for what does not load.

    It is true if it `passes()`.
    """

    path: str
    gpu: Gpu
    verdict: Verdict
    error: int | None = None
    #: The targets of the images that would be used.
    targets: tuple[Target, ...] = ()
    missing_kernels: tuple[str, ...] = ()
    reason: str = ""
    fix: str = ""
    #: Whether the verdict is "fails" because the file is missing or damaged.
    unreadable: bool = False
    #: For "partial": the verdict on the kernels that are not missing.
    _rest: Verdict | None = field(default=None, repr=False)

    def passes(self, *, jit: bool = True, allow: Sequence[str] = ()) -> bool:
        """Whether `fatbin check` exits 0 for it. `allow` has globs for kernels that may be missing, mangled or not."""
        verdict = self.verdict
        if self._rest and all(matches(name, allow) for name in self.missing_kernels):
            verdict = self._rest
        return verdict == "native" or (verdict == "jit" and jit)

    def __bool__(self) -> bool:
        return self.passes()


def check_paths(paths: Iterable[StrPath | Bundle], gpus: Sequence[Gpu], loader: Loader = "driver") -> list[Result]:
    """A result for each binary and GPU. A path with no kernel anywhere under it fails."""
    results: list[Result] = []
    for path in paths:
        found: list[Result] = []
        why = "It has no device code."
        for binary in scan(path):
            if binary.containers:
                kinds = {image.kind for container in binary.containers for image in container.images} - {"cubin", "ptx"}
                why = (
                    f"Its only kernels are {' and '.join(sorted(kinds))} code."
                    if kinds
                    else "Its device code has no kernel."
                )
            try:
                check_recorded(image for container in binary.containers for image in container.images)
            except FormatError as error:
                binary.errors.append(f"{binary.path}: {error}")
            found += [result for gpu in gpus if (result := judge(binary, gpu, loader)) is not None]
        fix = "Check that this is the file that holds the CUDA kernels."
        name = path.name if isinstance(path, Bundle) else os.fspath(path)
        results += found or [Result(name, gpu, "fails", reason=why, fix=fix) for gpu in gpus]
    return results


def judge(binary: Binary, gpu: Gpu, loader: Loader = "driver") -> Result | None:
    """None if `binary` has no kernel for any NVIDIA GPU."""
    errors = binary.errors
    try:
        parts = [] if errors else outcomes(binary, gpu, loader)
    except FormatError as error:
        errors = [f"{binary.path}: {error}"]
    if errors:
        fix = "Check the path, and copy or build the file again."
        code = None if errors[0].startswith("cannot read") else INVALID_IMAGE
        return Result(binary.path, gpu, "fails", code, reason="; ".join(errors), fix=fix, unreadable=True)
    if not parts:
        return None
    if mismatch := gpu.driver_mismatch():
        missing = tuple(sorted({name for part in parts for name in part.kernels}))
        return Result(binary.path, gpu, "fails", _NO_DEVICE, (), missing, f"The {mismatch[0]}.", mismatch[1])

    served = [part for part in parts if part.service is not Service.NONE]
    targets = tuple(sorted({image.target for part in served for image in part.used if image.target}))
    result = Result(
        binary.path, gpu, VERDICTS[max(part.service for part in served)] if served else "fails", None, targets
    )
    lacking = [part for part in parts if part.service is Service.NONE]
    result = _with_missing(result, lacking, binary) if lacking else _explained(result, served)
    unlinked = any(item.reason == RELOCATABLE for part in parts for item in part.judgements)
    if unlinked and result.fix and not binary._links:
        return replace(result, fix="This is relocatable code: link it, and check the program or library.")
    return result


def _explained(result: Result, served: list[Outcome]) -> Result:
    rebuild = f"Add {result.gpu.target} to the build"
    if result.verdict == "jit":
        used = sorted({i.target for part in served if part.service is Service.JIT for i in part.used if i.target})
        slow = sum(len(part.kernels) for part in served if part.service is Service.JIT)
        built_for = ", ".join(str(target.capability) for target in used)
        reason = f"{_kernels(slow)} must be compiled on first use, from PTX built for {built_for}."
        return replace(result, reason=reason, fix=f"{rebuild}, or run fatbin retarget --gpu {result.gpu.capability}.")
    if result.verdict == "unverified":
        doubts = [part.judgements[-1] for part in served if part.service is Service.UNVERIFIED]
        reason = "; ".join(dict.fromkeys(f"{item.image.target or 'an image'} {item.reason}" for item in doubts))
        target = doubts[0].image.target
        ptx = f", or {target.plain.as_ptx}" if target and doubts[0].image.kind == "cubin" else ""
        fix = suggest_fix(doubts, result.gpu) if doubts[0].image.grouped else f"{rebuild}{ptx}."
        return replace(result, reason=f"{reason}.", fix=fix)
    return result


def _with_missing(result: Result, lacking: list[Outcome], binary: Binary) -> Result:
    missing = tuple(sorted({name for part in lacking for name in part.kernels}))
    judgements = [judgement for part in lacking for judgement in part.judgements]
    telling = [item for item in judgements if item.error != NO_BINARY_FOR_GPU]
    error = telling[0].error if telling else NO_BINARY_FOR_GPU
    if not telling and binary.containers[0].format == "bare" and binary.containers[0].images[0].kind == "ptx":
        error = _INVALID_PTX
    unfit = sorted({j.image.target for j in judgements if j.image.target and j.reason.startswith("is for")})
    others = [f"{label(j.image)} {j.reason}" for j in judgements if not j.reason.startswith("is for")]
    if len(unfit) > 1 and (oldest := min(unfit, key=lambda target: target.number)).capability > result.gpu.capability:
        others.append(f"every {'other ' * bool(others)}image is newer than the GPU, and the oldest is {oldest}")
    elif len(unfit) > 3:
        others.append(f"the other {len(unfit)} targets are for other GPUs" if others else "no target suits it")
    else:
        others += [f"{t} {next(j.reason for j in judgements if j.image.target == t)}" for t in unfit]
    reason = f"No image for {_kernels(len(missing))}: {'; '.join(dict.fromkeys(others))}."
    damaged = any(item.damaged for item in judgements)
    fix = "The file is damaged: copy or build it again." if damaged else suggest_fix(judgements, result.gpu)
    result = replace(result, error=error, missing_kernels=missing, reason=reason, fix=fix)
    return result if result.verdict == "fails" else replace(result, verdict="partial", _rest=result.verdict)


def _kernels(count: int) -> str:
    return f"{count:,} kernel{'s' * (count != 1)}"
