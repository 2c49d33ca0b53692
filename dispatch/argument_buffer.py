"""The buffer that a kernel's arguments are handed over in."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dispatch import foreign
from dispatch.arguments import check_elements, pack_scalar, struct_code, takes_pointer
from dispatch.arrays import DeviceArray
from dispatch.context import Context
from dispatch.errors import ArgumentError
from dispatch.foreign import ArrayView
from dispatch.gpus import Device
from fatbin.formats.device.kernel_info import Param

#: Packs the arguments and returns True; or returns False if they are not of the kinds that it was made for.
_Filler = Callable[[Sequence[Any]], bool]


class _ArrayKind(NamedTuple):
    """All that the checks of a `DeviceArray` depend on. For any other argument, its type is enough."""

    dtype: object
    device: Device


class ArgumentBuffer:
    """The driver copies the arguments during the call, so one buffer serves every launch, under `lock`."""

    def __init__(self, params: tuple[Param, ...], context: Context) -> None:
        self._params = params
        self._context = context
        self.lock = threading.RLock()
        size = max((param.offset + param.size for param in params), default=0)
        self.data = bytearray(size or 1)
        self._pinned = ctypes.c_char.from_buffer(self.data)
        start = ctypes.addressof(self._pinned)
        self._pointers = (ctypes.c_void_p * len(params))(*(start + param.offset for param in params))
        #: The address of an array with a pointer to each argument, as cuLaunchKernel wants them.
        self.address = ctypes.addressof(self._pointers)
        #: Several times faster than `fill`, for arguments of the kinds that last passed its checks.
        self.fill_as_before: _Filler = lambda _: False
        self._fillers: dict[tuple[object, ...], _Filler] = {}

    def fill(self, args: Sequence[Any], kernel: object, stream: int) -> list[ArrayView | None]:
        """Check and pack `args`. Returns a view for each that is an array. `kernel` is for messages."""
        if len(args) != len(self._params):
            raise ArgumentError(f"{kernel} takes {len(self._params)} arguments, not {len(args)}")
        views = []
        for number, (param, value) in enumerate(zip(self._params, args, strict=True), 1):
            try:
                view = self._view(value, stream)
                packed = _pack_array(param, view) if view else pack_scalar(param, value)
            except ArgumentError as error:
                raise ArgumentError(f"argument {number} of {kernel} {error}") from None
            self.data[param.offset : param.offset + param.size] = packed
            views.append(view)
        self._remember(args)
        return views

    def fill_with_bytes(self, packed: bytes) -> None:
        size = len(self.data)
        self.data[:] = packed[:size].ljust(size, b"\0")

    def _view(self, value: Any, stream: int) -> ArrayView | None:
        ordinal = self._context.device.ordinal
        if isinstance(value, DeviceArray):
            if value.device.ordinal != ordinal:
                raise ArgumentError(f"is on device {value.device.ordinal}, and the module is on {ordinal}")
            return ArrayView(value.pointer, value.shape, value.dtype.str, value.nbytes, owner=value)
        if type(value) in (int, float) or hasattr(value, "__array_interface__"):
            return None
        view = foreign.view_of(value, stream)
        if view:
            foreign.check_reachable(view, self._context.driver, ordinal)
        return view

    def _remember(self, args: Sequence[Any]) -> None:
        kinds = tuple(_ArrayKind(arg.dtype, arg.device) if type(arg) is DeviceArray else type(arg) for arg in args)
        if kinds not in self._fillers:
            layout = self._layout_for(args)
            if layout is None:
                return
            self._fillers[kinds] = _specialise(kinds, layout, self.data)
        self.fill_as_before = self._fillers[kinds]

    def _layout_for(self, args: Sequence[Any]) -> struct.Struct | None:
        """None if `struct` alone cannot pack arguments of these kinds."""
        layout = "<"
        end = 0
        for param, value in zip(self._params, args, strict=True):
            code = "Q" if type(value) is DeviceArray else struct_code(param, value)
            if not code or param.offset < end:
                return None
            layout += f"{param.offset - end}x{code}"
            end = param.offset + param.size
        return struct.Struct(layout)


def _pack_array(param: Param, view: ArrayView) -> bytes:
    if not takes_pointer(param):
        raise ArgumentError("takes a value, not an array")
    check_elements(param, view.typestr)
    return view.pointer.to_bytes(8, "little")


_FILLER = """
def fill(args):
    try:
        [{names}] = args
        if {checks}:
            pack(buffer, 0, {values})
            return True
    except (ValueError, OverflowError, struct.error):
        pass
    return False
"""


def _specialise(kinds: Sequence[object], layout: struct.Struct, buffer: bytearray) -> _Filler:
    """The loop over the arguments, written out. Only their positions go into its source."""
    scope: dict[str, Any] = {"DeviceArray": DeviceArray, "struct": struct, "pack": layout.pack_into, "buffer": buffer}
    names = [f"arg{position}" for position in range(len(kinds))]
    checks = []
    values = []
    for name, kind in zip(names, kinds, strict=True):
        if isinstance(kind, _ArrayKind):
            scope[f"{name}_dtype"] = kind.dtype
            scope[f"{name}_device"] = kind.device
            checks += [
                f"type({name}) is DeviceArray",
                f"{name}.dtype == {name}_dtype",
                f"{name}.device is {name}_device",
            ]
            values.append(f"{name}.pointer")
        else:
            scope[f"{name}_type"] = kind
            checks.append(f"type({name}) is {name}_type")
            values.append(name)
    source = _FILLER.format(names=", ".join(names), checks=" and ".join(checks) or "True", values=", ".join(values))
    exec(source, scope)
    filler: _Filler = scope["fill"]
    return filler
