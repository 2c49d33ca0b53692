"""Other libraries' arrays, through the protocols that they share: CuPy's, JAX's, Numba's and cuda.core's."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, NamedTuple

from dispatch.capture import is_capturing
from dispatch.context import Context
from dispatch.driver.session import Session
from dispatch.errors import ArgumentError
from dispatch.streams import LEGACY_STREAM
from fatbin.formats.buffers import divide_up

#: DLPack's kinds of device, its stream for a consumer that wants no ordering, and its codes for types.
_DLPACK_CUDA = 2
_DLPACK_PINNED = 3
_DLPACK_MANAGED = 13
_DLPACK_NO_ORDERING = -1
_DLPACK_FAMILIES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_DLPACK_OTHERS = {
    6: "bool",
    7: "float8_e3m4",
    8: "float8_e4m3",
    9: "float8_e4m3b11fnuz",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
}
_TYPESTR_FAMILIES = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
_POINTER_MEMORY_TYPE = 2
_POINTER_ON_DEVICE = 3
_POINTER_MANAGED = 8
_POINTER_DEVICE = 9
_HOST_MEMORY = 1


class ArrayView(NamedTuple):
    """Contiguous device memory that someone else owns."""

    pointer: int
    shape: tuple[int, ...]
    #: As NumPy and PyTorch name it: "float32", "bfloat16". It starts with "void" for a struct.
    element: str
    nbytes: int
    #: The stream on which its owner works, if the owner names one.
    stream: int | None = None
    #: What keeps the memory alive.
    owner: object = None
    #: Whether `pointer` is the host's address of pinned or managed memory.
    is_host_address: bool = False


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


def view_of(value: Any, context: Context, stream: int | None) -> ArrayView | None:
    """None if `value` is no array that a GPU can reach. `stream` is the caller's, if it gave one.

    Raises `ArgumentError` with a message that follows the parameter's name.
    """
    try:
        interface = _interface_of(value)
        if not interface and hasattr(value, "__array_interface__"):
            return _from_host(value, context.driver)
        # Before version 3 that interface names no stream, and DLPack does order the work.
        if hasattr(value, "__dlpack_device__") and (not interface or interface["version"] < 3):
            return _from_dlpack(value, context, stream)
        return _from_interface(interface, value) if interface else None
    except ArgumentError:
        raise
    except (BufferError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"is a {type(value).__name__} that would not lend its memory: {error}") from None


def _interface_of(value: Any) -> Any:
    try:
        return getattr(value, "__cuda_array_interface__", None)
    except KeyError:  # For a type that only DLPack can name, such as float8.
        if hasattr(value, "__dlpack_device__"):
            return None
        raise


def _from_host(value: Any, driver: Session) -> ArrayView | None:
    """A NumPy array may lie in pinned or managed memory."""
    interface = value.__array_interface__
    is_reachable = interface["shape"] and is_known_memory(driver, interface["data"][0])
    return _from_interface(interface, value)._replace(is_host_address=True) if is_reachable else None


def _from_interface(interface: dict[str, Any], owner: object) -> ArrayView:
    shape = tuple(interface["shape"])
    typestr = interface["typestr"]
    kind = typestr[1]
    itemsize = int(typestr[2:].partition("[")[0])
    if interface.get("mask") is not None:
        raise ArgumentError("is a masked array, and a kernel would not see its mask")
    check_contiguous(shape, interface.get("strides"), itemsize)
    is_float8 = kind == "f" and itemsize == 1
    if kind == "b":
        element = "bool"
    elif kind in _TYPESTR_FAMILIES and not is_float8:
        element = f"{_TYPESTR_FAMILIES[kind]}{itemsize * 8}"
    else:  # The interface has no words for bfloat16 or the kinds of float8, and a NumPy dtype has.
        element = getattr(getattr(owner, "dtype", None), "name", "void")
    pointer = interface["data"][0] or 0
    return ArrayView(pointer, shape, element, math.prod(shape) * itemsize, interface.get("stream"), owner)


def _from_dlpack(value: Any, context: Context, stream: int | None) -> ArrayView:
    device_type = value.__dlpack_device__()[0]
    if device_type not in (_DLPACK_CUDA, _DLPACK_PINNED, _DLPACK_MANAGED):
        raise ArgumentError("takes a device array, not a host array. Copy it to the GPU with dispatch.to_device")
    is_pinned = device_type == _DLPACK_PINNED
    # The capsule is only borrowed from: it keeps its name, and so frees the tensor itself.
    capsule = value.__dlpack__(stream=None if is_pinned else _consumer_stream(context, stream))
    tensor = _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))
    shape = tuple(tensor.shape[: tensor.ndim])
    if tensor.strides:  # They count elements, not bytes.
        check_contiguous(shape, tensor.strides[: tensor.ndim], 1)
    itemsize = divide_up(tensor.bits * tensor.lanes, 8)
    pointer = (tensor.data or 0) + tensor.byte_offset
    nbytes = math.prod(shape) * itemsize
    return ArrayView(pointer, shape, _dlpack_element(tensor), nbytes, owner=capsule, is_host_address=is_pinned)


def _consumer_stream(context: Context, stream: int | None) -> int:
    """The stream that DLPack's producer should make wait for it. No wait may cross the edge of a capture."""
    meets_a_capture = is_capturing(context.driver, stream) if stream else context.captures.is_under_way()
    return _DLPACK_NO_ORDERING if meets_a_capture else stream or LEGACY_STREAM


def _dlpack_element(tensor: _Tensor) -> str:
    if tensor.lanes != 1:
        return "void"
    if tensor.code in _DLPACK_FAMILIES:
        return f"{_DLPACK_FAMILIES[tensor.code]}{tensor.bits}"
    return _DLPACK_OTHERS.get(tensor.code, "void")


def check_contiguous(shape: Sequence[int], strides: Sequence[int] | None, step: int) -> None:
    """`step` is the size of an element, in the unit of `strides`."""
    if not strides or 0 in shape:
        return
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            raise ArgumentError(
                f"is not contiguous (shape {tuple(shape)}, strides {tuple(strides)}), and a kernel gets only its "
                "address. Pass a copy from .contiguous() or ascontiguousarray"
            )
        step *= length


def is_known_memory(driver: Session, address: int) -> bool:
    status, _ = driver.function("cuPointerGetAttribute")(_POINTER_MEMORY_TYPE, address)
    return not status


def as_device_sees_it(view: ArrayView, driver: Session, ordinal: int) -> ArrayView:
    """Raises if that device cannot reach the memory. Pinned and managed memory serve every device."""
    if not view.nbytes:
        return view
    status, device = driver.function("cuPointerGetAttribute")(_POINTER_DEVICE, view.pointer)
    if status:
        raise ArgumentError(f"points at {view.pointer:#x}, which is not memory that the driver knows")
    if view.is_host_address:  # Memory that was pinned in place may have another address on the device.
        return view._replace(pointer=driver.get("cuPointerGetAttribute", _POINTER_ON_DEVICE, view.pointer))
    if device == ordinal:
        return view
    is_pinned = driver.get("cuPointerGetAttribute", _POINTER_MEMORY_TYPE, view.pointer) == _HOST_MEMORY
    if not is_pinned and not driver.get("cuPointerGetAttribute", _POINTER_MANAGED, view.pointer):
        raise ArgumentError(f"is on device {device}, and the module is on {ordinal}")
    return view
