"""The driver's status codes."""

from __future__ import annotations

from enum import IntEnum


class Status(IntEnum):
    """The values of `CUresult` that we give or act on, named as in cuda.h. The driver has many more."""

    SUCCESS = 0
    INVALID_VALUE = 1
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    STUB_LIBRARY = 34
    #: The runtime's own, which the driver does not give.
    INSUFFICIENT_DRIVER = 35
    NO_DEVICE = 100
    INVALID_DEVICE = 101
    INVALID_IMAGE = 200
    INVALID_CONTEXT = 201
    NO_BINARY_FOR_GPU = 209
    INVALID_PTX = 218
    JIT_COMPILER_NOT_FOUND = 221
    UNSUPPORTED_PTX_VERSION = 222
    JIT_COMPILATION_DISABLED = 223
    INVALID_SOURCE = 300
    INVALID_HANDLE = 400
    NOT_FOUND = 500
    CONTEXT_IS_DESTROYED = 709
    COOPERATIVE_LAUNCH_TOO_LARGE = 720
    NOT_SUPPORTED = 801
    SYSTEM_NOT_READY = 802
    SYSTEM_DRIVER_MISMATCH = 803
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804
    STREAM_CAPTURE_UNSUPPORTED = 900
    STREAM_CAPTURE_IMPLICIT = 906
    INVALID_CLUSTER_SIZE = 912
