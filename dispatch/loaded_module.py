"""A module that the driver has loaded, and what is known of its contents. Users see it through `Module`."""

from __future__ import annotations

import re
import weakref
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dispatch.context import Context
from dispatch.errors import ArgumentError
from fatbin.errors import FormatError
from fatbin.formats import elf
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.kernel_info import Param, with_types
from fatbin.formats.device.launch_needs import LaunchNeeds, launch_needs

if TYPE_CHECKING:
    import numpy as np

_LISTED_NAMES = 8
#: Code for an older target takes other branches of the source.
_FIRST_WITH_GRID_SYNC = 60
#: Modules with a kernel in some graph. Nothing tells us when a graph ends.
_in_graphs: set[LoadedModule] = set()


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
        self.code = code
        self._finalizer = weakref.finalize(self, context.release, "cuModuleUnload", handle)
        self._finalizer.atexit = False

    def unload(self) -> None:
        self.is_loaded = False
        _in_graphs.discard(self)
        self._finalizer()

    def keep_loaded(self) -> None:
        """From now on, only `unload` unloads it."""
        _in_graphs.add(self)

    def check_loaded(self) -> None:
        if not self.is_loaded:
            raise ArgumentError(f"{self.bundle.name} has been unloaded; load it again")

    @property
    def has_cubin(self) -> bool:
        return self.code.startswith(elf.MAGIC)

    @cached_property
    def initial_values(self) -> Mapping[str, bytes]:
        """Each variable before the loader fills in addresses, by its symbol. Zeros at its end may be left out."""
        if self.has_cubin:
            cubin = Cubin(self.code)
            return {name: cubin.initial_value(symbol) for name, symbol in cubin.variables().items()}
        from fatbin.formats.device.ptx_variables import read_variables

        return read_variables(self.code)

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

    def needs_of(self, symbol: str) -> LaunchNeeds:
        """As far as the bundle's PTX shows them."""
        return launch_needs(self._nearest_ptx, symbol, len(self.signatures[symbol]))

    @cached_property
    def _nearest_ptx(self) -> bytes:
        """The loaded PTX. For a cubin, that of the nearest target not above it, or else of the nearest above."""
        assert self.image.target
        if self.image.kind == "ptx":
            return self.image.read()
        number = self.image.target.number
        ptx = {image.target.number: image for image in self.bundle.images if image.kind == "ptx" and image.target}
        alike = [other for other in ptx if other >= _FIRST_WITH_GRID_SYNC]
        if not alike or number < _FIRST_WITH_GRID_SYNC:
            return b""
        nearest = max((other for other in alike if other <= number), default=min(alike))
        try:
            return ptx[nearest].read()
        except FormatError:
            return b""

    def find_kernel(self, name: str) -> str:
        return self._find("kernel", name, self.signatures)

    def find_variable(self, name: str) -> str:
        return self._find("variable", name, self.initial_values)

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
