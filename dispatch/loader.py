"""Loading the best image on a device, and the next best if the driver refuses that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dispatch.context import Context, context_for
from dispatch.gpus import Device, find_device
from dispatch.hook import interceptors
from dispatch.loaded_module import LoadedModule
from dispatch.module import Module
from dispatch.selection import Choice, ImageSearch, no_image
from fatbin.formats.bundle import BundleLike, as_bundle, open_bundle
from fatbin.formats.device import ptx
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.image import StoredImage
from fatbin.support.log import log
from fatbin.support.settings import is_set
from fatbin.targets.judgement import Refusal
from fatbin.targets.status import Status

if TYPE_CHECKING:
    from dispatch.jit import JitCompiler

#: With these, the driver says that it compiles no PTX at all.
_NO_JIT = {Status.JIT_COMPILER_NOT_FOUND, Status.JIT_COMPILATION_DISABLED}
#: Errors of the JIT itself, whichever call reaches it.
_JIT_ERRORS = {*_NO_JIT, Status.UNSUPPORTED_PTX_VERSION}
#: Errors that are about one image. Any other, such as a lack of memory, would meet the next image too.
_IMAGE_ERRORS = {
    *_JIT_ERRORS,
    Status.INVALID_IMAGE,
    Status.NO_BINARY_FOR_GPU,
    Status.INVALID_PTX,
    Status.INVALID_SOURCE,
}


def load(bundle: BundleLike, device: int | Device | None = None) -> Module:
    """Load the best image of `bundle`: a path, bytes or a `Bundle`.

    With no `device`, it goes into the caller's current context, or else onto device 0.
    Raises `NoImageError` if no image loads, and `NoDeviceError` if there is no GPU.
    """
    public = as_bundle(bundle)
    return Module(load_file(open_bundle(public), device), public)


def load_with_source(bundle: BundleLike, device: int | Device | None = None) -> Module:
    """As `load`, but a cubin goes to the driver in a container with the bundle's PTX.

    The driver takes the cubin all the same. Tools that sit below the driver's interface, such as debuggers and the
    virtual GPU, then see the source form too. `load` does not do this, because it would have to unpack that PTX.
    """
    public = as_bundle(bundle)
    file = open_bundle(public)
    return Module(load_file(file, device, file.images), public)


def load_file(bundle: BundleFile, device: int | Device | None, source: Sequence[StoredImage] = ()) -> LoadedModule:
    """Any PTX among `source` goes to the driver along with a cubin."""
    found = find_device(device)
    interceptors.look_for_default()
    return _Loading(bundle, found, [image for image in source if image.kind == "ptx"]).run()


class _Loading:
    """Each attempt returns the module, or else notes the refusal and returns None."""

    def __init__(self, bundle: BundleFile, device: Device, source: Sequence[StoredImage]) -> None:
        self._bundle = bundle
        self._device = device
        self._source = source
        self._search = ImageSearch(bundle, device)
        #: One of `_NO_JIT`, once the driver has given it.
        self._no_jit: Status | None = None

    def run(self) -> LoadedModule:
        for choice in self._search.choices():
            if choice.image.kind == "cubin":
                module = self._try_cubin(choice)
            elif choice.needs_ptxas:
                module = self._try_ptxas(choice)
            else:
                module = self._try_ptx(choice)
            if module:
                return module
        raise no_image(self._bundle.name, self._device, self._search.refused)

    @property
    def _context(self) -> Context:
        """Asked for only once there is an image to try: a device that has none gets no context."""
        return context_for(self._device)

    def _try_cubin(self, choice: Choice) -> LoadedModule | None:
        outcome = self._load_module(choice.image, choice.content, self._source)
        if isinstance(outcome, LoadedModule):
            return outcome
        self._refuse(choice.image, outcome, "the driver")
        return None

    def _try_ptx(self, choice: Choice) -> LoadedModule | None:
        from dispatch.jit import driver_compiler

        if self._no_jit:
            self._refuse(choice.image, self._no_jit, "the driver")
        elif module := self._try_compiler(choice, driver_compiler(self._context.driver, self._device.gpu)):
            return module
        return self._try_ptxas(choice) if self._no_jit is Status.JIT_COMPILER_NOT_FOUND else None

    def _try_ptxas(self, choice: Choice) -> LoadedModule | None:
        from dispatch.jit import local_compiler

        if self._no_jit is Status.JIT_COMPILATION_DISABLED:
            return None
        compiler = local_compiler(choice.image, self._device.gpu)
        return self._try_compiler(choice, compiler) if compiler else None

    def _try_compiler(self, choice: Choice, compiler: JitCompiler) -> LoadedModule | None:
        from dispatch.jit import compile_cached

        image = choice.image
        source = [] if compiler.is_driver else [image]  # The driver's own results carry their source already.
        with self._context.entered():
            for compiled in compile_cached(compiler, choice.content, image, self._device.gpu, self._bundle.name):
                outcome: LoadedModule | int = compiled.status
                if not compiled.status:
                    outcome = self._load_module(image, compiled.code, source, from_cache=compiled.cached)
                elif compiler.is_driver and compiled.status not in _JIT_ERRORS:
                    outcome = self._without_the_linker(choice, compiler, compiled.status)
                if isinstance(outcome, LoadedModule):
                    return outcome
                if not compiled.cached:
                    self._refuse(image, outcome, compiler.name if compiled.status else "the driver", compiled.log)
                    if compiler.is_driver and outcome in _NO_JIT:
                        self._no_jit = Status(outcome)
                    break
        return None

    def _without_the_linker(self, choice: Choice, linker: JitCompiler, status: int) -> LoadedModule | int:
        """The driver's linker, which gave `status`, is not its module loader. That may yet take this PTX.

        The linker compiles each function on its own, so it fails where a callee needs more registers than the launch
        bounds of its kernel allow. The loader gives us no cubin to keep, but the driver has a cache of its own.
        """
        from dispatch.jit import note_not_linkable

        outcome = self._load_module(choice.image, choice.content)
        if isinstance(outcome, LoadedModule):
            log.info(
                "%s: the driver's linker failed (%d), and its module loader took the PTX", self._bundle.name, status
            )
            if status != Status.OUT_OF_MEMORY:
                note_not_linkable(linker, choice.content, choice.image, self._device.gpu)
            return outcome
        return status if status in _IMAGE_ERRORS else outcome

    def _load_module(
        self, image: StoredImage, code: bytes, source: Sequence[StoredImage] = (), *, from_cache: bool = False
    ) -> LoadedModule | int:
        """Give `code` to the driver. Return the module, or the driver's error."""
        data = code
        if source and not is_set("CUDA_FORCE_PTX_JIT"):
            from fatbin.formats.device.packing import write_container

            data = write_container([StoredImage.from_bytes(code), *source], "none", manifest=False)
        context = self._context
        with context.entered() as driver:
            if ptx.is_ptx(data):
                from dispatch.jit import load_ptx

                status, handle = load_ptx(driver, data, image.options)
            else:
                status, handle = driver.function("cuModuleLoadData")(data)
        if status:
            return int(status)
        origin = " from the JIT cache" if from_cache and not ptx.is_ptx(code) else ""
        log.info("%s: loaded %s%s on %s", self._bundle.name, image.target, origin, self._device)
        return LoadedModule(int(handle), context, self._bundle, image, code)

    def _refuse(self, image: StoredImage, status: int, by: str, compiler_log: str = "") -> None:
        driver = self._context.driver
        if status not in _IMAGE_ERRORS:
            raise driver.error(f"loading {image.target} of {self._bundle.name}", status)
        quoted = "".join(f"\n    {line}" for line in compiler_log.splitlines())
        self._search.refuse(image, Refusal.REJECTED, Status(status), f"{by} ({driver.error_name(status)}){quoted}")
