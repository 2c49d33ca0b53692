"""A module that the driver has loaded, and what is known of its contents. Users see it through `Module`."""

from __future__ import annotations

import re
import weakref
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dispatch.context import Context
from dispatch.errors import ArgumentError
from fatbin.errors import FatbinError
from fatbin.formats import elf
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.kernel_info import Param, with_types

if TYPE_CHECKING:
    import numpy as np

_LISTED_NAMES = 8


class LoadedModule:
    """`code` is what the driver was given for `image`: the cubin that it holds or was compiled to, or else its PTX."""

    def __init__(self, handle: int, context: Context, bundle: BundleFile, image: StoredImage, code: bytes) -> None:
        self.handle = handle
        self.context = context
        self.bundle = bundle
        self.image = image
        self.is_loaded = True
        #: The types that variables have been asked for with, by symbol. The image does not say what they hold.
        self.variable_types: dict[str, np.dtype[Any]] = {}
        self._code = code
        self._finalizer = weakref.finalize(self, context.release, "cuModuleUnload", handle)
        self._finalizer.atexit = False

    def unload(self) -> None:
        self.is_loaded = False
        self._finalizer()

    def check_loaded(self) -> None:
        if not self.is_loaded:
            raise ArgumentError(f"{self.bundle.name} has been unloaded; load it again")

    @property
    def cubin(self) -> bytes:
        if not self._code.startswith(elf.MAGIC):
            raise FatbinError(
                f"this needs a cubin, and the driver's linker made none of {self.bundle.name}; build it for "
                f"{self.context.device.gpu.target}"
            )
        return self._code

    @cached_property
    def signatures(self) -> Mapping[str, tuple[Param, ...]]:
        """The parameters of each kernel, by its symbol."""
        if self.image.record:
            return self.image.record.signatures
        return {kernel.name: kernel.params for kernel in self.image.kernels}

    def params_of(self, symbol: str) -> tuple[Param, ...]:
        """Another compiler's cubin knows only the sizes, but PTX beside it knows a float from an integer."""
        params = self.signatures[symbol]
        if self.image.kind != "cubin" or all(param.type != "unknown" for param in params):
            return params
        in_ptx = (kernel for image in self.bundle.images if image.kind == "ptx" for kernel in image.kernels)
        for kernel in in_ptx:
            if kernel.name == symbol and (typed := with_types(params, kernel.params)):
                return typed
        return params

    def find_kernel(self, name: str) -> str:
        return self._find("kernel", name, self.signatures)

    def find_variable(self, name: str) -> str:
        return self._find("variable", name, Cubin(self.cubin).variables())

    def _find(self, what: str, name: str, symbols: Collection[str]) -> str:
        """The one of `symbols` that `name` stands for."""
        if name in symbols:
            return name
        found = [symbol for symbol in symbols if name.replace(" ", "") in _spellings(symbol)]
        if len(found) == 1:
            return found[0]
        if found:
            raise ArgumentError(
                f"{name!r} names several {what}s of {self.bundle.name}: {_listed(found)}. Give more of the name"
            )
        raise ArgumentError(f"{self.bundle.name} has no {what} {name!r}; it has {_listed(symbols) or 'none'}")


def _listed(symbols: Collection[str]) -> str:
    """With semicolons, since a signature has commas of its own."""
    from fatbin.formats.device.demangle import demangle

    names = [demangle(symbol) for symbol in sorted(symbols)[:_LISTED_NAMES]]
    if len(symbols) > _LISTED_NAMES:
        names.append(f"and {len(symbols) - _LISTED_NAMES} more")
    return "; ".join(names)


def _spellings(symbol: str) -> set[str]:
    """With and without its parameters, its template arguments and its namespaces; and with no blanks."""
    from fatbin.formats.device.demangle import demangle, split_signature

    signature = demangle(symbol).removeprefix("void ")
    name, _ = split_signature(signature)
    spellings = set()
    for qualified in (signature, name, name.partition("<")[0]):
        unqualified = re.sub(r"^(\w+::|\(anonymous namespace\)::)+", "", qualified)
        spellings |= {qualified, f"::{qualified}", unqualified}
    return {spelling.replace(" ", "") for spelling in spellings}
