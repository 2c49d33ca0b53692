"""Keeps the host side's warnings near to those that g++ gives under nvcc, so that -Wall -Werror still builds.

nvcc removes device code before g++ sees a source. clang's host side reads it, without `__CUDA_ARCH__`, and finds unused
parameters and missing returns that no target has. Its -Wall also holds warnings that GCC's does not.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence

from fatbin.builder.diagnostics import HOST, Diagnostic, merge

#: clang gives these by default, or with -Wall, -Wextra or -Wpedantic. For C++, GCC does not.
_NOT_IN_GCC = (
    "c++98-compat-extra-semi",
    "cast-function-type-mismatch",
    "gnu",
    "mismatched-tags",
    "missing-braces",
    "self-assign",
    "unknown-pragmas",  # Those such as `nv_exec_check_disable`, which nvcc removes.
    "unneeded-internal-declaration",
    "unused-const-variable",
    "unused-lambda-capture",
    "unused-private-field",
    "unused-template",
)
_WARNING = re.compile(r"^(?P<file>.+?):(?P<line>[0-9]+):[0-9]+: (?:warning: |error: .* \[-Werror,)", re.MULTILINE)
_LINE_MARKER = re.compile(r'^# ([0-9]+) "(.*)".*\n', re.MULTILINE)
_TOKEN = re.compile(
    r"""
    "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])'         # A literal, in which brackets do not count.
    | __attribute__\(\((?P<side>host|device|global)\)\)
    | (?P<opens>[({]) | (?P<closes>[)}]) | (?P<ends>;) | (?P<newline>\n)
    """,
    re.VERBOSE,
)
#: What follows the `}` of a member's initialiser, where a constructor's body is yet to come.
_MORE_INITIALISERS = re.compile(r"\s*[,{]")


def gcc_compatibility_flags(host_flags: Sequence[str]) -> list[str]:
    """Return flags to follow the user's. They turn off the warnings that GCC lacks, unless the user named them."""
    if not any(flag.startswith(("-W", "-pedantic")) for flag in host_flags):
        return []
    asked = {flag.removeprefix("-Werror=").removeprefix("-W") for flag in host_flags}
    flags = [f"-Wno-{name}" for name in _NOT_IN_GCC if name not in asked]
    if any(flag.startswith("-Werror") for flag in host_flags):
        flags.append("-ferror-limit=0")  # Errors that `outside_device_code` drops must not hide others.
    return flags


def outside_device_code(log: str, preprocess: Callable[[], bytes]) -> list[Diagnostic]:
    """The host side's messages, less its warnings about device code. `preprocess` is called only if it warned."""
    diagnostics = merge([(HOST, log)])
    places = {diagnostic: _place_of_warning(diagnostic) for diagnostic in diagnostics}
    files = {place[0] for place in places.values() if place}
    if not files:
        return diagnostics
    texts = _texts_of(files, os.fsdecode(preprocess()))
    in_device_code = {(file, line) for file, text in texts.items() for line in _device_lines(text)}
    return [diagnostic for diagnostic, place in places.items() if place not in in_device_code]


def _place_of_warning(diagnostic: Diagnostic) -> tuple[str, int] | None:
    match = _WARNING.search(diagnostic.text)
    return (os.path.abspath(match["file"]), int(match["line"])) if match else None


def _texts_of(files: set[str], preprocessed: str) -> dict[str, str]:
    """The preprocessed text of each file, with every line at its own number."""
    lines: dict[str, dict[int, str]] = {file: {} for file in files}
    _, *pieces = _LINE_MARKER.split(preprocessed)
    for first, name, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if (own := lines.get(os.path.abspath(name))) is not None:
            for number, line in enumerate(text.split("\n"), int(first)):
                own[number] = own.get(number, "") + line
    return {
        file: "\n".join(own.get(number, "") for number in range(1, max(own, default=0) + 1))
        for file, own in lines.items()
    }


def _device_lines(text: str) -> Iterator[int]:
    """The lines of each declaration that is `__device__` or `__global__`, and is not `__host__` too."""
    line = 1
    sides: set[str] = set()
    first_line = depth = 0
    for token in _TOKEN.finditer(text):
        if token["newline"]:
            line += 1
        elif token["side"] and not depth:
            first_line = first_line if sides else line
            sides.add(token["side"])
        elif sides and token["opens"]:
            depth += 1
        elif sides and token["closes"]:
            depth -= 1
        ends_a_body = token[0] == "}" and not _MORE_INITIALISERS.match(text, token.end())
        if sides and (depth < 0 or (depth == 0 and (token["ends"] or ends_a_body))):
            if "host" not in sides:
                yield from range(first_line, line + 1)
            sides, depth = set(), 0
