"""Which cubins have ELF ABI 8. It has moved the flags in which LLVM's OpenMP plugin finds a cubin's target."""

from __future__ import annotations

from fatbin.targets.target import Target, Version

FIRST_LLVM_WITH_NEW_ABI = 21
LAST_CUDA_WITH_OLD_ABI = Version(12, 9)
_FIRST_TARGET_WITH_NEW_ABI = 100


def has_new_abi(target: Target, toolkit: Version | None = None) -> bool:
    """Whether a cubin for `target` from `toolkit` has ABI 8. With no `toolkit`: whether every cubin for it has."""
    is_new_toolkit = toolkit is not None and toolkit.major > LAST_CUDA_WITH_OLD_ABI.major
    return is_new_toolkit or target.number >= _FIRST_TARGET_WITH_NEW_ABI
