"""A loaded module: its kernels and its variables."""

from __future__ import annotations

import re
import weakref
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dispatch.arrays import DeviceArray
from dispatch.context import Context
from dispatch.device import Device
from dispatch.errors import ArgumentError
from dispatch.kernel import Kernel
from dispatch.parameters import Parameters
from fatbin.errors import FatbinError
from fatbin.formats.bundle import Bundle
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import Image
from fatbin.formats.device.kernel_info import Param
from fatbin.formats.elf import MAGIC

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

_LISTED = 8


class Module:
    """One `image` of a `bundle`, loaded into one context. It is unloaded when it and all its kernels are gone."""

    def __init__(self, handle: int, context: Context, bundle: Bundle, image: Image, code: bytes) -> None:
        self.handle, self.bundle, self.image = handle, bundle, image
        self._context, self._code = context, code
        self._loaded = True
        #: The types that variables have been asked for with, which a recording compares them by.
        self._variable_types: dict[str, np.dtype[Any]] = {}
        #: What each kernel is made of. A kernel itself refers to its module, which would then outlive its last use.
        self._kernels: dict[str, tuple[str, int, Parameters]] = {}
        self._finalizer = weakref.finalize(self, context.release, "cuModuleUnload", handle)
        self._finalizer.atexit = False

    @property
    def device(self) -> Device:
        return self._context.device

    def kernel(self, name: str) -> Kernel:
        """By its symbol, or by as much of its C++ name as is unique: `fill`, `::fill`, `ns::fill<float>`."""
        if not self._loaded:
            raise self._unloaded()
        if name not in self._kernels:
            symbol = self._find("kernel", name, self._signatures)
            with self._context.entered() as driver:
                handle = driver.get("cuModuleGetFunction", self.handle, symbol.encode())
            self._kernels[name] = symbol, handle, Parameters(self._params(symbol), self._context)
        return Kernel(self, *self._kernels[name])

    def variable(self, name: str, dtype: DTypeLike = "uint8") -> DeviceArray:
        """A `__device__` or `__constant__` variable, as an array of `dtype` that shares its memory."""
        import numpy as np

        if not self._loaded:
            raise self._unloaded()
        symbol, element = self._find("variable", name, Cubin(self._cubin).variables()), np.dtype(dtype)
        with self._context.entered() as driver:
            address, size = driver.call("cuModuleGetGlobal", self.handle, symbol.encode())
        if not element.itemsize or size % element.itemsize:
            raise ArgumentError(f"{name} has {size} bytes, which is no whole number of {element}")
        if element.itemsize > 1:
            self._variable_types[symbol] = element
        return DeviceArray(int(address), (size // element.itemsize,), element, self._context, owner=self)

    def to_cuda_core(self) -> Any:
        """The same code as a `cuda.core.ObjectCode`. cuda.core loads its own copy, with its own variables."""
        try:
            from cuda.core import ObjectCode
        except ImportError as error:
            raise FatbinError(f"cannot import cuda.core ({error}); install the cuda-core package") from None
        return ObjectCode.from_cubin(self._cubin)

    def unload(self) -> None:
        """Unload it now. Its kernels and variables can no longer be used."""
        self._loaded = False
        self._finalizer()

    def __enter__(self) -> Module:
        return self

    def __exit__(self, *_: object) -> None:
        self.unload()

    def __repr__(self) -> str:
        return f"<Module {self.bundle.name}: {self.image.target} on device {self.device.ordinal}>"

    @property
    def _cubin(self) -> bytes:
        if not self._code.startswith(MAGIC):
            raise FatbinError(
                f"this needs a cubin, and the driver's linker made none of {self.bundle.name}; build it for "
                f"{self.device.gpu.target}"
            )
        return self._code

    def _unloaded(self) -> ArgumentError:
        return ArgumentError(f"{self.bundle.name} has been unloaded; load it again")

    @cached_property
    def _signatures(self) -> dict[str, tuple[Param, ...]]:
        record = self.image._record
        return dict(record.signatures) if record else {kernel.name: kernel.params for kernel in self.image.kernels}

    def _params(self, symbol: str) -> tuple[Param, ...]:
        """Another compiler's cubin knows only the sizes, but PTX beside it knows a float from an integer."""
        params = self._signatures[symbol]
        if self.image.kind == "cubin" and any(param.type == "unknown" for param in params):
            for image in self.bundle.images:
                for kernel in image.kernels if image.kind == "ptx" else ():
                    if kernel.name == symbol and [p[:2] for p in kernel.params] == [p[:2] for p in params]:
                        return kernel.params
        return params

    def _find(self, what: str, name: str, symbols: Collection[str]) -> str:
        if name in symbols:
            return name
        from fatbin.formats.device.demangle import demangle

        wanted = name.replace(" ", "")
        found = [symbol for symbol in symbols if wanted in _spellings(symbol)]
        if len(found) == 1:
            return found[0]
        listed = [demangle(symbol) for symbol in sorted(found or symbols)]
        names = "; ".join(listed[:_LISTED]) + f"; and {len(listed) - _LISTED} more" * (len(listed) > _LISTED)
        if found:
            raise ArgumentError(f"{name!r} names several {what}s of {self.bundle.name}: {names}. Give more of the name")
        raise ArgumentError(f"{self.bundle.name} has no {what} {name!r}; it has {names or 'none'}")


def _spellings(symbol: str) -> set[str]:
    """With and without its parameters, its template arguments and its namespaces; and with no blanks."""
    from fatbin.formats.device.demangle import demangle, split_signature

    signature = demangle(symbol).removeprefix("void ")
    name = split_signature(signature)[0]
    whole = {signature, name, name.partition("<")[0]}
    return {
        form.replace(" ", "")
        for text in whole
        for form in (text, f"::{text}", re.sub(r"^(\w+::|\(anonymous namespace\)::)+", "", text))
    }
