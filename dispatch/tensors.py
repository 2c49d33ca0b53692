"""PyTorch's tensors. The array protocols would refuse one that requires grad, and do not name its current stream."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from dispatch.errors import ArgumentError
from dispatch.foreign import ArrayView, check_contiguous
from dispatch.streams import LEGACY_STREAM, pytorch_stream


def is_tensor(value: object) -> bool:
    """We never import PyTorch: a program that has a tensor has done so."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def view_of_tensor(tensor: Any, ordinal: int) -> ArrayView:
    """`ordinal` is the launch's device. Raises `ArgumentError` with a message that follows the parameter's name."""
    if not tensor.is_cuda and not (tensor.is_cpu and tensor.is_pinned()):
        raise ArgumentError(f"is a tensor on {tensor.device}. Move it with .cuda(), or pin it with .pin_memory()")
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise ArgumentError("is a sparse or nested tensor. Pass its values, or a dense copy")
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentError(
            "is a conjugated or negated view, and its memory has the values from before that. "
            "Pass a copy from .resolve_conj().resolve_neg()"
        )
    shape = tuple(tensor.shape)
    check_contiguous(shape, tensor.stride(), 1)
    pointer = _address_of(tensor)
    element = str(tensor.dtype).removeprefix("torch.")
    nbytes = tensor.numel() * tensor.element_size()
    stream = pytorch_stream(ordinal) or LEGACY_STREAM
    return ArrayView(pointer, shape, element, nbytes, stream, owner=tensor, is_host_address=tensor.is_cpu)


def _address_of(tensor: Any) -> int:
    with suppress(RuntimeError):
        pointer: int = tensor.data_ptr()
        if not tensor.numel() or pointer > tensor.storage_offset() * tensor.element_size():
            return pointer
    raise ArgumentError(
        f"is a {type(tensor).__name__} with no memory of its own: it wraps other tensors, is being traced, or its "
        "storage has been freed. Pass the tensor that holds the data, or launch from a torch.library.custom_op"
    )
