"""The cubins that LLVM's OpenMP plugin can read. It finds a cubin's target in flags that ELF ABI 8 has moved."""

from __future__ import annotations

from fatbin.targets.target import Target, Version

FIRST_LLVM_WITH_NEW_ABI = 21
#: Every cubin of a later major version has the new ABI, and so has every cubin for `_FIRST_TARGET_WITH_NEW_ABI` on.
LAST_CUDA_WITH_OLD_ABI = Version(12, 9)
_FIRST_TARGET_WITH_NEW_ABI = 100


def has_new_abi(target: Target, toolkit: Version | None = None) -> bool:
    """With no `toolkit`: whether every cubin for `target` has."""
    is_new_toolkit = toolkit is not None and toolkit.major > LAST_CUDA_WITH_OLD_ABI.major
    return is_new_toolkit or target.number >= _FIRST_TARGET_WITH_NEW_ABI
