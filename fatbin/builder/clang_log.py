"""What clang's log says of a failure. clang has no other way to tell us, so its wording is matched here."""

from __future__ import annotations

import re
from collections.abc import Sequence

#: The name under which the source's leading `#include` lines are precompiled. clang would make a relative one absolute.
PRECOMPILED_INCLUDES = "/<precompiled>"

_SOURCE_ERROR = re.compile(r":\d+:\d+: error:")
_NOT_FOUND = re.compile(r"fatal error: '([^']+)' file not found")
_NEEDS_NEWER_PTX = re.compile(r"needs target feature .*ptx|Cannot select|requires PTX|PTX ISA version")
_INCLUDED_FROM = "In file included from "
#: With a precompiled header, clang adds a line before this one, which says that the source included our text.
_BUILTIN_INCLUDE = re.compile(
    rf"^(?:{_INCLUDED_FROM}.*\n)?{_INCLUDED_FROM}<(?:built-in|command line)>:\d+:\n", re.MULTILINE
)
_PRECOMPILED_INCLUDE = re.compile(
    rf"^{_INCLUDED_FROM}(?P<source>.*):\d+:\n{_INCLUDED_FROM}{PRECOMPILED_INCLUDES}:(?P<number>\d+):$", re.MULTILINE
)
_PLACE_AFTER_SEVERITY = re.compile(r"^(?P<severity>error|warning|remark): (?P<place>[^:\n]+:\d+:\d+): ", re.MULTILINE)


def blames_the_source(log: str) -> bool:
    """False for a crash, a missing file or a bad precompiled header, any of which may go away."""
    return _SOURCE_ERROR.search(log) is not None and "fatal error" not in log


def missing_headers(log: str) -> list[str]:
    return _NOT_FOUND.findall(log)


def asks_for_newer_ptx(log: str) -> bool:
    return _NEEDS_NEWER_PTX.search(log) is not None


def without_builtin_includes(log: str) -> str:
    """Take the text that we put before the source out of the include stacks."""
    return _BUILTIN_INCLUDE.sub("", log)


def with_source_lines(log: str, lines: Sequence[int]) -> str:
    """Start each include stack where it would without a precompiled header. `lines` has the line of each `#include`."""

    def in_source(match: re.Match[str]) -> str:
        return f"{_INCLUDED_FROM}{match['source']}:{lines[int(match['number']) - 1]}:"

    return _PRECOMPILED_INCLUDE.sub(in_source, log)


def with_places_first(log: str) -> str:
    """When its input is IR, clang puts the severity before the place. Editors expect the place first."""
    return _PLACE_AFTER_SEVERITY.sub(r"\g<place>: \g<severity>: ", log)
