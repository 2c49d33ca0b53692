"""Load the image of a bundle that suits the GPU at hand, and launch its kernels. Importing touches no driver."""

import os
from typing import TYPE_CHECKING

from dispatch import hook
from dispatch.errors import ArgumentError, DriverError, NoDeviceError, NoImageError
from fatbin.support import lazy

__all__ = [
    "ArgumentError",
    "Device",
    "DeviceArray",
    "DriverError",
    "Finding",
    "Kernel",
    "Module",
    "NoDeviceError",
    "NoImageError",
    "Replayed",
    "Selection",
    "devices",
    "diagnose",
    "empty",
    "get_include",
    "load",
    "record",
    "replay_recording",
    "select",
    "synchronize",
    "to_device",
    "zeros",
]

if TYPE_CHECKING:
    from dispatch.arrays import DeviceArray, empty, to_device, zeros
    from dispatch.c_loader import get_include
    from dispatch.context import synchronize
    from dispatch.doctor import Finding, diagnose
    from dispatch.gpus import Device, devices
    from dispatch.loader import load
    from dispatch.module import Kernel, Module
    from dispatch.replay.controls import record
    from dispatch.replay.player import Replayed, replay_recording
    from dispatch.selection import Selection, select
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "dispatch.arrays": "DeviceArray empty to_device zeros",
            "dispatch.c_loader": "get_include",
            "dispatch.context": "synchronize",
            "dispatch.gpus": "Device devices",
            "dispatch.doctor": "Finding diagnose",
            "dispatch.loader": "load",
            "dispatch.module": "Kernel Module",
            "dispatch.replay.controls": "record",
            "dispatch.replay.player": "Replayed replay_recording",
            "dispatch.selection": "Selection select",
        },
    )


def _recorder_from_environment() -> hook.Interceptor | None:
    folder = os.environ.get("FATBIN_RECORD")
    if not folder:
        return None
    from dispatch.replay.controls import recorder_from_environment

    return recorder_from_environment(folder)


hook.interceptors.make_default = _recorder_from_environment
