"""Replaying a recording, on whichever GPU is there."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from dispatch.driver.session import Session
from dispatch.errors import ArgumentError
from dispatch.gpus import Device
from dispatch.kernel import LoadedKernel, Shape
from dispatch.launch_config import LaunchConfig, dimensions
from dispatch.loaded_module import LoadedModule
from dispatch.loader import load_file
from dispatch.replay.arena import arena
from dispatch.replay.comparison import Comparison, Tolerance, compare
from dispatch.replay.contents import read_device
from dispatch.replay.staging import StagedMemory
from fatbin.errors import InputError, reading
from fatbin.formats.bundle import BundleLike, Image, open_bundle
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.demangle import plain_name
from fatbin.formats.device.kernel_info import Param, sizes_of, type_family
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
    cluster: Shape | None = None,
    cooperative: bool | None = None,
    rtol: float = 0.0,
    atol: float = 0.0,
    repeat: int = 0,
) -> Replayed:
    """Run a recorded launch again and compare its outputs, as `fatbin replay` does.

    `bundle` replaces the recorded one, and `image` forces one of its targets, such as "compute_70". After the run
    that is compared, `repeat` more are timed, each from the recorded inputs.
    """
    if not (0 <= rtol < math.inf and 0 <= atol < math.inf):
        raise InputError("a tolerance has to be a number from 0 up")
    name = str(recording)
    with reading(name):
        recorded = Recording(memoryview(map_file(recording)))
    launch = recorded.launch
    build = recorded.bundle(name) if bundle is None else open_bundle(bundle)
    config = LaunchConfig(
        dimensions("grid", launch.grid if grid is None else grid),
        dimensions("block", launch.block if block is None else block),
        launch.shared if shared is None else shared,
        launch.cluster if cluster is None else dimensions("cluster", cluster),
        launch.cooperative if cooperative is None else cooperative,
    )
    with ExitStack() as cleanup:
        module = load_file(_only(build, image), device, source=build.images)
        cleanup.callback(module.unload)
        driver = cleanup.enter_context(module.context.entered_to_wait("a replay"))
        arena.trim()
        kernel = _kernel(module, launch)
        staged = StagedMemory(recorded, module, cleanup)
        run = partial(kernel.launch_packed, _arguments(launch, kernel, staged), config)
        with reading(name):
            staged.restore()
            run()
            driver.call("cuCtxSynchronize")
            buffers = _compare_all(driver, staged, Tolerance(rtol, atol)) if launch.outputs else ()
        seconds = _time(driver, staged, run, repeat, cleanup)
    equal = not any(buffer.differing for buffer in buffers) if launch.outputs else None
    notes = tuple(launch.notes)
    return Replayed(kernel.symbol, module.context.device, Image(module.image), equal, buffers, seconds, notes)


def _compare_all(driver: Session, staged: StagedMemory, tolerance: Tolerance) -> tuple[Comparison, ...]:
    return tuple(
        compare(memory, staged.expected(memory), read_device(driver, memory, address), tolerance)
        for memory, address in staged.placed
    )


def _time(
    driver: Session, staged: StagedMemory, run: Callable[[], None], repeat: int, cleanup: ExitStack
) -> tuple[float, ...]:
    def new_event() -> int:
        event = driver.get("cuEventCreate", 0)
        cleanup.callback(driver.function("cuEventDestroy"), event)
        return event

    start = new_event()
    end = new_event()
    seconds = []
    for _ in range(repeat):
        staged.restore()
        driver.call("cuEventRecord", start, 0)
        run()
        driver.call("cuEventRecord", end, 0)
        driver.call("cuCtxSynchronize")
        (milliseconds,) = driver.call("cuEventElapsedTime", start, end)
        seconds.append(milliseconds / 1000)
    return tuple(seconds)


def _only(bundle: BundleFile, target: str | None) -> BundleFile:
    if target is None:
        return bundle
    loadable = [image for image in bundle.images if image.loadable]
    chosen = [image for image in loadable if str(image.target) == target.strip().lower()]
    if not chosen:
        listed = ", ".join(str(image.target) for image in loadable)
        raise InputError(f"{bundle.name} has no image {target}; it has {listed}")
    with reading(bundle.name):
        return BundleFile.read(write_container(chosen, "none"), f"{bundle.name} ({target} alone)")


def _kernel(module: LoadedModule, launch: Launch) -> LoadedKernel:
    """A C++ symbol changes with its parameters, so one that is gone is looked for by its plain name."""
    plain = plain_name(launch.kernel)
    kernel = LoadedKernel(module, launch.kernel if launch.kernel in module.signatures else plain)
    if sizes_of(kernel.params) != sizes_of(launch.params) or not all(map(_types_agree, kernel.params, launch.params)):
        was = ", ".join(map(str, launch.params))
        raise ArgumentError(
            f"the kernel's signature has changed: {plain}({was}) was recorded, and {module.bundle.name} has "
            f"{kernel}. Record it again"
        )
    return kernel


def _types_agree(one: Param, other: Param) -> bool:
    """As far as both are known: another compiler's image may give sizes alone."""
    if one.declared and other.declared:
        return one.type == other.type and _bare(one.declared) == _bare(other.declared)
    families = {type_family(one), type_family(other)}
    may_both_be_integers = "b" in families and "f" not in families
    return len(families) == 1 or "unknown" in families or may_both_be_integers


def _bare(declared: str) -> list[str]:
    """Qualifiers do not change what the bytes mean."""
    return [word for word in declared.replace("*", " * ").split() if word not in ("const", "volatile", "restrict")]


def _arguments(launch: Launch, kernel: LoadedKernel, staged: StagedMemory) -> bytes:
    """The recorded arguments at the offsets that `kernel` has, which may differ on another GPU."""
    recorded = bytes.fromhex(launch.arguments)
    for number, param in enumerate(launch.params, 1):
        address = int.from_bytes(recorded[param.offset :][: param.size], "little")
        if param.type == "ptr" and address and not staged.covers(address):
            raise InputError(
                f"argument {number} points at memory that was not recorded, so this launch cannot be replayed"
            )
    rebased = staged.rebased(recorded)
    packed = bytearray(max((param.offset + param.size for param in kernel.params), default=0))
    for old, new in zip(launch.params, kernel.params, strict=True):
        packed[new.offset : new.offset + new.size] = rebased[old.offset : old.offset + old.size]
    return bytes(packed)
