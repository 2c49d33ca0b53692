"""Compiler messages: each shown once, with the targets that it came from, and with advice where we have some."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fatbin.errors import CompileError
from fatbin.targets.target import Target

HOST = "host"

_HEADLINE = re.compile(
    r"(?:\S.*?: )?(?:fatal )?(?P<clang>error|warning|remark): |ptxas (?P<ptxas>error|fatal|warning|info)\b"
)
_VARIES_BY_TARGET = re.compile(r"\S*/include/|sm_\d+[af]?")
_NOISE = re.compile(r"\d+ (warning|error)s? .*generated|ptxas fatal +: Ptx assembly aborted|\s*$")

#: Advice for errors that users often meet, most of them where clang cannot be made to take what nvcc does.
_ADVICE = {
    r"initialization is not supported for __shared__": (
        "Declare the __shared__ variable by itself, with no initialiser, or give its type an empty constructor."
    ),
    r"reference to __global__ function .* in __(global|device)__|kernel launch from __|cudaLaunchDevice": (
        "A kernel cannot launch another (dynamic parallelism needs nvcc's device runtime). Launch both from the host."
    ),
    r"no matching function for call to 'atomic(CAS|Exch)": (
        "Under clang, atomicCAS and atomicExch take no 16-byte type. Use inline PTX for that: atom.cas.b128."
    ),
    r"__nv_fp128_": "clang lacks these functions of nvcc's. Use double.",
    r"undeclared identifier '__(nv_atomic|NV_ATOMIC)_": "They came with CUDA 12.8, so start the targets at sm_50.",
    r"no template named '(texture|surface)'": (
        "Texture references were removed in CUDA 12. Use cudaTextureObject_t, or build with --cuda 11."
    ),
    r"'[^']+' file not found": "Add the folder that holds the header with -I.",
    r"Unresolved extern (function|variable)": (
        "Add the source that defines it. With fatbin nvcc, both sources need -rdc=true."
    ),
    r"use 'template' keyword|missing 'typename'|neither visible in the template definition|dependent base class": (
        "clang checks a template where it is defined, as the standard asks, and nvcc only where it is used. "
        "Make the change that the message suggests; nvcc accepts that too."
    ),
    r"call to __host__ function from|reference to __host__ function": (
        "Device code calls a host function. Mark that function __host__ __device__, or constexpr."
    ),
    r"private constructor of class '(const )?__cuda_builtin_|deleted constructor of '(const )?__cuda_builtin_": (
        "To copy threadIdx or the like, name its type, as in `uint3 index = threadIdx`."
    ),
    r"Unknown modifier|Not a name of any known instruction": "If this is new PTX, try the newest ptxas with --cuda 13.",
}


class Diagnostic(NamedTuple):
    #: "error", "warning", "remark" or "info".
    severity: str
    text: str
    #: Where it arose. `HOST` stands for a program's host side.
    targets: tuple[Target | str, ...]

    def __str__(self) -> str:
        """The text, with the targets after its first line that is no part of the include stack."""
        tag = f" [{', '.join(map(str, self.targets))}]"
        headline = next(filter(_HEADLINE.match, self.text.splitlines()), None)
        if headline is None:
            return self.text + tag
        return self.text.replace(headline, headline + tag, 1)


class _Message(NamedTuple):
    severity: str
    headline: str
    #: From its include stack to its last note.
    lines: list[str]


def merge(logs: Iterable[tuple[Target | str, str]]) -> list[Diagnostic]:
    """Messages count as the same if their first lines are: the notes under them name each toolkit's own headers."""
    merged: dict[str, Diagnostic] = {}
    here = os.path.join(os.getcwd(), "")
    for target, log in logs:
        if here != "/":
            log = log.replace(here, "")
        for severity, headline, lines in _split(log):
            text = "\n".join(lines)
            key = text if severity == "info" else _VARIES_BY_TARGET.sub("", headline)
            seen = merged.get(key) or Diagnostic(severity, text, ())
            if target not in seen.targets:
                merged[key] = seen._replace(targets=(*seen.targets, target))
    return list(merged.values())


def compile_error(headline: str, diagnostics: Sequence[Diagnostic]) -> CompileError:
    return CompileError("\n".join([headline, *map(str, diagnostics), *advice_for(diagnostics)]))


def advice_for(diagnostics: Iterable[Diagnostic]) -> list[str]:
    """The first advice that suits each error, once each."""
    found = []
    for diagnostic in diagnostics:
        if diagnostic.severity == "error":
            suitable = [advice for pattern, advice in _ADVICE.items() if re.search(pattern, diagnostic.text)]
            found += suitable[:1]
    return list(dict.fromkeys(found))


def _split(log: str) -> list[_Message]:
    """Lines of information that follow one another make one message."""
    messages = [_Message("info", "", [])]
    include_stack: list[str] = []
    for line in log.splitlines():
        if _NOISE.match(line):
            continue
        if line.startswith("In file included from"):
            include_stack.append(line)
            continue
        severity = _severity_of(line)
        continues_information = severity == "info" and messages[-1].severity == "info"
        if severity and not continues_information:
            messages.append(_Message(severity, line, []))
        messages[-1].lines.extend([*include_stack, line])
        include_stack = []
    return [message for message in messages if message.lines]


def _severity_of(line: str) -> str | None:
    """None for a line that starts no message."""
    match = _HEADLINE.match(line)
    if not match or ": note: " in line:
        return None
    severity = match["clang"] or match["ptxas"]
    return "error" if severity == "fatal" else severity
