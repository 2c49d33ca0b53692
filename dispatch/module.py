"""`Module` and `Kernel`, as users see them. Every member here is public for good.

Our own code works on `LoadedModule` and `LoadedKernel`, which are free to change.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dispatch.arrays import DeviceArray
from dispatch.device_memory import DeviceMemory
from dispatch.errors import ArgumentError
from dispatch.gpus import Device
from dispatch.kernel import LoadedKernel, Shape
from dispatch.loaded_module import LoadedModule
from fatbin.errors import FatbinError
from fatbin.formats.bundle import Bundle, public_image

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


class Module:
    """One `image` of a `bundle`, loaded into one context. It is unloaded when it and all its kernels are gone.

    Once a launch of it has been captured in a graph, only `unload` unloads it.
    """

    def __init__(self, loaded: LoadedModule, bundle: Bundle) -> None:
        self.handle = loaded.handle
        self.bundle = bundle
        self.image = public_image(bundle, loaded.image)
        self._loaded = loaded
        #: A `Kernel` refers to this module, so keeping those would keep it loaded after its last use.
        self._kernels: dict[str, LoadedKernel] = {}

    @property
    def device(self) -> Device:
        return self._loaded.context.device

    def kernel(self, name: str) -> Kernel:
        """By its symbol, or by as much of its C++ name as is unique: `fill`, `::fill`, `ns::fill<float>`."""
        self._loaded.check_loaded()
        if name not in self._kernels:
            self._kernels[name] = LoadedKernel(self._loaded, name)
        return Kernel(self._kernels[name], self)

    def variable(self, name: str, dtype: DTypeLike = "uint8") -> DeviceArray:
        """A `__device__` or `__constant__` variable, as an array of `dtype` that shares its memory."""
        import numpy as np

        loaded = self._loaded
        loaded.check_loaded()
        symbol = loaded.find_variable(name)
        element = np.dtype(dtype)
        with loaded.context.entered() as driver:
            address, size = driver.call("cuModuleGetGlobal", loaded.handle, symbol.encode())
        if not element.itemsize or size % element.itemsize:
            raise ArgumentError(f"{name} has {size} bytes, which is no whole number of {element}")
        if element.itemsize > 1:
            loaded.variable_types[symbol] = element
        shape = (size // element.itemsize,)
        return DeviceArray(DeviceMemory(loaded.context, int(address), shape, element, owner=loaded))

    def to_cuda_core(self) -> Any:
        """The same code as a `cuda.core.ObjectCode`. cuda.core loads its own copy, with its own variables."""
        try:
            from cuda.core import ObjectCode
        except ImportError as error:
            raise FatbinError(f"cannot import cuda.core ({error}); install the cuda-core package") from None
        code = self._loaded.code
        return ObjectCode.from_cubin(code) if self._loaded.has_cubin else ObjectCode.from_ptx(code + b"\0")

    def unload(self) -> None:
        """Unload it now. Its kernels and variables can no longer be used."""
        self._loaded.unload()

    def __enter__(self) -> Module:
        return self

    def __exit__(self, *_: object) -> None:
        self.unload()

    def __repr__(self) -> str:
        return f"<Module {self.bundle.name}: {self.image.target} on device {self.device.ordinal}>"


class Kernel:
    """A kernel of a loaded `module`: its symbol `name`, its `params`, and its CUfunction as `handle`."""

    def __init__(self, loaded: LoadedKernel, module: Module) -> None:
        self.module = module
        self.name = loaded.symbol
        self.params = loaded.params
        self.handle = loaded.handle
        self._loaded = loaded

    def launch(
        self,
        *args: Any,
        grid: Shape,
        block: Shape,
        shared: int = 0,
        stream: Any = None,
        cluster: Shape | None = None,
        cooperative: bool | None = None,
    ) -> None:
        """Start the kernel, and return without waiting for it.

        `grid`, `block` and `cluster` have one to three dimensions, and `shared` is the bytes of dynamic shared memory.
        `stream` is any library's stream, or its handle. With none, the launch goes on the stream of its arrays, or else
        on PyTorch's or CuPy's current one. A kernel that syncs its grid needs `cooperative=True`; False skips the check
        for that. Raises `ArgumentError` if `args` do not suit the kernel's parameters.
        """
        self._loaded.launch(args, grid, block, shared, stream, cluster, cooperative)

    def __str__(self) -> str:
        return str(self._loaded)

    def __repr__(self) -> str:
        return f"<Kernel {self}>"
