"""Load the image of a bundle that suits the GPU at hand, and launch its kernels. Importing touches no driver."""

from typing import TYPE_CHECKING

from dispatch.errors import DriverError, NoDeviceError, NoImageError
from fatbin import lazy

__all__ = ["Device", "DriverError", "Module", "NoDeviceError", "NoImageError", "devices", "load"]

if TYPE_CHECKING:
    from dispatch.device import Device, devices
    from dispatch.loader import load
    from dispatch.module import Module
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "dispatch.device": "Device devices",
            "dispatch.loader": "load",
            "dispatch.module": "Module",
        },
    )
