"""Checking that a bundle is as it was built."""

from __future__ import annotations

from fatbin.formats.bundle import BundleLike, open_bundle
from fatbin.formats.device.integrity import find_problems


def verify(bundle: BundleLike) -> list[str]:
    """Everything that is wrong with `bundle`, a sentence each. An empty list means that it is as it was built."""
    file = open_bundle(bundle)
    problems = find_problems(file.container)
    if file.trailing_size:
        problems.insert(0, f"{file.trailing_size:,} bytes follow the container, and are no part of it")
    return problems
