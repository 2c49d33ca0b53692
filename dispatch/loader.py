"""Loading the best image on a device, with the next best standing in for one that the driver refuses."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from dispatch.context import Context, context_for
from dispatch.device import Device, find_device
from dispatch.module import Module
from dispatch.selection import candidates, is_set, no_image, refuse
from fatbin.formats.bundle import Bundle, BundleLike, as_bundle
from fatbin.formats.device.image import Image
from fatbin.support.log import log
from fatbin.targets.ranking import JIT_DISABLED, UNSUPPORTED_PTX_VERSION, Judgement, Standing

if TYPE_CHECKING:
    from dispatch.jit import Compiler

_NO_JIT_LIBRARY = 221
#: Errors that are about one image. Any other, such as a lack of memory, would meet the next image too.
_REFUSALS = {200, 209, 218, 221, 222, 223, 300}
#: Errors of the JIT itself, whichever call reaches it.
_FINAL = {_NO_JIT_LIBRARY, UNSUPPORTED_PTX_VERSION, JIT_DISABLED}


def load(bundle: BundleLike, device: int | Device | None = None) -> Module:
    """Load the best image of `bundle`: a path, bytes or a `Bundle`.

    With no `device`, it goes into the caller's current context, or else onto device 0.
    Raises `NoImageError` if no image loads, and `NoDeviceError` if there is no GPU.
    """
    return _Loading(as_bundle(bundle), find_device(device), ()).run()


def load_with_source(bundle: BundleLike, device: int | Device | None = None, source: Iterable[Image] = ()) -> Module:
    """As `load`, but a cubin goes to the driver in a container with the PTX of the bundle, or of `source`.

    The driver takes the cubin all the same. Tools that sit below the driver's interface, such as debuggers and the
    virtual GPU, then see the source form too. `load` does not do this, because it would have to unpack that PTX.
    """
    found = as_bundle(bundle)
    return _Loading(found, find_device(device), [i for i in source or found.images if i.kind == "ptx"]).run()


class _Loading:
    def __init__(self, bundle: Bundle, device: Device, source: Iterable[Image]) -> None:
        self._bundle, self._device, self._source = bundle, device, source
        self._refused: list[Judgement[Image]] = []
        #: The error with which the driver has said that it compiles nothing.
        self._no_jit = 0

    def run(self) -> Module:
        for image, data, by_driver in candidates(self._bundle, self._device, self._refused):
            if image.kind == "cubin":
                module = self._load_cubin(image, data)
            else:
                module = self._jit_by_driver(image, data) if by_driver else self._jit_by_ptxas(image, data)
            if module:
                return module
        raise no_image(self._bundle, self._device, self._refused)

    @property
    def _context(self) -> Context:
        """Asked for only once there is an image to try: a device that has none gets no context."""
        return context_for(self._device)

    def _load_cubin(self, image: Image, cubin: bytes) -> Module | None:
        outcome = self._hand_over(image, cubin, self._source)
        return outcome if isinstance(outcome, Module) else self._refuse(image, outcome, "the driver")

    def _jit_by_driver(self, image: Image, ptx: bytes) -> Module | None:
        from dispatch.jit import driver_compiler

        if self._no_jit:
            self._refuse(image, self._no_jit, "the driver")
        elif module := self._jit(image, ptx, driver_compiler(self._context.driver), ()):
            return module
        elif (status := self._refused[-1].error) in (_NO_JIT_LIBRARY, JIT_DISABLED):
            self._no_jit = status or 0
        return self._jit_by_ptxas(image, ptx) if self._no_jit == _NO_JIT_LIBRARY else None

    def _jit_by_ptxas(self, image: Image, ptx: bytes) -> Module | None:
        from dispatch.jit import local_compiler

        compiler = local_compiler(image, self._device.gpu) if self._no_jit != JIT_DISABLED else None
        # As the driver's own results do, this one carries its source.
        return self._jit(image, ptx, compiler, [image]) if compiler else None

    def _jit(self, image: Image, ptx: bytes, compiler: Compiler, source: Iterable[Image]) -> Module | None:
        from dispatch.jit import compile_cached

        with self._context.entered():
            for compiled in compile_cached(compiler, ptx, image, self._device.gpu, self._bundle.name):
                outcome = compiled.status or self._hand_over(image, compiled.cubin, source, compiled.cached)
                if compiled.status and not source and compiled.status not in _FINAL:
                    outcome = self._without_the_linker(image, ptx, compiled.status)
                if isinstance(outcome, Module):
                    return outcome
                if not compiled.cached:
                    return self._refuse(
                        image, outcome, compiler.name if compiled.status else "the driver", compiled.log
                    )
        return None

    def _without_the_linker(self, image: Image, ptx: bytes, status: int) -> Module | int:
        """The driver's linker, which gave `status`, is not its module loader. That may yet take this PTX."""
        outcome = self._hand_over(image, ptx + b"\0", ())
        if isinstance(outcome, Module):
            log.warning("%s: the driver's linker failed (%d), so its JIT is not cached", self._bundle.name, status)
            return outcome
        return status if status in _REFUSALS else outcome

    def _hand_over(self, image: Image, cubin: bytes, source: Iterable[Image], cached: bool = False) -> Module | int:
        """The module, or the driver's error."""
        data, context = cubin, self._context
        if source and not is_set("CUDA_FORCE_PTX_JIT"):
            from fatbin.formats.device.packing import write_container

            data = write_container([Image.from_bytes(cubin), *source], "none", manifest=False)
        with context.entered() as driver:
            status, handle = driver.function("cuModuleLoadData")(data)
        if status:
            return int(status)
        log.info("%s: loaded %s%s on %s", self._bundle.name, image.target, " from the JIT cache" * cached, self._device)
        return Module(int(handle), context, self._bundle, image, cubin)

    def _refuse(self, image: Image, status: int, by: str, said: str = "") -> Module | None:
        driver = self._context.driver
        if status not in _REFUSALS:
            raise driver.error(f"loading {image.target} of {self._bundle.name}", status)
        lines = "".join(f"\n    {line}" for line in said.splitlines())
        reason = f"was refused by {by} ({driver.error_name(status)}){lines}"
        refuse(self._bundle, Judgement(image, Standing.REFUSED, reason, status), self._refused)
        return None
