"""A loaded module."""

from __future__ import annotations

from dispatch.context import Context
from dispatch.device import Device
from fatbin.formats.bundle import Bundle
from fatbin.formats.image import Image


class Module:
    """One image of a bundle, loaded into one context. `dispatch.load` makes these."""

    def __init__(self, handle: int, context: Context, bundle: Bundle, image: Image) -> None:
        self.handle = handle
        self.bundle = bundle
        self.image = image
        self._context = context

    @property
    def device(self) -> Device:
        return self._context.device
