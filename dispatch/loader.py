"""Choosing an image for a device and loading it, with the next best standing in for one that the driver refuses."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

from dispatch.context import Context, context_for
from dispatch.device import Device, find_device
from dispatch.errors import NoImageError
from dispatch.jit import Compiled, compile_with_driver
from dispatch.module import Module
from fatbin.errors import FormatError
from fatbin.formats.bundle import Bundle, BundleLike, as_bundle
from fatbin.formats.image import Image
from fatbin.formats.verify import read_checked
from fatbin.log import log
from fatbin.targets.advice import list_reasons, suggest_fix
from fatbin.targets.ranking import INVALID_IMAGE, NO_BINARY_FOR_GPU, Judgement, Standing, rank

#: Errors that are about one image. Any other, such as a lack of memory, would meet the next image too.
_REFUSALS = {200, 209, 218, 221, 222, 223, 300}


def load(bundle: BundleLike, device: int | Device | None = None) -> Module:
    """Load the best image of `bundle`: a path, bytes or a `Bundle`.

    With no `device`, it goes into the caller's current context, or else onto device 0.
    Raises `NoImageError` if no image loads, and `NoDeviceError` if there is no GPU.
    """
    return _load(as_bundle(bundle), find_device(device), bytes)


def load_with_source(bundle: BundleLike, device: int | Device | None = None) -> Module:
    """As `load`, but a cubin goes to the driver in a container with the bundle's PTX.

    The driver takes the cubin all the same. Tools that sit below the driver's interface, such as debuggers and the
    virtual GPU, then see the source form too. `load` does not do this, because it would have to unpack that PTX.
    """
    from fatbin.formats.packing import write_container

    found = as_bundle(bundle)

    def beside_ptx(cubin: bytes) -> bytes:
        texts = [image for image in found.images if image.kind == "ptx"]
        return write_container([Image.from_bytes(cubin), *texts], "none", manifest=False)

    return _load(found, find_device(device), beside_ptx)


def _load(bundle: Bundle, found: Device, wrap: Callable[[bytes], bytes]) -> Module:
    refused: list[Judgement[Image]] = []
    for judgement in _rank(bundle, found):
        if judgement.standing is not Standing.REFUSED:
            outcome = _try(bundle, judgement.image, context_for(found), wrap)
            if isinstance(outcome, Module):
                return outcome
            judgement = outcome
            log.warning("%s: %s %s", bundle.name, judgement.image.target, judgement.reason)
        elif judgement.damaged:
            log.warning("%s: %s %s", bundle.name, judgement.image.target, judgement.reason)
        refused.append(judgement)
    raise _no_image(bundle, found, refused)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "0").strip() not in ("", "0")


def _rank(bundle: Bundle, device: Device) -> Iterator[Judgement[Image]]:
    """The driver applies CUDA_FORCE_PTX_JIT only to whole containers, and it never gets one from us."""
    return rank(
        bundle.images, device.gpu, cubins=not _is_set("CUDA_FORCE_PTX_JIT"), jit=not _is_set("CUDA_DISABLE_PTX_JIT")
    )


def _try(bundle: Bundle, image: Image, context: Context, wrap: Callable[[bytes], bytes]) -> Module | Judgement[Image]:
    try:
        data = read_checked(image)
    except FormatError as error:
        return Judgement(image, Standing.REFUSED, str(error), INVALID_IMAGE)
    with context.entered() as driver:
        compiled = compile_with_driver(driver, data, image.options) if image.kind == "ptx" else Compiled(0, data)
        status = compiled.status
        if not status:
            status, handle = driver.function("cuModuleLoadData")(
                wrap(data) if image.kind == "cubin" else compiled.cubin
            )
    if not status:
        log.info("%s: loaded %s on %s", bundle.name, image.target, context.device)
        return Module(int(handle), context, bundle, image, compiled.cubin)
    if status not in _REFUSALS:
        raise driver.error(f"loading {image.target} of {bundle.name}", status)
    said = "".join(f"\n    {line}" for line in compiled.log.splitlines())
    return Judgement(
        image, Standing.REFUSED, f"was refused by the driver ({driver.error_name(status)}){said}", int(status)
    )


def _no_image(bundle: Bundle, device: Device, refused: Sequence[Judgement[Image]]) -> NoImageError:
    reasons = "".join(f"\n  {line}" for line in list_reasons(refused))
    code = next((item.error for item in refused if item.error and item.error != NO_BINARY_FOR_GPU), NO_BINARY_FOR_GPU)
    return NoImageError(f"{bundle.name} has no image for {device}{reasons}\n{suggest_fix(refused, device.gpu)}", code)
