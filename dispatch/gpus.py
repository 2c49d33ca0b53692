"""The devices that the driver shows. Asking about them makes no context."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from dispatch.driver.session import session
from dispatch.errors import ArgumentError, NoDeviceError
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.status import Status
from fatbin.targets.target import Version

_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76


class Device(NamedTuple):
    """`ordinal` counts as CUDA_VISIBLE_DEVICES does. `gpu` has its name, capability and driver."""

    ordinal: int
    gpu: Gpu

    def __str__(self) -> str:
        return f"device {self.ordinal}, {self.gpu}"


def devices() -> list[Device]:
    """Every visible device. Raises `NoDeviceError` if there is no driver or it sees none."""
    return [_describe(ordinal) for ordinal in range(session().get("cuDeviceGetCount"))]


def current_ordinal() -> int | None:
    """The device of the caller's current context. None if it has none, or the driver has forgotten that one."""
    status, ordinal = session().function("cuCtxGetDevice")()
    if status in (Status.INVALID_CONTEXT, Status.CONTEXT_IS_DESTROYED):
        return None
    if status:
        raise session().error("cuCtxGetDevice", status)
    return int(ordinal)


def find_device(device: int | Device | None) -> Device:
    """With None: the device of the caller's current context, or else the first."""
    driver = session()
    if device is None:
        return _describe(current_ordinal() or 0)
    ordinal = device.ordinal if isinstance(device, Device) else device
    count = driver.get("cuDeviceGetCount")
    if not isinstance(ordinal, int):
        raise ArgumentError(f"device={device!r}: give its number, such as 0, or one of dispatch.devices()")
    if not 0 <= ordinal < count:
        shown = "only device 0" if count == 1 else f"devices 0 to {count - 1}"
        raise NoDeviceError(f"there is no device {ordinal!r}: the driver shows {shown}", Status.INVALID_DEVICE)
    return _describe(ordinal)


@cache
def _describe(ordinal: int) -> Device:
    driver = session()
    handle = driver.get("cuDeviceGet", ordinal)
    status, name = driver.binding.device_name(handle)
    if status:
        raise driver.error("cuDeviceGetName", status)
    major, minor = (driver.get("cuDeviceGetAttribute", key, handle) for key in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR))
    # The CUDA version, not the branch: the forward-compatibility package changes one and not the other.
    return Device(ordinal, Gpu(name.decode("utf-8", "replace"), Version(major, minor), Driver.for_cuda(driver.version)))
