"""The warning for a kernel that is in some images of a bundle and not in others: a launch of it fails on some GPUs."""

from __future__ import annotations

from collections.abc import Sequence

from fatbin.builder.diagnostics import Diagnostic
from fatbin.formats.device.image import StoredImage
from fatbin.support.text import first_few
from fatbin.targets.target import Target

_NAMES_SHOWN = 3


def partial_kernel_warnings(name: str, images: Sequence[StoredImage]) -> list[Diagnostic]:
    """One warning for each set of targets that lacks some kernels."""
    records = {image.target: image.record for image in images if image.target and image.record}
    lacking: dict[tuple[Target, ...], list[str]] = {}
    for kernel in sorted({kernel for record in records.values() for kernel in record.signatures}):
        if targets := tuple(target for target, record in records.items() if kernel not in record.signatures):
            lacking.setdefault(targets, []).append(kernel)
    if not lacking:
        return []
    from fatbin.formats.device.demangle import plain_name

    cause = "Put `#if __CUDA_ARCH__` inside a kernel, and not around it."
    if len({record.tools.get("headers") for record in records.values()}) > 1:
        cause += " CUB's and Thrust's kernels are named after their headers' version, which --cuda makes the same."
    warnings = []
    for targets, kernels in lacking.items():
        listed = first_few([plain_name(kernel) for kernel in kernels[:_NAMES_SHOWN]], len(kernels))
        text = f"{name}: warning: other images have {listed}, and these do not\n  {cause}"
        warnings.append(Diagnostic("warning", text, targets))
    return warnings
