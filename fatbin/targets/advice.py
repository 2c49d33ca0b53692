"""Words for a ranking that found nothing good: why each image was refused, and what mends it."""

from __future__ import annotations

from collections.abc import Sequence

from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.ranking import Candidate, Judgement
from fatbin.targets.target import Target

#: For the errors with which a driver says that it compiles no PTX at all.
JIT_FIXES = {
    221: "Install the driver's libnvidia-ptxjitcompiler (a container needs the `compute` capability)",
    223: "Unset CUDA_DISABLE_PTX_JIT",
}


def label(image: Candidate) -> str:
    return str(image.target or image.kind)


def list_reasons(judgements: Sequence[Judgement[Candidate]]) -> list[str]:
    """One aligned line for each image that was not taken, in the order of their targets."""
    ordered = sorted(judgements, key=lambda judgement: judgement.image.target or Target(True, 1000))
    return list(dict.fromkeys(f"{label(item.image):<12} {item.reason}" for item in ordered if item.reason))


def suggest_fix(judgements: Sequence[Judgement[Candidate]], gpu: Gpu) -> str:
    """The build flag that serves `gpu`, and the driver update that would, if the GPU can have that driver."""
    targets = {item.image.target for item in judgements if item.image.kind == "cubin" and item.image.target}
    listed = ",".join(map(str, sorted(targets | {gpu.target})))
    rebuild = f"Rebuild with --arch {listed}" if len(targets) < 6 else f"Rebuild with {gpu.target} added to the targets"
    reasons = " ".join(item.reason for item in judgements)
    for variable in ("CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT"):
        if variable in reasons:
            return f"Unset {variable}, or {rebuild[0].lower()}{rebuild[1:]} and PTX (the default)."
    if error := next((item.error for item in judgements if item.error in JIT_FIXES), None):
        return f"{JIT_FIXES[error]}, or {rebuild[0].lower()}{rebuild[1:]}."
    if "solid group" in reasons:
        return "Load it with dispatch or fatbin_loader.h, or pack it again with --compress lz4."
    if "compressed with zstd" in reasons:
        rebuild = "Pack it again with --compress lz4"
    elif "was assembled by" in reasons:
        major = gpu.driver.cuda.major
        rebuild = f"Rebuild {gpu.target} with CUDA {major} (--cuda {major})" if major >= 11 else f"{rebuild} and PTX"
    last = Driver.newest_for(gpu.capability)
    updates = [item.needs for item in judgements if item.needs and gpu.driver.cuda < item.needs.cuda <= last.cuda]
    return f"{rebuild}, or update the driver to {min(updates).version}." if updates else f"{rebuild}."
