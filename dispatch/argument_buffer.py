"""The buffer that a kernel's arguments are handed over in."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

from dispatch import foreign
from dispatch.arguments import guessed_type, pack_scalar, takes_pointer
from dispatch.arrays import DeviceArray, view_of_array
from dispatch.context import Context
from dispatch.errors import ArgumentError
from dispatch.foreign import ArrayView
from dispatch.pointees import check_elements
from dispatch.tensors import is_tensor, view_of_tensor
from dispatch.warm_filler import ArgumentKind, Filler, kind_of, make_filler
from fatbin.formats.device.kernel_info import Param
from fatbin.support.log import log


class ArgumentBuffer:
    """The driver copies the arguments during the call, so one buffer serves every launch, under `lock`."""

    def __init__(self, params: tuple[Param, ...], context: Context, kernel: object) -> None:
        """`kernel` is for messages."""
        self._params = params
        self._context = context
        self._kernel = kernel
        self.lock = threading.RLock()
        size = max((param.offset + param.size for param in params), default=0)
        self.data = bytearray(size or 1)
        self._pinned = ctypes.c_char.from_buffer(self.data)
        start = ctypes.addressof(self._pinned)
        self._pointers = (ctypes.c_void_p * len(params))(*(start + param.offset for param in params))
        #: The address of an array with a pointer to each argument, as cuLaunchKernel wants them.
        self.address = ctypes.addressof(self._pointers)
        #: Several times faster than `fill`, for arguments of the kinds that last passed its checks.
        self.fill_as_before: Filler = lambda args, given: None
        #: For each list of kinds that has passed.
        self._fillers: dict[tuple[ArgumentKind, ...], Filler | None] = {}

    def fill(self, args: Sequence[Any], stream: int | None) -> list[ArrayView | None]:
        """Check and pack `args`. Returns a view for each that is an array. `stream` is the caller's, if it gave one."""
        if len(args) != len(self._params):
            raise ArgumentError(f"{self._kernel} takes {len(self._params)} arguments, not {len(args)}")
        views = []
        for number, (param, value) in enumerate(zip(self._params, args, strict=True), 1):
            try:
                view = self._view(param, value, stream)
                packed = _pack_array(param, view) if view else pack_scalar(param, value)
            except ArgumentError as error:
                raise ArgumentError(f"argument {number} of {self._kernel} {error}") from None
            self.data[param.offset : param.offset + param.size] = packed
            views.append(view)
        kinds = tuple(map(kind_of, args))
        if kinds not in self._fillers:
            self._warn_of_guesses(args)
            # The protocols of other libraries' arrays have to be asked each time.
            can_be_warm = all(type(view.owner) is DeviceArray or is_tensor(view.owner) for view in views if view)
            self._fillers[kinds] = make_filler(self._params, args, self._context, self.data) if can_be_warm else None
        self.fill_as_before = self._fillers[kinds] or self.fill_as_before
        return views

    def fill_with_bytes(self, packed: bytes) -> None:
        size = len(self.data)
        self.data[:] = packed[:size].ljust(size, b"\0")

    def _view(self, param: Param, value: Any, stream: int | None) -> ArrayView | None:
        driver = self._context.driver
        ordinal = self._context.device.ordinal
        if type(value) in (int, float):
            return None
        if isinstance(value, DeviceArray):
            return view_of_array(value, self._context)
        if is_tensor(value):
            if not takes_pointer(param):
                raise ArgumentError("takes a value, not a tensor. For a tensor of one number, pass its .item()")
            view: ArrayView | None = view_of_tensor(value, ordinal)
        elif hasattr(value, "__array_interface__") and not takes_pointer(param):
            return None
        else:
            view = foreign.view_of(value, self._context, stream)
        return foreign.as_device_sees_it(view, driver, ordinal) if view else None

    def _warn_of_guesses(self, args: Sequence[Any]) -> None:
        guesses = []
        for number, (param, value) in enumerate(zip(self._params, args, strict=True), 1):
            guess = guessed_type(param, value)
            is_address = guess == "int64" and value > 0 and foreign.is_known_memory(self._context.driver, value)
            if guess and not is_address:
                guesses.append(f"argument {number} as {guess}")
        if guesses:
            log.warning(
                "%s: its image gives only the sizes of its parameters, so Python numbers go by their own type: %s. "
                "An integer that the kernel reads as a float is garbage, and so is the reverse. "
                "Say which is meant, as in numpy.float32(2) or ctypes.c_int32(2)",
                self._kernel,
                ", ".join(guesses),
            )


def _pack_array(param: Param, view: ArrayView) -> bytes:
    if not takes_pointer(param):
        raise ArgumentError("takes a value, not an array")
    check_elements(param, view.element)
    return view.pointer.to_bytes(8, "little")
