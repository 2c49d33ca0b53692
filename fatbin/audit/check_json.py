"""The JSON of `check`. `snapshot.py` reads it back."""

from __future__ import annotations

from collections.abc import Iterator

from fatbin.audit.report import Report
from fatbin.audit.result import Result


def report_as_json(report: Report) -> dict[str, object]:
    """For a report that was made with its details."""
    packages = [
        {
            "name": group.package.name,
            "version": group.package.version,
            "path": group.package.location,
            **gpu.json_keys(),
            "driver_assumed": gpu.driver_assumed,
            "verdict": group.verdict(column),
            "needs_driver": needs.version if needs else None,
        }
        for group in report.groups
        if group.package
        for column, (gpu, needs) in enumerate(zip(report.gpus, group.needs_driver, strict=True))
    ]
    each_binary = (binary for group in report.groups for binary in group.binaries)
    return {
        "results": [_result_as_json(*item, report) for binary in each_binary for item in enumerate(binary)],
        "packages": packages,
        "unread": [note._asdict() for note in report.unread],
        "not_judged": [note._asdict() for note in report.not_judged],
        "over_limit": [excess._asdict() for excess in report.over_limit],
        "rules": {"loader": report.policy.rules.loader, "strict": report.policy.rules.strict},
        "gpus": [{**gpu.json_keys(), "driver_assumed": gpu.driver_assumed} for gpu in report.gpus],
        "inputs": [
            {
                "path": source.name,
                "size": source.size,
                "packages": [{"path": path, "size": size} for path, size in source.package_sizes.items()],
            }
            for source in report.inputs
        ],
        "binaries": list(_binaries_as_json(report)),
    }


def _result_as_json(gpu_index: int, result: Result, report: Report) -> dict[str, object]:
    details = report.details.get(result.path)
    oldest = details.oldest_drivers[gpu_index] if details else None
    excuse = report.excuse(result)
    return {
        "path": result.path,
        **result.gpu.json_keys(),
        "driver_assumed": result.gpu.driver_assumed,
        "verdict": result.verdict,
        "error": result.error,
        "targets": list(map(str, result.targets)),
        "missing_kernels": list(result.missing_kernels),
        "variant_kernels": result.variant_kernels,
        "reason": result.reason,
        "fix": result.fix,
        "warning": result.warning,
        "unreadable": result.unreadable,
        "passes": report.passes(result),
        "allowed": excuse.reason if excuse.holds else None,
        "oldest_driver": oldest.version if oldest else None,
    }


def _binaries_as_json(report: Report) -> Iterator[dict[str, object]]:
    for group in report.groups:
        for path in (binary[0].path for binary in group.binaries):
            if details := report.details.get(path):
                yield {
                    "path": path,
                    "name": details.name,
                    "package": group.package.name if group.package else None,
                    "size": details.size,
                    "targets": [
                        {"target": str(target), "version": str(version) if version else None}
                        for target, version in details.targets.items()
                    ],
                    "families": [{"name": name, **family._asdict()} for name, family in details.families.items()],
                }
