"""The buffer that a kernel's arguments are handed over in."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

from dispatch import foreign
from dispatch.arguments import check_elements, pack_scalar, struct_code, takes_pointer
from dispatch.arrays import DeviceArray
from dispatch.context import Context
from dispatch.errors import ArgumentError
from dispatch.foreign import View
from fatbin.formats.device.kernel_info import Param

Filler = Callable[[Sequence[Any]], bool]


class Parameters:
    """The driver copies the arguments during the call, so one buffer serves every launch, under `lock`."""

    def __init__(self, params: tuple[Param, ...], context: Context) -> None:
        self.params, self._context = params, context
        self.lock = threading.RLock()
        self.buffer = bytearray(max((param.offset + param.size for param in params), default=0) or 1)
        self._pinned = ctypes.c_char.from_buffer(self.buffer)
        self._pointers = (ctypes.c_void_p * len(params))(*(ctypes.addressof(self._pinned) + p.offset for p in params))
        self.address = ctypes.addressof(self._pointers)
        #: Packs arguments of the types that `fill` last passed, several times faster. False leaves them to `fill`.
        self.fill_as_before: Filler = lambda _: False
        self._fillers: dict[tuple[object, ...], Filler] = {}

    def fill(self, args: Sequence[Any], kernel: object, stream: int) -> list[View | None]:
        """Check and pack `args`. Returns a view for each that is an array."""
        if len(args) != len(self.params):
            raise ArgumentError(f"{kernel} takes {len(self.params)} arguments, not {len(args)}")
        views = []
        for number, (param, value) in enumerate(zip(self.params, args, strict=True), 1):
            try:
                views.append(view := self._view(param, value, stream))
                packed = view.pointer.to_bytes(8, "little") if view else pack_scalar(param, value)
            except ArgumentError as error:
                raise ArgumentError(f"argument {number} of {kernel} {error}") from None
            self.buffer[param.offset : param.offset + param.size] = packed
        self._remember(args)
        return views

    def _view(self, param: Param, value: Any, stream: int) -> View | None:
        ordinal = self._context.device.ordinal
        if isinstance(value, DeviceArray):
            if value.device.ordinal != ordinal:
                raise ArgumentError(f"is on device {value.device.ordinal}, and the module is on {ordinal}")
            view = View(value.pointer, value.shape, value.dtype.str, value.nbytes, None, value)
        else:
            is_value = type(value) in (int, float) or hasattr(value, "__array_interface__")
            if is_value or not (lent := foreign.view_of(value, stream)):
                return None
            foreign.check_reachable(view := lent, self._context.driver, ordinal)
        if not takes_pointer(param):
            raise ArgumentError("takes a value, not an array")
        check_elements(param, view.typestr)
        return view

    def _remember(self, args: Sequence[Any]) -> None:
        kinds = tuple(value._kind if type(value) is DeviceArray else type(value) for value in args)
        if kinds not in self._fillers:
            layout, end = "<", 0
            for param, value in zip(self.params, args, strict=True):
                code = "Q" if type(value) is DeviceArray else struct_code(param, value)
                if not code or param.offset < end:
                    return
                layout, end = f"{layout}{param.offset - end}x{code}", param.offset + param.size
            self._fillers[kinds] = _specialise(kinds, struct.Struct(layout), self.buffer)
        self.fill_as_before = self._fillers[kinds]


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


def _specialise(kinds: Sequence[object], layout: struct.Struct, buffer: bytearray) -> Filler:
    """The loop over the arguments, written out. Only their positions go into its source."""
    checks, values = [], []
    for n, kind in enumerate(kinds):
        is_array = isinstance(kind, str)
        checks.append(f"type(a{n}) is DeviceArray and a{n}._kind == k{n}" if is_array else f"type(a{n}) is k{n}")
        values.append(f"a{n}.pointer" if is_array else f"a{n}")
    names = ", ".join(f"a{n}" for n in range(len(kinds)))
    scope: dict[str, Any] = {f"k{n}": kind for n, kind in enumerate(kinds)}
    scope |= {"DeviceArray": DeviceArray, "struct": struct, "pack": layout.pack_into, "buffer": buffer}
    exec(_FILLER.format(names=names, checks=" and ".join(checks) or "True", values=", ".join(values)), scope)
    filler: Filler = scope["fill"]
    return filler
