"""Arrays as other libraries present them."""

import sys
from types import SimpleNamespace

import numpy as np


class Lent:
    """Someone else's array, known only through __cuda_array_interface__."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


class Packed:
    """Someone else's array, known only through DLPack. NumPy writes the capsule."""

    def __init__(self, array, view=lambda same: same):
        interface = {**array.__cuda_array_interface__, "version": 3}
        self.array, self.streams = array, []
        self._never_read = view(np.asarray(SimpleNamespace(__array_interface__=interface)))

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self._never_read.__dlpack__()


class Tensor:
    """As much of a contiguous PyTorch tensor as `dispatch` uses. tests/hardware/test_pytorch.py has real ones."""

    is_cuda = True
    is_cpu = False
    is_nested = False
    layout = "strided"

    def __init__(self, array):
        self.array = array
        self.shape = array.shape
        self.dtype = sys.intern(f"torch.{array.dtype}")

    def data_ptr(self):
        return self.array.pointer

    def get_device(self):
        return self.array.device.ordinal

    def numel(self):
        return self.array.size

    def element_size(self):
        return self.array.dtype.itemsize

    def storage_offset(self):
        return 0

    def stride(self):
        return None

    def is_contiguous(self):
        return True

    def is_conj(self):
        return False

    def is_neg(self):
        return False


def import_stand_in_for_pytorch():
    """Only for a test's own child process. Set `current_stream` on what it returns."""
    torch = SimpleNamespace(Tensor=Tensor, strided="strided", current_stream=0)
    torch.cuda = SimpleNamespace(is_initialized=lambda: True)
    torch._C = SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: torch.current_stream)
    sys.modules["torch"] = torch
    return torch


class Stream:
    """Some library's object for a stream."""

    def __init__(self, handle):
        self.cuda_stream = handle
