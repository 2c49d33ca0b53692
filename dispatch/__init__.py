"""Load the image of a bundle that suits the GPU at hand, and launch its kernels. Importing touches no driver."""

from typing import TYPE_CHECKING

from dispatch.errors import ArgumentError, DriverError, NoDeviceError, NoImageError
from fatbin import lazy

__all__ = [
    "ArgumentError",
    "Device",
    "DeviceArray",
    "DriverError",
    "Kernel",
    "Module",
    "NoDeviceError",
    "NoImageError",
    "devices",
    "empty",
    "load",
    "synchronize",
    "to_device",
    "zeros",
]

if TYPE_CHECKING:
    from dispatch.arrays import DeviceArray, empty, to_device, zeros
    from dispatch.context import synchronize
    from dispatch.device import Device, devices
    from dispatch.kernel import Kernel
    from dispatch.loader import load
    from dispatch.module import Module
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "dispatch.arrays": "DeviceArray empty to_device zeros",
            "dispatch.context": "synchronize",
            "dispatch.device": "Device devices",
            "dispatch.kernel": "Kernel",
            "dispatch.loader": "load",
            "dispatch.module": "Module",
        },
    )
