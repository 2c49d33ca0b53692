"""Packing arguments of the kinds that have passed a kernel's checks before, with the loop over them written out."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dispatch.arguments import struct_code
from dispatch.arrays import DeviceArray
from dispatch.context import Context
from dispatch.streams import pytorch_stream
from dispatch.tensors import is_tensor
from fatbin.formats.device.kernel_info import Param

#: Takes the arguments, and the caller's stream or None. It packs them and returns the stream to launch on; or it
#: returns None, if they are of other kinds than it was made for, or have to be ordered with another stream.
Filler = Callable[[Sequence[Any], int | None], int | None]

_SOURCE = """
def fill(args, given):
    stream = {own_stream}
    if {is_on_another_stream}:
        return None
    try:
        [{names}] = args
        if {checks}:
            pack(buffer, 0, {values})
            return stream
    except (ValueError, OverflowError, RuntimeError, struct.error):
        pass
    return None
"""
_ARRAY_CHECKS = "({0}.dtype is {0}_dtype or {0}.dtype == {0}_dtype) and {0}._context is context"
_TENSOR_CHECKS = (
    "{0}.dtype is {0}_dtype and {0}.is_cuda and {0}.get_device() == ordinal and {0}.is_contiguous()"
    " and not ({0}.is_nested or {0}.is_conj() or {0}.is_neg()) and ({0}_pointer := {0}.data_ptr())"
)


class ArgumentKind(NamedTuple):
    type: type
    #: Only for a `DeviceArray` or a tensor.
    dtype: object = None


def kind_of(value: Any) -> ArgumentKind:
    has_elements = type(value) is DeviceArray or is_tensor(value)
    return ArgumentKind(type(value), value.dtype if has_elements else None)


def make_filler(params: Sequence[Param], args: Sequence[Any], context: Context, buffer: bytearray) -> Filler | None:
    """None if arguments of these kinds need more than `struct` to pack them. Only positions go into the source."""
    layout = _layout_for(params, args)
    has_tensors = any(map(is_tensor, args))
    has_arrays = any(type(value) is DeviceArray for value in args)
    if layout is None or (has_tensors and has_arrays):  # Those two may be on different streams.
        return None
    scope: dict[str, Any] = {
        "struct": struct,
        "pack": layout.pack_into,
        "buffer": buffer,
        "context": context,
        "ordinal": context.device.ordinal,
        "pytorch_stream": pytorch_stream,
    }
    names = [f"arg{position}" for position in range(len(args))]
    checks = []
    values = []
    for name, value in zip(names, args, strict=True):
        scope[f"{name}_type"], scope[f"{name}_dtype"] = kind_of(value)
        checks.append(f"type({name}) is {name}_type")
        if type(value) is DeviceArray:
            checks.append(_ARRAY_CHECKS.format(name))
            values.append(f"{name}.pointer")
        elif is_tensor(value):
            checks.append(_TENSOR_CHECKS.format(name))
            values.append(f"{name}_pointer")
        else:
            values.append(name)
    source = _SOURCE.format(
        names=", ".join(names),
        checks=" and ".join(checks) or "True",
        values=", ".join(values),
        own_stream="pytorch_stream(ordinal)" if has_tensors else "given or 0",
        is_on_another_stream="given not in (None, stream)" if has_tensors else "False",
    )
    exec(source, scope)
    filler: Filler = scope["fill"]
    return filler


def _layout_for(params: Sequence[Param], args: Sequence[Any]) -> struct.Struct | None:
    layout = "<"
    end = 0
    for param, value in zip(params, args, strict=True):
        code = "Q" if type(value) is DeviceArray or is_tensor(value) else struct_code(param, value)
        if not code or param.offset < end:
            return None
        layout += f"{param.offset - end}x{code}"
        end = param.offset + param.size
    return struct.Struct(layout)
