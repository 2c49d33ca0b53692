"""The report of `fatbin check` in Markdown, for a CI summary."""

from __future__ import annotations

from fatbin.audit.report import Report
from fatbin.cli import output
from fatbin.cli.findings import (
    ALLOWED,
    VARIANT,
    findings,
    folded,
    gpu_names,
    summary_sentences,
    variant_counts,
    verdict_rows,
)
from fatbin.cli.markdown import escape, table_row
from fatbin.support.text import counted

_MARKS = {"native": "✅", "jit": "🕒", "unverified": "❔", "partial": "⚠️", "fails": "❌", VARIANT: "⏭️", ALLOWED: "☑️"}
#: Past this many rows, or findings of one binary each, those that are alike are folded.
_MOST_UNFOLDED = 40


def show(report: Report, verbose: bool) -> None:
    lines = [*_table(report, verbose), ""] if report.groups else []
    lines += [f"- {escape(sentence)}" for sentence in summary_sentences(report, verbose)]
    unread = report.unread if verbose else report.unread[:_MOST_UNFOLDED]
    lines += [f"- **{escape(path)} is unread.** {escape(reason)}" for path, reason in unread]
    if len(unread) < len(report.unread):
        lines.append(f"- **{len(report.unread) - len(unread):,} more are unread.**")
    found = findings(report, fold_binaries=False)
    if len(found) > _MOST_UNFOLDED and not verbose:
        found = findings(report, fold_binaries=True)
    for gpus, (example, *others), headline, sentences in found:
        binaries = f"{example.path} and {counted(len(others), 'other')}" if others else example.path
        subject = f"{binaries} on {gpu_names(gpus)}"
        details = " ".join(sentence.removesuffix(".") + "." for sentence in sentences)
        lines.append(f"- **{escape(subject)}: {headline}.** {escape(details)}")
    output.say("\n".join(lines).rstrip())


def _table(report: Report, verbose: bool) -> list[str]:
    rows = verdict_rows(report, every_binary=verbose)
    if len(rows) > _MOST_UNFOLDED and not verbose:
        rows = folded(rows)
    headings = [
        escape(f"{gpu.short_name} ({gpu.driver.version}{', assumed' if gpu.driver_assumed else ''})")
        for gpu in report.gpus
    ]
    has_packages = any(group.package for group in report.groups)
    lines = [table_row("Package" if has_packages else "Binary", *headings), "|---" * (len(headings) + 1) + "|"]
    for row in rows:
        name = f"{row.name} {row.version}".rstrip()
        if row.more:
            name += f" and {row.more:,} alike"
        lines.append(table_row(escape(name), *(f"{_MARKS[cell]} {cell}" for cell in row.cells)))
    lines.append(
        table_row("All pass from driver", *(driver.version if driver else "none" for driver in report.needs_driver))
    )
    if any(variants := variant_counts(report)):
        lines.append(table_row("Variants", *(f"{count:,}" for count in variants)))
    return lines
