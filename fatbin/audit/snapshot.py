"""The JSON of `check`, written and read. `diff` reads both of its sides through it, so a saved one is as good as any.

A document from an older fatbin has only `results`. Its verdicts are compared, and what else it lacks is left out.
"""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fatbin.audit.details import BinaryDetails, Family
from fatbin.audit.report import FileNote, Report
from fatbin.audit.result import VERDICTS, Result, Verdict
from fatbin.errors import FormatError, InputError
from fatbin.formats.packages.member import base_name
from fatbin.support.files import read_file
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.target import Target, Version

_SCHEMA = 1
#: In any of the encodings that JSON is saved in.
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{[\s\0]*"')
_LARGEST_DOCUMENT = 2 << 30

_Item = dict[str, Any]
#: The name, capability and driver.
_GpuKey = tuple[str, str, str]


class Outcome(NamedTuple):
    """How one binary fares on one GPU."""

    verdict: Verdict
    missing_kernels: Sequence[str]
    #: Whether any of its images is used. A file that is a variant is `native`, and has none.
    serves: bool


@dataclass(frozen=True, eq=False)
class BinarySnapshot:
    path: str
    #: Its path inside the folder or archive that was checked.
    name: str
    #: The name of its package, if it is known to have one.
    package: str
    #: For each GPU.
    outcomes: Sequence[Outcome]
    details: BinaryDetails | None

    @property
    def families(self) -> dict[str, Family]:
        return self.details.families if self.details else {}

    def oldest_driver(self, gpu_index: int) -> Driver | None:
        return self.details.oldest_drivers[gpu_index] if self.details else None


@dataclass(frozen=True)
class ReleaseSnapshot:
    gpus: Sequence[Gpu]
    binaries: Sequence[BinarySnapshot]
    #: The version of each package, by its name.
    versions: dict[str, str]
    #: That of all the inputs on disk, if it is known.
    size: int | None
    #: The values of `loader` and `strict` that it was made with, if they are known.
    rules: tuple[str, bool] | None
    unread: Sequence[FileNote]

    def only_on(self, gpu_indices: Sequence[int]) -> ReleaseSnapshot:
        def pick(each_gpu: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(each_gpu[index] for index in gpu_indices)

        def narrowed(binary: BinarySnapshot) -> BinarySnapshot:
            details = binary.details
            if details:
                families = {name: old._replace(support=pick(old.support)) for name, old in details.families.items()}
                details = details._replace(families=families, oldest_drivers=pick(details.oldest_drivers))
            return replace(binary, outcomes=pick(binary.outcomes), details=details)

        return replace(self, gpus=pick(self.gpus), binaries=list(map(narrowed, self.binaries)))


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
        "inputs": [{"path": source.name, "size": source.size} for source in report.inputs],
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
                    "package": group.package.name if group.package else None,
                    "size": details.size,
                    "targets": [
                        {"target": str(target), "version": str(version) if version else None}
                        for target, version in details.targets.items()
                    ],
                    "families": [{"name": name, **family._asdict()} for name, family in details.families.items()],
                }


def is_saved_check(path: str) -> bool:
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return path.lower().endswith(".json") or _JSON_START.match(file.read(256)) is not None


def load_snapshot(path: str) -> ReleaseSnapshot:
    if os.path.getsize(path) > _LARGEST_DOCUMENT:
        raise FormatError(f"{path} is too large for a saved check; the limit is {_LARGEST_DOCUMENT:,} bytes")
    return parse_snapshot(read_file(path), path)


def parse_snapshot(data: bytes, path: str) -> ReleaseSnapshot:
    fix = "save it again with `fatbin check --json`"
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not valid JSON ({error}); {fix}") from None
    if not isinstance(document, dict) or "results" not in document:
        raise FormatError(f"{path} is JSON, but not the result of a check; {fix}")
    if document.get("schema") != _SCHEMA:
        raise FormatError(f"{path} is of schema {document.get('schema')}, and this fatbin knows {_SCHEMA}; update it")
    try:
        return read_snapshot(document)
    except KeyError as error:
        raise FormatError(f"{path} lacks {error}, which a saved check has; {fix}") from None
    except (AttributeError, InputError, OverflowError, TypeError, ValueError) as error:
        raise FormatError(f"{path} has a value that no check gives ({error}); {fix}") from None


def read_snapshot(document: _Item) -> ReleaseSnapshot:
    listed = document.get("gpus") or list({_gpu_key(result): result for result in document["results"]}.values())
    gpus = list(map(_gpu, listed))
    results: dict[str, dict[_GpuKey, _Item]] = defaultdict(dict)
    for result in document["results"]:
        results[str(result["path"])][_gpu_key(result)] = result
    roots = [str(source["path"]) for source in document.get("inputs", ())]
    described = {item["path"]: item for item in document.get("binaries", ())}
    binaries = []
    for path, by_gpu in results.items():
        in_order = [by_gpu[_gpu_key(gpu)] for gpu in listed]
        item = described.get(path)
        package = str(item["package"] or "") if item else ""
        outcomes = list(map(_outcome, in_order))
        details = _details(item, in_order, gpus) if item else None
        binaries.append(BinarySnapshot(path, _name_inside(path, roots), package, outcomes, details))
    unread = [FileNote(str(note["path"]), str(note["reason"])) for note in document.get("unread", ())]
    unread = unread or [
        FileNote(str(item["path"]), str(item["reason"])) for item in document["results"] if item.get("unreadable")
    ]
    rules = document.get("rules")
    return ReleaseSnapshot(
        gpus,
        binaries,
        versions={str(item["name"]): str(item["version"]) for item in document.get("packages", ())},
        size=sum(int(source["size"]) for source in document["inputs"]) if roots else None,
        rules=(str(rules["loader"]), bool(rules["strict"])) if rules else None,
        unread=unread,
    )


def _gpu_key(item: _Item) -> _GpuKey:
    return str(item["gpu"]), str(item["capability"]), str(item["driver"])


def _gpu(item: _Item) -> Gpu:
    name, number, driver = _gpu_key(item)
    capability = Version.parse(number)
    return Gpu(name, capability, _driver(driver, capability), bool(item.get("driver_assumed")))


def _outcome(result: _Item) -> Outcome:
    return Outcome(_verdict(result["verdict"]), list(map(str, result["missing_kernels"])), bool(result["targets"]))


def _details(item: _Item, results: Sequence[_Item], gpus: Sequence[Gpu]) -> BinaryDetails:
    families = {}
    for family in item["families"]:
        support = tuple(None if word is None else _verdict(word) for word in family["support"])
        if len(support) != len(results):
            raise ValueError("a family's support is not given for each GPU")
        families[str(family["name"])] = Family(int(family["kernels"]), support)
    targets = {
        Target.parse(target["target"]): Version.parse(target["version"]) if target["version"] else None
        for target in item["targets"]
    }
    oldest = tuple(
        _driver(result["oldest_driver"], gpu.capability) if result["oldest_driver"] else None
        for gpu, result in zip(gpus, results, strict=True)
    )
    return BinaryDetails(int(item["size"]), targets, families, oldest)


def _verdict(word: object) -> Verdict:
    for verdict in VERDICTS:
        if word == verdict:
            return verdict
    raise ValueError(f"{word!r} is no verdict")


def _driver(version: str, capability: Version) -> Driver:
    """A Jetson's own are named by their CUDA versions, which `Driver.parse` would take for desktop drivers."""
    own = (driver for driver in Driver.choices_for(capability) if driver.version == version)
    return next(own, None) or Driver.parse(version.removesuffix("+")).on_jetson(capability)


def _name_inside(path: str, roots: Sequence[str]) -> str:
    if path in roots:
        return base_name(path)
    for root in roots:
        start = root.rstrip("/")
        if path.startswith((f"{start}/", f"{start}!")):
            return path[len(start) + 1 :]
    return path.partition("!")[2] or path
