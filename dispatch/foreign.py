"""Other libraries' arrays and streams: PyTorch's, CuPy's, JAX's, Numba's and cuda.core's."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

from dispatch.driver.session import Session
from dispatch.errors import ArgumentError
from fatbin.formats.buffers import divide_up

#: CU_STREAM_LEGACY. Both protocols use it for the default stream, because 0 would be ambiguous.
LEGACY_STREAM = 1
_DLPACK_CUDA = 2
_DLPACK_MANAGED = 13
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_DLPACK_BFLOAT = 4
_POINTER_MEMORY_TYPE = 2
_POINTER_MANAGED = 8
_POINTER_DEVICE = 9
_HOST_MEMORY = 1
_EVENT_NO_TIMING = 2


class ArrayView(NamedTuple):
    """Contiguous device memory that someone else owns."""

    pointer: int
    shape: tuple[int, ...]
    #: As NumPy spells it, "<f4"; or "bfloat16".
    typestr: str
    nbytes: int
    #: The stream on which its owner may have work pending, if the owner has not ordered that for us.
    stream: int | None = None
    #: What keeps the memory alive.
    owner: object = None


class _Tensor(ctypes.Structure):
    """DLTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def stream_handle(stream: Any) -> int:
    """The CUstream of any library's stream object, or of a number."""
    handle = _unwrap_stream(stream)
    if isinstance(handle, c_void_p):
        handle = handle.value or 0
    is_integer = hasattr(handle, "__int__") and not isinstance(handle, float | bool)
    if not is_integer or not 0 <= int(handle) < 2**64:
        raise ArgumentError(f"stream={stream!r:.60}: give a CUstream's value, or a PyTorch, CuPy or cuda.core stream")
    return int(handle)


def _unwrap_stream(stream: Any) -> Any:
    if protocol := getattr(stream, "__cuda_stream__", None):
        version_and_handle = protocol() if callable(protocol) else protocol
        return version_and_handle[1]
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            return getattr(stream, name)
    return stream


def view_of(value: Any, stream: int) -> ArrayView | None:
    """None if `value` is no array. Raises `ArgumentError` with a message that follows the parameter's name."""
    try:
        interface = _interface_of(value)
        # Before version 3 that interface names no stream. PyTorch's is such, and its DLPack does order the work.
        if hasattr(value, "__dlpack_device__") and (not interface or interface["version"] < 3):
            return _from_dlpack(value, stream)
        return _from_interface(interface, value) if interface else None
    except ArgumentError:
        raise
    except (BufferError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"is a {type(value).__name__} that would not lend its memory: {error}") from None


def _interface_of(value: Any) -> Any:
    try:
        return getattr(value, "__cuda_array_interface__", None)
    except KeyError:  # PyTorch's, for a type that only DLPack can name, such as float8.
        if hasattr(value, "__dlpack_device__"):
            return None
        raise


def _from_interface(interface: dict[str, Any], owner: object) -> ArrayView:
    shape = tuple(interface["shape"])
    typestr = interface["typestr"]
    itemsize = int(typestr[2:].partition("[")[0])
    if interface.get("mask") is not None:
        raise ArgumentError("is a masked array, and a kernel would not see its mask")
    _check_contiguous(shape, interface.get("strides"), itemsize)
    pointer = interface["data"][0] or 0
    return ArrayView(pointer, shape, typestr, math.prod(shape) * itemsize, interface.get("stream"), owner)


def _from_dlpack(value: Any, stream: int) -> ArrayView:
    if value.__dlpack_device__()[0] not in (_DLPACK_CUDA, _DLPACK_MANAGED):
        raise ArgumentError("takes a device array, not a host array. Copy it to the GPU with dispatch.to_device")
    # The capsule is only borrowed from: it keeps its name, and so frees the tensor itself.
    capsule = value.__dlpack__(stream=stream or LEGACY_STREAM)
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:  # They count elements, not bytes.
        _check_contiguous(shape, tensor.strides[: tensor.ndim], 1)
    itemsize = divide_up(tensor.bits * tensor.lanes, 8)
    pointer = (tensor.data or 0) + tensor.byte_offset
    return ArrayView(pointer, shape, _dlpack_typestr(tensor, itemsize), math.prod(shape) * itemsize, owner=capsule)


def _dlpack_typestr(tensor: _Tensor, itemsize: int) -> str:
    if tensor.code == _DLPACK_BFLOAT and itemsize == 2:
        return "bfloat16"
    kind = _DLPACK_KINDS.get(tensor.code, "V") if tensor.lanes == 1 else "V"
    return f"<{kind}{itemsize}"


def _check_contiguous(shape: Sequence[int], strides: Sequence[int] | None, step: int) -> None:
    if not strides or 0 in shape:
        return
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            raise ArgumentError(
                f"is not contiguous (shape {tuple(shape)}, strides {tuple(strides)}), and a kernel gets only its "
                "address. Pass a copy from .contiguous() or ascontiguousarray"
            )
        step *= length


def check_reachable(view: ArrayView, driver: Session, ordinal: int) -> None:
    """Pinned and managed memory serve every device."""
    if not view.nbytes:
        return
    status, device = driver.function("cuPointerGetAttribute")(_POINTER_DEVICE, view.pointer)
    if status:
        raise ArgumentError(f"points at {view.pointer:#x}, which is not memory that the driver knows")
    if device == ordinal:
        return
    is_pinned = driver.get("cuPointerGetAttribute", _POINTER_MEMORY_TYPE, view.pointer) == _HOST_MEMORY
    if not is_pinned and not driver.get("cuPointerGetAttribute", _POINTER_MANAGED, view.pointer):
        raise ArgumentError(f"is on device {device}, and the module is on {ordinal}")


def order(driver: Session, first: int, then: int) -> None:
    """Make what is put on stream `then` from now on wait for what is on `first`. The host does not wait."""
    if (first or LEGACY_STREAM) == (then or LEGACY_STREAM):
        return
    event = driver.get("cuEventCreate", _EVENT_NO_TIMING)
    try:
        driver.call("cuEventRecord", event, first)
        driver.call("cuStreamWaitEvent", then, event, 0)
    finally:
        driver.function("cuEventDestroy")(event)
