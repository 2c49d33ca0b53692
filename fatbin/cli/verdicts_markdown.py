"""The report of `fatbin check` in Markdown, for a CI summary."""

from __future__ import annotations

import re

from fatbin.audit.report import Report
from fatbin.cli import output
from fatbin.cli.findings import VARIANT, findings, folded, gpu_name, summary_sentences, variant_counts, verdict_rows
from fatbin.support.text import counted

_MARKS = {"native": "✅", "jit": "🕒", "unverified": "❔", "partial": "⚠️", "fails": "❌", VARIANT: "⏭️"}
#: Past this many rows, or findings of one binary each, those that are alike are folded.
_MOST_UNFOLDED = 40
#: Whatever could start markup, a link or a mention. An underscore inside a word cannot.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&#!~@$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=\S)|(?<=www)\.")


def show(report: Report, excluded: int, verbose: bool) -> None:
    lines = [*_table(report, verbose), ""] if report.groups else []
    lines += [f"- {_escape(sentence)}" for sentence in summary_sentences(report, excluded, verbose)]
    unread = report.unread if verbose else report.unread[:_MOST_UNFOLDED]
    lines += [f"- **{_escape(path)} is unread.** {_escape(reason)}" for path, reason in unread]
    if len(unread) < len(report.unread):
        lines.append(f"- **{len(report.unread) - len(unread):,} more are unread.**")
    found = findings(report, fold_binaries=False)
    if len(found) > _MOST_UNFOLDED and not verbose:
        found = findings(report, fold_binaries=True)
    for gpus, (example, *others), headline, sentences in found:
        binaries = f"{example.path} and {counted(len(others), 'other')}" if others else example.path
        subject = f"{binaries} on {', '.join(map(gpu_name, gpus))}"
        details = " ".join(sentence.removesuffix(".") + "." for sentence in sentences)
        lines.append(f"- **{_escape(subject)}: {headline}.** {_escape(details)}")
    output.say("\n".join(lines).rstrip())


def _table(report: Report, verbose: bool) -> list[str]:
    rows = verdict_rows(report, every_binary=verbose)
    if len(rows) > _MOST_UNFOLDED and not verbose:
        rows = folded(rows)
    headings = [
        _escape(f"{gpu.short_name} ({gpu.driver.version}{', assumed' if gpu.driver_assumed else ''})")
        for gpu in report.gpus
    ]
    has_packages = any(group.package for group in report.groups)
    lines = [_row("Package" if has_packages else "Binary", *headings), "|---" * (len(headings) + 1) + "|"]
    for row in rows:
        name = f"{row.name} {row.version}".rstrip()
        if row.more:
            name += f" and {row.more:,} alike"
        lines.append(_row(_escape(name), *(f"{_MARKS[cell]} {cell}" for cell in row.cells)))
    lines.append(
        _row("All pass from driver", *(driver.version if driver else "none" for driver in report.needs_driver))
    )
    if any(variants := variant_counts(report)):
        lines.append(_row("Variants", *(f"{count:,}" for count in variants)))
    return lines


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _escape(text: str) -> str:
    """With entities, and not backslashes: they also keep a name from becoming a link or a mention."""
    return _MARKDOWN_SYNTAX.sub(lambda match: f"&#{ord(match[0])};", output.one_line(text))
