"""The table that `nvidia-smi` prints with no arguments. Its top line has the driver, and its first box the GPUs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from fatbin.audit.fleet.lines import Line, LineError, Listed, Skipped, at, is_node_name, not_understood
from fatbin.errors import InputError
from fatbin.targets.driver_version import Driver
from fatbin.targets.products import find_cut_product
from fatbin.targets.target import Version

_TOP = re.compile(r"\| NVIDIA-SMI ")
_DRIVER = re.compile(r"(?:Driver|KMD) Version: (\S+)")
_CUDA = re.compile(r"CUDA (?:UMD )?Version: ([0-9]{1,2}\.[0-9])")
_DATE = re.compile(r"[A-Z][a-z]{2} [A-Z][a-z]{2} +[0-9]+ [0-9:]{8} [0-9]{4}")
_RULE = re.compile(r"[|+][-+=]+[|+]")
#: The first cell of a GPU's first row, once its blanks are single: the index, the name, and a mode.
_GPU = re.compile(r"[0-9]+ (?P<name>.+) (?:On|Off|N/A|WDDM|TCC|MCDM)")


def matches(line: str) -> bool:
    return _TOP.match(line.strip()) is not None


def read(lines: Sequence[Line]) -> Iterator[Listed | Skipped]:
    by_node: dict[str, list[Line]] = {}
    for line in lines:  # pdsh interleaves the lines of its nodes.
        by_node.setdefault(line.node, []).append(line)
    for its_lines in by_node.values():
        for table in _tables(its_lines):
            yield from _read_table(table)


def _tables(lines: Sequence[Line]) -> Iterator[Sequence[Line]]:
    """Cut the lines before each top line."""
    tops = [index for index, line in enumerate(lines) if matches(line.text)]
    for start, end in pairwise([0, *tops, len(lines)]):
        if start < end:
            yield lines[start:end]


def _read_table(lines: Sequence[Line]) -> Iterator[Listed | Skipped]:
    top = lines[0]
    has_top = matches(top.text)
    driver = _driver(top) if has_top else None
    found_any = False
    in_gpu_box = False
    follows_rule = False
    for line, following in pairwise([*lines, Line(0, "")]):
        text = line.text.strip()
        is_rule = _RULE.fullmatch(text) is not None
        if is_rule:
            ends_the_headings = "=" in text and has_top and not found_any
            opens_another_box = follows_rule and "=" not in text
            in_gpu_box = ends_the_headings or (in_gpu_box and not opens_another_box)
        elif text.startswith("|") and has_top:
            if in_gpu_box and follows_rule:
                found_any = True
                yield _gpu(line, driver)
        elif is_node_name(line) and _DATE.fullmatch(following.text.strip()):
            yield Skipped(line, "a node's name")
        elif not _DATE.fullmatch(text):
            raise not_understood(line)
        follows_rule = is_rule
    if has_top and not found_any:
        raise LineError(top.number, "the table that starts here has no GPU")


def _driver(top: Line) -> Driver | None:
    """The table's CUDA version is the one that programs get, which a compatibility package may have raised."""
    version = _DRIVER.search(top.text)
    cuda = _CUDA.search(top.text)
    if not version:
        raise not_understood(top)
    with at(top):
        if version[1] == "N/A":
            return Driver.parse(cuda[1]) if cuda else None
        driver = Driver.parse(version[1])
    return driver._replace(cuda=Version.parse(cuda[1])) if cuda else driver


def _gpu(line: Line, driver: Driver | None) -> Listed:
    first_cell = " ".join(line.text.split("|")[1].split())
    with at(line):
        gpu = _GPU.fullmatch(first_cell)
        if not gpu:
            raise InputError(f"cannot find a GPU's name in {line.quoted}")
        name = gpu["name"]
        if name.endswith("..."):
            name = find_cut_product(name.removesuffix("...")).name
    return Listed(line, name, driver=driver)
