"""Arrays as other libraries present them."""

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
