"""Compiler messages: each shown once, with the targets that it came from, and with advice where we have some."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fatbin.targets.target import Target

_HEADLINE = re.compile(r"(?:\S.*?: )?(?:fatal )?(error|warning|remark): |ptxas (error|fatal|warning|info)\b")
_NOISE = re.compile(r"\d+ (warning|error)s? .*generated|ptxas fatal +: Ptx assembly aborted|\s*$")

#: What clang cannot be made to take as nvcc does. docs/building.md lists the same.
_ADVICE = {
    r"initialization is not supported for __shared__": (
        "Declare the __shared__ variable inside the kernel, with no initialiser, or give its type an empty constructor."
    ),
    r"reference to __global__ function .* in __(global|device)__|kernel launch from __|cudaLaunchDevice": (
        "A kernel cannot launch another (dynamic parallelism needs nvcc's device runtime). Launch both from the host."
    ),
    r"no matching function for call to 'atomic(CAS|Exch)": (
        "Under clang, atomicCAS and atomicExch take no 16-byte type. Use inline PTX for that: atom.cas.b128."
    ),
    r"__nv_fp128_|__nv_atomic_": "clang lacks these functions of nvcc's. Use double, or cuda::atomic_ref.",
    r"no template named '(texture|surface)'": (
        "Texture references were removed in CUDA 12. Use cudaTextureObject_t, or build with --cuda 11."
    ),
    r"'omp\.h' file not found": "Add the folder that holds omp.h with -I, or include it under #ifdef _OPENMP.",
    r"'[^']+' file not found": "Add the folder that holds the header with -I.",
    r"Unresolved extern function": "Name the source that defines the function too: all sources link into one module.",
    r"use 'template' keyword|missing 'typename'|neither visible in the template definition|dependent base class": (
        "clang checks a template where it is defined, as the standard asks, and nvcc only where it is used. "
        "Make the change that the message suggests; nvcc accepts that too."
    ),
    r"call to __host__ function from|reference to __host__ function": (
        "Device code calls a host function. Mark that function __host__ __device__, or constexpr."
    ),
    r"Unknown modifier|Not a name of any known instruction": "If this is new PTX, try the newest ptxas with --cuda 13.",
}


class Diagnostic(NamedTuple):
    #: "error", "warning", "remark" or "info".
    severity: str
    text: str
    targets: tuple[Target, ...]

    def __str__(self) -> str:
        headline = next(line for line in [*self.text.splitlines(), ""] if _HEADLINE.match(line) or not line)
        tagged = f"{headline} [{', '.join(map(str, self.targets))}]"
        return self.text.replace(headline, tagged, 1) if headline else self.text + tagged


def merge(logs: Iterable[tuple[Target, str]]) -> list[Diagnostic]:
    """Messages count as the same if their first lines are: the notes under them name each toolkit's own headers."""
    merged: dict[str, Diagnostic] = {}
    here = os.path.join(os.getcwd(), "")
    for target, log in logs:
        for severity, headline, text in _split(log.replace(here, "") if here != "/" else log):
            key = text if severity == "info" else re.sub(r"\S*/include/|sm_\d+[af]?", "", headline)
            seen = merged.get(key) or Diagnostic(severity, text, ())
            merged[key] = seen._replace(targets=tuple(dict.fromkeys((*seen.targets, target))))
    return list(merged.values())


def advise(diagnostics: Iterable[Diagnostic]) -> list[str]:
    found = (
        next((advice for pattern, advice in _ADVICE.items() if re.search(pattern, diagnostic.text)), None)
        for diagnostic in diagnostics
        if diagnostic.severity == "error"
    )
    return list(dict.fromkeys(filter(None, found)))


def _split(log: str) -> Iterator[tuple[str, str, str]]:
    """Each message's severity, first line and whole text, from its include stack to its last note."""
    severity, headline = "info", ""
    lines: list[str] = []
    stack: list[str] = []
    for line in log.splitlines():
        if _NOISE.match(line):
            continue
        if line.startswith("In file included from"):
            stack.append(line)
            continue
        match = None if ": note: " in line else _HEADLINE.match(line)
        found = (match[1] or match[2]).replace("fatal", "error") if match else ""
        if found and not (found == severity == "info"):
            if lines:
                yield severity, headline, "\n".join(lines)
            severity, headline, lines = found, line, []
        lines += [*stack, line]
        stack = []
    if lines:
        yield severity, headline, "\n".join(lines)
