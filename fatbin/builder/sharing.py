"""Which targets may share one run of the front end.

Two targets get the same IR if the source preprocesses to the same text for both, and they lie between the same two
`_STEPS`. The IR does name its target in each function's attributes, but LLVM's NVPTX target ignores those.
The back end and ptxas run for each target.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace

from fatbin.builder.command import ClangCommand
from fatbin.builder.own_text import OwnFile
from fatbin.builder.prelude import PreludePart
from fatbin.targets.target import Target

#: The targets at which the prelude's text changes.
_STEPS = (50, 60, 70, 75)
#: More, for a prelude that has its intrinsics. At sm_90, clang's rules for `__launch_bounds__` change too.
_INTRINSICS_STEPS = (80, 90)
#: Through these, a source can learn which target it is compiled for.
_TELLS_TARGET = re.compile(r"_+(?:CUDA_|PTX|has_)")
#: Text with either of these is all but sure to hold the target's number.
_ARCH_AS_VALUE = re.compile(rb"^(?![ \t]*(?:#[ \t]*(?:if|elif|else|endif)|//|/?\*)).*\b__CUDA_ARCH__\b", re.MULTILINE)
_PER_TARGET_LIBRARIES = ("cub/", "thrust/")


def older_alike(command: ClangCommand, left_out: frozenset[PreludePart]) -> list[ClangCommand]:
    """The commands for the build's older targets whose IR may serve `command`'s, oldest first."""
    if command.options.has_own_clang_flags or command.target.suffix:  # `-Xarch_sm_90` is for one target.
        return []
    steps = _STEPS if PreludePart.INTRINSICS in left_out else (*_STEPS, *_INTRINSICS_STEPS)

    def step_of(target: Target) -> int:
        return bisect_right(steps, target.number)

    alike = [other for other in command.siblings if not other.suffix and step_of(other) == step_of(command.target)]
    siblings = command.siblings | {command.target}
    return [replace(command, target=other, siblings=siblings) for other in sorted(alike) if other < command.target]


def is_blind_to_target(names: Iterable[str]) -> bool:
    """Whether a source with no other names than these preprocesses the same for the targets that are alike."""
    return not any(map(_TELLS_TARGET.match, names))


def is_worth_comparing(files: Iterable[OwnFile]) -> bool:
    """To preprocess takes a fifth as long as to compile, which is wasted if the text differs for each target."""
    for file in files:
        if any(header.startswith(_PER_TARGET_LIBRARIES) for header in file.library_headers):
            return False
        if b"__CUDA_ARCH__" in file.text and _ARCH_AS_VALUE.search(file.text):
            return False
    return True
