"""Which targets may share one run of the front end.

Two targets get the same IR if the source preprocesses to the same text for both, and they lie between the same two
`_THRESHOLDS`. The IR does name its target, but NVPTX takes its subtarget from the `TargetMachine`, and not from a
function's `target-cpu`. `target_builder` may share the optimiser too. The back end and ptxas run for each target.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from fatbin.builder.command import ClangCommand
from fatbin.builder.prelude import PreludePart
from fatbin.builder.user_text import UserFile

#: The targets at which the prelude's text changes.
_THRESHOLDS: tuple[int, ...] = (50, 60, 70, 75)
#: More, for a prelude that has its intrinsics. At sm_90, clang's rules for `__launch_bounds__` change too.
_INTRINSICS_THRESHOLDS = (80, 90)
#: Through these, a source can learn which target it is compiled for.
_TARGET_MACRO = re.compile(r"_+(?:CUDA_|PTX|has_)")
#: Text with either of these is all but sure to hold the target's number.
_ARCH_AS_VALUE = re.compile(rb"^(?![ \t]*(?:#[ \t]*(?:if|elif|else|endif)|//|/?\*)).*\b__CUDA_ARCH__\b", re.MULTILINE)
_PER_TARGET_LIBRARIES = ("cub/", "thrust/")


def sharing_candidates(command: ClangCommand, omitted_parts: frozenset[PreludePart]) -> list[ClangCommand]:
    """The commands for the build's older targets whose IR may serve `command`'s, oldest first."""
    if command.options.has_user_clang_flags or command.target.suffix:  # `-Xarch_sm_90` is for one target.
        return []
    thresholds = _THRESHOLDS
    if PreludePart.INTRINSICS not in omitted_parts:
        thresholds += _INTRINSICS_THRESHOLDS
    lowest = max((number for number in thresholds if number <= command.target.number), default=0)
    older = [other for other in command.siblings if lowest <= other.number < command.target.number and not other.suffix]
    siblings = command.siblings | {command.target}
    return [replace(command, target=other, siblings=siblings) for other in sorted(older)]


def is_target_independent(names: Iterable[str]) -> bool:
    """Whether a source with no other identifiers than these preprocesses the same for all its `sharing_candidates`."""
    return not any(map(_TARGET_MACRO.match, names))


def is_worth_comparing(files: Iterable[UserFile]) -> bool:
    """To preprocess takes a fifth as long as to compile, which is wasted if the text differs for each target."""
    for file in files:
        if any(header.startswith(_PER_TARGET_LIBRARIES) for header in file.library_headers):
            return False
        if b"__CUDA_ARCH__" in file.text and _ARCH_AS_VALUE.search(file.text):
            return False
    return True
