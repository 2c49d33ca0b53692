"""Replaying a recording, on whichever GPU is there."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass

from dispatch.device import Device
from dispatch.errors import ArgumentError
from dispatch.kernel import Kernel, Shape, three
from dispatch.loader import load_with_source
from dispatch.module import Module
from dispatch.replay.comparison import Comparison, compare
from dispatch.replay.recorder import read_device
from dispatch.replay.staging import Stage
from fatbin.errors import InputError, reading
from fatbin.formats.bundle import Bundle, BundleLike, as_bundle
from fatbin.formats.device.demangle import plain_name
from fatbin.formats.device.image import Image
from fatbin.formats.device.kernel_info import Param
from fatbin.formats.device.packing import write_container
from fatbin.formats.recording import Launch, Recording
from fatbin.support.files import StrPath, map_file


@dataclass(frozen=True)
class Replayed:
    """`equal` is None, and `buffers` empty, if the recording has no outputs to compare with."""

    kernel: str
    device: Device
    image: Image
    equal: bool | None
    buffers: tuple[Comparison, ...]
    #: The time of each repeat, by the GPU's own clock.
    seconds: tuple[float, ...]
    notes: tuple[str, ...]

    def __bool__(self) -> bool:
        return bool(self.equal)


def replay_recording(
    recording: StrPath,
    *,
    bundle: BundleLike | None = None,
    device: int | Device | None = None,
    image: str | None = None,
    grid: Shape | None = None,
    block: Shape | None = None,
    shared: int | None = None,
    rtol: float = 0.0,
    atol: float = 0.0,
    repeat: int = 0,
) -> Replayed:
    """Run a recorded launch again and compare its outputs, as `fatbin replay` does.

    `bundle` stands in for the recorded one, and `image` forces one of its targets, such as "compute_70". After the run
    that is compared, `repeat` more are timed, each from the recorded inputs.
    """
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise InputError("a tolerance has to be a number from 0 up")
    with reading(str(recording)):
        read = Recording(memoryview(map_file(recording)))
    launch, build = read.launch, read.bundle(str(recording)) if bundle is None else as_bundle(bundle)
    shape = (
        *three("grid", launch.grid if grid is None else grid),
        *three("block", launch.block if block is None else block),
    )
    with load_with_source(_only(build, image), device, build.images) as module, ExitStack() as cleanup:
        driver, kernel = cleanup.enter_context(module._context.entered()), _kernel(module, launch)
        stage = Stage(read, module, cleanup)
        arguments, shared = _arguments(launch, stage), launch.shared if shared is None else shared

        def run() -> None:
            kernel._launch_packed(arguments, shape, shared)

        with reading(str(recording)):
            stage.restore()
            run()
            driver.call("cuCtxSynchronize")
            buffers = tuple(
                compare(memory, stage.expected(memory), read_device(driver, memory, address), rtol, atol)
                for memory, address in stage.placed
                if launch.outputs
            )
        events = [driver.get("cuEventCreate", 0) for _ in range(2)]
        seconds = []
        for event in events:
            cleanup.callback(driver.function("cuEventDestroy"), event)
        for _ in range(repeat):
            stage.restore()
            driver.call("cuEventRecord", events[0], 0)
            run()
            driver.call("cuEventRecord", events[1], 0)
            driver.call("cuCtxSynchronize")
            seconds.append(driver.call("cuEventElapsedTime", *events)[0] / 1000)
    equal = not any(buffer.differing for buffer in buffers) if launch.outputs else None
    return Replayed(kernel.name, module.device, module.image, equal, buffers, tuple(seconds), tuple(launch.notes))


def _only(bundle: Bundle, target: str | None) -> Bundle:
    if target is None:
        return bundle
    known = [image for image in bundle.images if image.kind in ("cubin", "ptx")]
    if not (chosen := [image for image in known if str(image.target) == target.strip().lower()]):
        raise InputError(f"{bundle.name} has no image {target}; it has {', '.join(str(i.target) for i in known)}")
    with reading(bundle.name):
        return Bundle(write_container(chosen, "none"), f"{bundle.name} ({target} alone)")


def _kernel(module: Module, launch: Launch) -> Kernel:
    """A C++ symbol changes with its parameters, so one that is gone is looked for by its plain name."""
    plain = plain_name(launch.kernel)
    kernel = module.kernel(launch.kernel if launch.kernel in module._signatures else plain)
    if len(kernel.params) != len(launch.params) or not all(map(_agree, kernel.params, launch.params)):
        was = ", ".join(map(str, launch.params))
        raise ArgumentError(
            f"the kernel's signature has changed: {plain}({was}) was recorded, and {module.bundle.name} has "
            f"{kernel}. Record it again"
        )
    return kernel


def _agree(one: Param, other: Param) -> bool:
    """As far as both are known: another compiler's image may give sizes alone."""
    if one[:2] != other[:2]:
        return False
    if one.declared and other.declared:
        return one.type == other.type and _bare(one.declared) == _bare(other.declared)
    kinds = {param.type.rstrip("0123456789") for param in (one, other)}
    return len(kinds) == 1 or "unknown" in kinds or ("b" in kinds and "f" not in kinds)


def _bare(declared: str) -> list[str]:
    """Qualifiers do not change what the bytes mean."""
    return [word for word in declared.replace("*", " * ").split() if word not in ("const", "volatile", "restrict")]


def _arguments(launch: Launch, stage: Stage) -> bytes:
    recorded = bytes.fromhex(launch.arguments)
    for number, param in enumerate(launch.params, 1):
        address = int.from_bytes(recorded[param.offset :][: param.size], "little")
        if param.type == "ptr" and address and not stage.covers(address):
            raise InputError(
                f"argument {number} points at memory that was not recorded, so this launch cannot be replayed"
            )
    return stage.rebased(recorded)
