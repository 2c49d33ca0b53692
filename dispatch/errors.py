"""The errors of loading and launching."""

from __future__ import annotations

from fatbin.errors import FatbinError, InputError
from fatbin.targets.status import Status


class ArgumentError(InputError, TypeError):
    """A kernel was asked for by a name that it does not have, or launched with arguments that it does not take."""


class DriverError(FatbinError):
    """A driver call failed. `code` is its `CUresult`, or None if there was no driver to call."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = None if code is None else int(code)


class NoDeviceError(DriverError):
    """There is no driver, or it has no GPU to offer: the case in which a library falls back to the CPU."""


class NoImageError(FatbinError):
    """The bundle has no image that this device and driver take. `code` is the driver's error for the best of them."""

    def __init__(self, message: str, code: int = Status.NO_BINARY_FOR_GPU) -> None:
        super().__init__(message)
        self.code = int(code)
