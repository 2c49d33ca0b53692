"""The results of `fatbin check`, for a terminal or in Markdown: a table of verdicts, and then the reasons."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fatbin.audit.result import Result
from fatbin.cli import output
from fatbin.formats.device.demangle import plain_name
from fatbin.targets.gpu import Gpu

_MARKS = {"native": "✅", "jit": "🕒", "unverified": "❔", "partial": "⚠️", "fails": "❌"}
_LISTED_KERNELS = 3
_LONGEST_NAME = 100
_GPUS_PER_TABLE = 8
#: Whatever could start markup, a link or a mention. An underscore inside a word cannot.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&#!~@$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=\S)|(?<=www)\.")

#: One binary's result on each GPU.
_BinaryResults = Sequence[Result]


class _Explained(NamedTuple):
    """A verdict that several GPUs share, with its reason. The fix serves them all."""

    gpus: str
    result: Result
    fix: str


def show(results: Sequence[Result]) -> None:
    binaries = _by_binary(results)
    if len(binaries) == 1:
        _show_one(binaries[0])
    else:
        _show_matrix(binaries)
    for binary in binaries:
        for gpus, result, fix in _explained(binary):
            subject = f"{result.path} on {gpus}" if len(binaries) > 1 else gpus
            output.say()
            output.say(output.one_line(f"{subject}: {_verdict(result)}"), bold=True)
            output.say(f"  {output.one_line(result.reason)}")
            if result.verdict == "partial":
                output.say(f"  Missing: {output.one_line(_missing(result))}")
            output.say(f"  {output.one_line(fix)}")


def show_markdown(results: Sequence[Result]) -> None:
    binaries = _by_binary(results)
    headings = [_escape(f"{result.gpu.short_name} ({result.gpu.driver.version})") for result in binaries[0]]
    lines = [_markdown_row("Binary", *headings), "|---" * (len(headings) + 1) + "|"]
    for binary in binaries:
        cells = (f"{_MARKS[result.verdict]} {result.verdict}" for result in binary)
        lines.append(_markdown_row(_escape(binary[0].path), *cells))
    lines.append("")
    for binary in binaries:
        first = binary[0]
        explained = [_Explained("any GPU", first, first.fix)] if first.unreadable else _explained(binary)
        for gpus, result, fix in explained:
            missing = f" Missing: {_missing(result)}." if result.verdict == "partial" else ""
            details = _escape(f"{result.reason}{missing} {fix}")
            lines.append(f"- **{_escape(result.path)} on {_escape(gpus)}: {_verdict(result)}.** {details}")
    output.say("\n".join(lines).rstrip())


def _by_binary(results: Sequence[Result]) -> list[_BinaryResults]:
    """Results come a binary at a time, with the same GPUs for each. Two binaries may have one path."""
    gpu_count = len({result.gpu for result in results})
    return [results[start : start + gpu_count] for start in range(0, len(results), gpu_count)]


def _show_one(binary: _BinaryResults) -> None:
    """With one binary, there is room to say which images are used."""
    output.say(output.one_line(binary[0].path), bold=True)
    rows: list[output.Row] = []
    for result in binary:
        gpu = result.gpu
        through = ", ".join(map(str, result.targets))
        rows.append([gpu.short_name, str(gpu.capability), gpu.driver.version, output.verdict(result.verdict), through])
    output.table(["GPU", ">capability", "driver", "verdict", "through"], rows, indent=2)


def _show_matrix(binaries: Sequence[_BinaryResults]) -> None:
    for start in range(0, len(binaries[0]), _GPUS_PER_TABLE):
        columns = slice(start, start + _GPUS_PER_TABLE)
        headings = [_gpu_name(result.gpu) for result in binaries[0][columns]]
        rows: list[output.Row] = [
            [binary[0].path, *(output.verdict(result.verdict) for result in binary[columns])] for binary in binaries
        ]
        output.table(["", *headings], rows)


def _explained(binary: _BinaryResults) -> list[_Explained]:
    """The results that are not native. Those that differ only in their GPU are given as one."""
    groups: dict[object, list[Result]] = {}
    for result in binary:
        if result.verdict != "native" and not result.unreadable:
            advice = replace(result.advice, capabilities=()) if result.advice else None
            groups.setdefault((result.verdict, result.reason, advice), []).append(result)
    return [
        _Explained(", ".join(_gpu_name(result.gpu) for result in group), group[0], _fix_for_all(group))
        for group in groups.values()
    ]


def _fix_for_all(group: Sequence[Result]) -> str:
    advice = group[0].advice
    capabilities = tuple(dict.fromkeys(result.gpu.capability for result in group))
    return str(replace(advice, capabilities=capabilities)) if advice else ""


def _gpu_name(gpu: Gpu) -> str:
    return f"{gpu.short_name}@{gpu.driver.version}"


def _missing(result: Result) -> str:
    names = dict.fromkeys(plain_name(name)[:_LONGEST_NAME] for name in result.missing_kernels[:_LISTED_KERNELS])
    listed = ", ".join(names)
    more = len(result.missing_kernels) - _LISTED_KERNELS
    return f"{listed} and {more:,} more" if more > 0 else listed


def _verdict(result: Result) -> str:
    return f"{result.verdict} ({result.error})" if result.error else result.verdict


def _markdown_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _escape(text: str) -> str:
    """With entities, and not backslashes: they also keep a name from becoming a link or a mention."""
    return _MARKDOWN_SYNTAX.sub(lambda match: f"&#{ord(match[0])};", output.one_line(text))
