"""What a binary holds, summed up by target."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from fatbin.formats.bundle import Image
from fatbin.targets.driver_version import Driver
from fatbin.targets.ranking import oldest_driver
from fatbin.targets.target import Target, Version


@dataclass
class TargetTotal:
    """All the images of one kind and target."""

    kind: str
    target: Target | None
    images: int = 0
    stored: int = 0
    unpacked: int = 0
    #: Toolkits for cubins, ISA versions for PTX.
    versions: set[Version] = field(default_factory=set)
    codecs: set[str] = field(default_factory=set)
    #: The oldest that loads them all.
    driver: Driver | None = None


class Summary:
    def __init__(self) -> None:
        self._totals: dict[tuple[str, Target | None], TargetTotal] = {}

    def add(self, images: Iterable[Image]) -> None:
        for image in images:
            # These raise for a damaged image, which must then count for nothing.
            size = image.size
            version = image.ptx_isa or image.toolkit
            driver = oldest_driver(image)

            total = self._totals.setdefault((image.kind, image.target), TargetTotal(image.kind, image.target))
            total.images += 1
            total.stored += image.stored_size
            total.unpacked += size
            total.codecs.add("solid" if image.grouped else image.compression)
            if version:
                total.versions.add(version)
            if driver:
                total.driver = max(driver, total.driver or driver)

    @property
    def totals(self) -> list[TargetTotal]:
        """Cubins, PTX, then the rest."""
        return sorted(
            self._totals.values(),
            key=lambda total: (total.kind != "cubin", total.kind != "ptx", total.kind, total.target or ()),
        )
