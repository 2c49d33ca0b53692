"""Packing arguments of the kinds that have passed a kernel's checks before, with the loop over them written out."""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dispatch.arguments import pack_scalar, struct_code
from dispatch.arrays import DeviceArray
from dispatch.context import Context
from dispatch.streams import pytorch_stream, side_streams
from dispatch.tensors import is_tensor
from fatbin.formats.device.kernel_info import Param

#: Takes the arguments, and the caller's stream or None. It packs them and returns the stream to launch on; or it
#: returns None, if they are of other kinds than it was made for, or have to be ordered with another stream.
Filler = Callable[[Sequence[Any], int | None], int | None]
#: An argument's type; and its dtype, if it is a `DeviceArray` or a tensor.
ArgumentKind = tuple[type, object]

_SOURCE = """
def fill(args, given):
    try:
        [{names}] = args
        if {checks} and not ({needs_ordering}):
            pack(buffer, 0, {values})
            return {stream}
    except (TypeError, ValueError, OverflowError, RuntimeError, struct.error):
        pass
    return None
"""
#: When `ordering.plan_streams` has more to do than to take one stream: with no tensors, with tensors alone, and with
#: a `DeviceArray` beside them.
_NO_TENSORS = "given is None and ('torch' in modules or 'cupy' in modules) and side_streams(ordinal)"
_TENSORS = "given is not None and given != pytorch_stream(ordinal)"
_MIXED = "(given or 0) != pytorch_stream(ordinal)"
_ARRAY_CHECKS = "({0}.dtype is {0}_dtype or {0}.dtype == {0}_dtype) and {0}._context is context"
#: A view of storage that has been freed has an address all the same: its offset.
_TENSOR_CHECKS = (
    "{0}.dtype is {0}_dtype and {0}.is_cuda and {0}.get_device() == ordinal and {0}.is_contiguous()"
    " and not ({0}.is_nested or {0}.is_conj() or {0}.is_neg())"
    " and ({0}_pointer := {0}.data_ptr()) > {0}.storage_offset() * {0}_itemsize"
)


def kind_of(value: Any) -> ArgumentKind:
    given = type(value)
    has_elements = given is DeviceArray or (given not in (int, float) and is_tensor(value))
    return given, value.dtype if has_elements else None


def make_filler(params: Sequence[Param], args: Sequence[Any], context: Context, buffer: bytearray) -> Filler | None:
    """Each of `args` is a `DeviceArray`, a tensor or a value. Only their positions go into the source."""
    scope: dict[str, Any] = {
        "struct": struct,
        "buffer": buffer,
        "context": context,
        "ordinal": context.device.ordinal,
        "modules": sys.modules,
        "pack_scalar": pack_scalar,
        "pytorch_stream": pytorch_stream,
        "side_streams": side_streams,
    }
    names = [f"arg{position}" for position in range(len(args))]
    packings = [_packing(name, param, value, scope) for name, param, value in zip(names, params, args, strict=True)]
    layout = _layout(params, [packing.code for packing in packings])
    if layout is None:
        return None
    scope["pack"] = layout.pack_into
    has_tensors = any(map(is_tensor, args))
    with_tensors = _MIXED if any(type(value) is DeviceArray for value in args) else _TENSORS
    source = _SOURCE.format(
        stream="pytorch_stream(ordinal)" if has_tensors else "given or 0",
        needs_ordering=with_tensors if has_tensors else _NO_TENSORS,
        names=", ".join(names),
        checks=" and ".join(packing.check for packing in packings) or "True",
        values=", ".join(packing.value for packing in packings),
    )
    exec(source, scope)
    filler: Filler = scope["fill"]
    return filler


class _Packing(NamedTuple):
    """For one argument: its code for `struct`, and the source of its check and of what is packed."""

    code: str
    check: str
    value: str


def _packing(name: str, param: Param, value: Any, scope: dict[str, Any]) -> _Packing:
    """What its source refers to is added to `scope`."""
    scope[f"{name}_type"], scope[f"{name}_dtype"] = kind_of(value)
    same_type = f"type({name}) is {name}_type"
    if type(value) is DeviceArray:
        return _Packing("Q", f"{same_type} and {_ARRAY_CHECKS.format(name)}", f"{name}.pointer")
    if is_tensor(value):
        scope[f"{name}_itemsize"] = value.element_size()
        return _Packing("Q", f"{same_type} and {_TENSOR_CHECKS.format(name)}", f"{name}_pointer")
    if code := struct_code(param, value):
        return _Packing(code, same_type, name)
    scope[f"{name}_param"] = param
    return _Packing(f"{param.size}s", same_type, f"pack_scalar({name}_param, {name})")


def _layout(params: Sequence[Param], codes: Sequence[str]) -> struct.Struct | None:
    """None if the parameters do not lie in their order."""
    layout = "<"
    end = 0
    for param, code in zip(params, codes, strict=True):
        if param.offset < end:
            return None
        layout += f"{param.offset - end}x{code}"
        end = param.offset + param.size
    return struct.Struct(layout)
