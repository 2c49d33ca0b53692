"""The driver's status codes."""

from __future__ import annotations

from enum import IntEnum


class Status(IntEnum):
    """The values of `CUresult` that we give or act on, named as in cuda.h. The driver has many more."""

    SUCCESS = 0
    NOT_INITIALIZED = 3
    STUB_LIBRARY = 34
    #: The runtime's own, which the driver does not give.
    INSUFFICIENT_DRIVER = 35
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    NO_BINARY_FOR_GPU = 209
    INVALID_PTX = 218
    JIT_COMPILER_NOT_FOUND = 221
    UNSUPPORTED_PTX_VERSION = 222
    JIT_COMPILATION_DISABLED = 223
    INVALID_SOURCE = 300
    NOT_FOUND = 500
    NOT_SUPPORTED = 801
    SYSTEM_DRIVER_MISMATCH = 803
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804
