"""Which images LLVM's OpenMP plugin hands to the driver. `check`, `prune` and `retarget` all ask here.

The plugin takes one cubin that suits the GPU, and tries no second. Its version decides which, so each has to load.
"""

from __future__ import annotations

from fatbin.targets.cubin_abi import has_new_abi
from fatbin.targets.judgement import Candidate, Refusal, Standing
from fatbin.targets.ranking import fit
from fatbin.targets.target import Version


def plugin_refusal(image: Candidate, capability: Version, *, needs_old_abi: bool) -> Refusal | None:
    """Why the plugin passes over an image. Return None for one that it may take."""
    if image.target is None or image.kind not in ("cubin", "ptx"):
        return Refusal.UNKNOWN_KIND
    if fit(image.target, capability) is Standing.REFUSED:
        return Refusal.OTHER_GPU
    if image.kind == "ptx":
        return Refusal.OPENMP_HAS_NO_JIT
    if needs_old_abi and has_new_abi(image.target, image.toolkit):
        return Refusal.OPENMP_MISREADS
    return None
