"""What clang's log says of a failure. clang has no other way to tell us, so its wording is matched here."""

from __future__ import annotations

import re

_SOURCE_ERROR = re.compile(r":\d+:\d+: error:")
_NOT_FOUND = re.compile(r"fatal error: '([^']+)' file not found")
_NEEDS_NEWER_PTX = re.compile(r"needs target feature .*ptx|Cannot select|requires PTX|PTX ISA version")
_BUILTIN_INCLUDE = re.compile(r"^In file included from <(?:built-in|command line)>:\d+:\n", re.MULTILINE)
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


def with_places_first(log: str) -> str:
    """When its input is IR, clang puts the severity before the place. Editors expect the place first."""
    return _PLACE_AFTER_SEVERITY.sub(r"\g<place>: \g<severity>: ", log)
