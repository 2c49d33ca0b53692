"""The JSON of `check`, as values. `diff` reads both of its sides through it, so a saved check is as good as any.

A document from an older fatbin has no `binaries` or `inputs`, so only its verdicts are compared.
"""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from fatbin.audit.details import BinaryDetails, Family
from fatbin.audit.report import FileNote
from fatbin.audit.result import VERDICTS, Verdict
from fatbin.errors import FormatError, InputError
from fatbin.formats.packages.member import base_name
from fatbin.support.files import is_pipe, read_file
from fatbin.support.text import JSON_SCHEMA
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.target import Target, Version

#: In any of the encodings that JSON is saved in.
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*\{[\s\0]*"')
_LARGEST_DOCUMENT = 2 << 30
_LARGEST_COUNT = 1 << 63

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
    #: Its path from the input down, as an allowance sees it.
    name: str
    #: The path of the wheel, conda package or Debian package that it lies in, if it does.
    archive: str
    #: The name of its package, if it is known to have one.
    package: str
    #: For each GPU.
    outcomes: Sequence[Outcome]
    details: BinaryDetails | None

    @property
    def inner_name(self) -> str:
        """Its path inside its package's file, or else as `name`."""
        return self.path.removeprefix(f"{self.archive}!") if self.archive else self.name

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
    #: The size of each wheel, conda package and Debian package among them, by its path.
    archives: dict[str, int]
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


def driver_for_all(binaries: Iterable[BinarySnapshot], gpu_index: int) -> Driver | None:
    """The newest driver that any of them needs, if any is known."""
    return max(filter(None, (binary.oldest_driver(gpu_index) for binary in binaries)), default=None)


def is_saved_check(path: str) -> bool:
    """A pipe cannot be looked into and then read again, so it is taken for one."""
    if not os.access(path, os.R_OK):
        return False
    if is_pipe(path):
        return True
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return path.lower().endswith(".json") or _JSON_START.match(file.read(256)) is not None


def load_snapshot(path: str) -> ReleaseSnapshot:
    if os.path.getsize(path) > _LARGEST_DOCUMENT:
        raise FormatError(f"{path} is too large for a saved check; the limit is {_LARGEST_DOCUMENT:,} bytes")
    data = read_file(path)
    if is_pipe(path) and not _JSON_START.match(data):
        raise FormatError(f"{path} is a pipe, which may carry only a saved check; give the old release as a file")
    return parse_snapshot(data, path)


def parse_snapshot(data: bytes, path: str) -> ReleaseSnapshot:
    fix = "save it again with `fatbin check --json`"
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path} is not valid JSON ({error}); {fix}") from None
    if not isinstance(document, dict) or "results" not in document:
        raise FormatError(f"{path} is JSON, but not the result of a check; {fix}")
    if document.get("schema") != JSON_SCHEMA:
        raise FormatError(
            f"{path} is of schema {document.get('schema')}, and this fatbin knows {JSON_SCHEMA}; update it"
        )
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
    inputs = document.get("inputs", ())
    archives = {str(package["path"]): _count(package["size"]) for source in inputs for package in source["packages"]}
    described = {item["path"]: item for item in document.get("binaries", ())}
    binaries = []
    for path, by_gpu in results.items():
        if any(_gpu_key(gpu) not in by_gpu for gpu in listed):
            raise ValueError(f"{path} lacks a result for some GPU")
        in_order = [by_gpu[_gpu_key(gpu)] for gpu in listed]
        item = described.get(path)
        details = _details(item, in_order, gpus) if item else None
        binary = BinarySnapshot(
            path,
            name=details.name if details else path.partition("!")[2] or base_name(path),
            archive=_archive_of(path, archives),
            package=str(item["package"] or "") if item else "",
            outcomes=list(map(_outcome, in_order)),
            details=details,
        )
        binaries.append(binary)
    unread = [FileNote(str(note["path"]), str(note["reason"])) for note in document.get("unread", ())]
    unread = unread or [
        FileNote(str(item["path"]), str(item["reason"])) for item in document["results"] if item.get("unreadable")
    ]
    rules = document.get("rules")
    return ReleaseSnapshot(
        gpus,
        binaries,
        versions={str(item["name"]): str(item["version"]) for item in document.get("packages", ())},
        size=sum(_count(source["size"]) for source in inputs) if inputs else None,
        archives=archives,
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
        families[str(family["name"])] = Family(_count(family["kernels"]), support)
    targets = {
        Target.parse(target["target"]): Version.parse(target["version"]) if target["version"] else None
        for target in item["targets"]
    }
    oldest = tuple(
        _driver(result["oldest_driver"], gpu.capability) if result["oldest_driver"] else None
        for gpu, result in zip(gpus, results, strict=True)
    )
    return BinaryDetails(str(item["name"]), _count(item["size"]), targets, families, oldest)


def _verdict(word: object) -> Verdict:
    for verdict in VERDICTS:
        if word == verdict:
            return verdict
    raise ValueError(f"{word!r} is no verdict")


def _driver(version: str, capability: Version) -> Driver:
    """A Jetson's own are named by their CUDA versions, which `Driver.parse` would take for desktop drivers."""
    own = (driver for driver in Driver.choices_for(capability) if driver.version == version)
    return next(own, None) or Driver.parse(version.removesuffix("+")).on_jetson(capability)


def _count(value: Any) -> int:
    if not 0 <= int(value) < _LARGEST_COUNT:
        raise ValueError("a size or count is out of range")
    return int(value)


def _archive_of(path: str, archives: Collection[str]) -> str:
    holders = (path[: mark.start()] for mark in re.finditer("!", path))
    return next((holder for holder in holders if holder in archives), "")
