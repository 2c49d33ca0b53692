"""What a binary holds, summed up by target."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from fatbin.formats.device.image import Image
from fatbin.targets.driver_version import Driver
from fatbin.targets.ranking import oldest_driver
from fatbin.targets.target import Target, Version


@dataclass
class Share:
    """All the images of one kind and target."""

    kind: str
    target: Target | None
    images: int = 0
    stored: int = 0
    unpacked: int = 0
    #: Toolkits for cubins, ISA versions for PTX.
    versions: set[Version] = field(default_factory=set)
    codecs: set[str] = field(default_factory=set)
    driver: Driver | None = None


class Summary:
    def __init__(self) -> None:
        self._shares: dict[tuple[str, Target | None], Share] = {}

    def add(self, images: Iterable[Image]) -> None:
        for image in images:
            size, version, driver = image.size, image.ptx_isa or image.toolkit, oldest_driver(image)
            share = self._shares.setdefault((image.kind, image.target), Share(image.kind, image.target))
            share.images += 1
            share.stored += image.stored_size
            share.unpacked += size
            share.versions.update([version] if version else [])
            share.codecs.add("solid" if image.grouped else image.compression)
            share.driver = max(filter(None, (share.driver, driver)), default=None)

    @property
    def shares(self) -> list[Share]:
        """Cubins, PTX, then the rest."""
        order = {"cubin": "0", "ptx": "1"}
        return sorted(self._shares.values(), key=lambda share: (order.get(share.kind, share.kind), share.target or ()))
