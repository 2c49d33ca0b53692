"""The labels that NVIDIA's GPU feature discovery gives Kubernetes nodes.

They come a node to a line, from `kubectl get nodes --show-labels`; or a label to a line, as `key=value`, YAML or JSON.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from fatbin.audit.fleet.lines import Line, LineError, Listed, Skipped, at, not_understood
from fatbin.errors import InputError
from fatbin.targets.driver_version import Driver
from fatbin.targets.products import meanings_of
from fatbin.targets.target import Version

_PREFIX = "nvidia.com/"
_LABEL = re.compile(r'"?(?P<key>[\w./-]+)"?(?:=|: ?)"?(?P<value>[\w.-]*)"?')
_TABLE_HEADINGS = re.compile(r"NAME\s.*\sLABELS")
_SIGN_OF_A_GPU = re.compile(r"10de\.present=true|accelerator=.*nvidia|^nvidia\.com/gpu=(?!false)")
_BRACKETS = re.compile(r"[][{},\s]*")

#: A node's labels that start with `_PREFIX`, without it.
_Labels = dict[str, str]


def matches(line: str) -> bool:
    return f"{_PREFIX}gpu" in line or "kubernetes.io/" in line


def read(lines: Sequence[Line]) -> Iterator[Listed | Skipped]:
    lines = [line for line in lines if not _TABLE_HEADINGS.fullmatch(line.text.strip())]
    labelled = [(line, _labels(line)) for line in lines if not _BRACKETS.fullmatch(line.text)]
    for is_whole_node, run in groupby(labelled, key=lambda item: len(item[1]) > 1):
        if not is_whole_node:
            yield from _read_label_lines([(line, labels[0]) for line, labels in run])
            continue
        for line, labels in run:
            yield _whole_node(line, dict(labels))


def _whole_node(line: Line, labels: dict[str, str]) -> Listed | Skipped:
    """Without feature discovery, the labels of a cloud may name the GPU, or at least show that there is one."""
    ours = {key.removeprefix(_PREFIX): value for key, value in labels.items() if key.startswith(_PREFIX)}
    from_cloud = [value for key, value in labels.items() if key.endswith(("accelerator", "/instance-type"))]
    if product := next(filter(meanings_of, from_cloud), None):
        ours.setdefault("gpu.product", product)
    if any(_SIGN_OF_A_GPU.search(f"{key}={value}") for key, value in labels.items()):
        ours["gpu.present"] = "true"
    return _node(line, ours)


def _labels(line: Line) -> list[tuple[str, str]]:
    text = line.text.strip().strip("{},")
    is_table_row = re.match(r"[\w.-]+\s", text) is not None
    if is_table_row:
        text = text.split()[-1]
    found = [_LABEL.fullmatch(label.strip()) for label in text.split(",")]
    if line.node and not found[0]:  # In YAML, a label with no prefix looks like a node's name before its line.
        found = [_LABEL.fullmatch(f"{line.node}={text}")]
    labels = [(label["key"], label["value"]) for label in found if label]
    if len(labels) < len(found):
        raise not_understood(line)
    return labels


def _read_label_lines(labels: Sequence[tuple[Line, tuple[str, str]]]) -> Iterator[Listed | Skipped]:
    """A label that repeats starts the next node. That is only safe if every node has the same ones."""
    nodes: list[tuple[Line, _Labels]] = []
    for line, (key, value) in labels:
        name = key.removeprefix(_PREFIX)
        if not key.startswith(_PREFIX) or not name.startswith(("gpu.product", "gpu.compute.", "cuda.driver")):
            continue
        if not nodes or name in nodes[-1][1]:
            nodes.append((line, {}))
        nodes[-1][1][name] = value
    for line, node in nodes:
        if list(node) != list(nodes[0][1]):
            raise LineError(line.number, "this node has other labels than the first, so they cannot be told apart")
        yield _node(line, node)


def _node(line: Line, labels: _Labels) -> Listed | Skipped:
    has_gpu = labels.get("gpu.present") != "false" and any(key.startswith(("gpu.", "cuda.")) for key in labels)
    if not has_gpu:
        return Skipped(line, "a node with no GPU")
    with at(line):
        name = labels.get("gpu.product", "")
        capability = _capability(labels)
        if not name and not capability:
            raise InputError(f"the node has no {_PREFIX}gpu.product label; run GPU feature discovery there")
        return Listed(line, _product_name(name), capability, _driver(labels))


def _product_name(label: str) -> str:
    """A label has hyphens for spaces. The hyphens of a GRID profile or an instance type are part of the name."""
    spaced = label.replace("-", " ")
    return spaced if meanings_of(spaced) else label


def _capability(labels: _Labels) -> Version | None:
    parts = [labels.get(f"gpu.compute.{part}") for part in ("major", "minor")]
    if parts == [None, None]:
        return None
    text = f"{parts[0]}.{parts[1]}"
    if not re.fullmatch(r"[0-9]{1,2}\.[0-9]", text):
        raise InputError("the node needs both gpu.compute.major and gpu.compute.minor, as numbers")
    return Version.parse(text)


def _driver(labels: _Labels) -> Driver | None:
    """Newer releases have the first two forms, and older ones the third."""
    spellings = (
        ["cuda.driver-version.full"],
        ["cuda.driver-version.major", "cuda.driver-version.minor", "cuda.driver-version.revision"],
        ["cuda.driver.major", "cuda.driver.minor", "cuda.driver.rev"],
    )
    for keys in spellings:
        if keys[0] in labels:
            return Driver.parse(".".join(filter(None, map(labels.get, keys))))
    return None
