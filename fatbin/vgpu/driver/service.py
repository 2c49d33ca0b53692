"""The Python half of the virtual driver. `libcuda.so.1` starts it when first needed, and it ends with its client.

A request and its reply are each a count and that many byte strings, all with 64-bit lengths. A request starts with
its name and the machine; a reply starts with a status and a log. library/service.c is the other end.
"""

from __future__ import annotations

import itertools
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO

from fatbin.errors import FatbinError, FormatError
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.formats.elf import EM_CUDA, machine_of
from fatbin.targets.status import Status
from fatbin.vgpu.driver.gate import Admitted, Machine, RefusedError, admit
from fatbin.vgpu.driver.ptx_lookup import find_ptx, link_ptx
from fatbin.vgpu.driver.virtual_module import VirtualModule

if TYPE_CHECKING:
    from fatbin.vgpu.driver.kernel_library import KernelLibraries

_CHANNEL_FD = 3
_NUMBER_SIZE = 8


class Service:
    """Each public method but `answer` is a request. Each imports what it needs, as the client waits meanwhile."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._modules: dict[bytes, VirtualModule] = {}
        self._numbers = itertools.count()

    def answer(self, request: Sequence[bytes]) -> list[bytes]:
        name, machine_fields, *arguments = request
        sm, cuda, force_jit, disable_jit = map(int, machine_fields.split())
        machine = Machine(sm, cuda, bool(force_jit), bool(disable_jit))
        try:
            results = getattr(self, name.decode())(machine, *arguments)
        except RefusedError as error:
            return _reply(error.status, str(error))
        except FatbinError as error:
            return _reply(Status.INVALID_IMAGE, str(error))
        return [*_reply(Status.SUCCESS, ""), *results]

    def load(self, machine: Machine, options: bytes, data: bytes, *objects: bytes) -> list[bytes]:
        """Reply with a name for the module, and its description. `objects` are those of a device link."""
        admitted = _admit_or_link(data, objects, machine)
        if admitted.image.kind == "ptx":
            cubin = _jit(admitted.data, machine, options)
            admitted = Admitted(StoredImage.from_bytes(cubin), cubin)
        module = VirtualModule(Cubin(admitted.data), find_ptx(admitted, machine, objects), is_device_link=bool(objects))
        name = b"%d" % next(self._numbers)
        self._modules[name] = module
        return [name, *module.describe()]

    def unload(self, _: Machine, module: bytes) -> list[bytes]:
        self._modules.pop(module, None)
        return []

    def compile(self, _: Machine, module: bytes, kernel: bytes) -> list[bytes]:
        """Reply with the path of a library that runs the kernel."""
        try:
            return [os.fsencode(self._modules[module].compile(kernel.decode(), self._libraries))]
        except FatbinError as error:
            raise RefusedError(Status.NOT_SUPPORTED, f"cannot run kernel {kernel.decode()}: {error}") from None

    def admit(self, machine: Machine, options: bytes, jit_target: bytes, data: bytes) -> list[bytes]:
        """Check one input of a link."""
        from fatbin.vgpu.driver.ptx_compiler import check_linkable

        admitted = _admit_for_linking(data, machine)
        if admitted.image.kind == "ptx":
            check_linkable(admitted.data, machine, int(jit_target), options.decode().split())
        return []

    def link(self, machine: Machine, options: bytes, _jit_target: bytes, *inputs: bytes) -> list[bytes]:
        """Reply with the linked cubin."""
        parts = [_admit_for_linking(data, machine) for data in inputs]
        if len(parts) == 1 and parts[0].image.kind == "cubin" and not parts[0].image.relocatable:
            return [_with_ptx_of_container(parts[0], machine)]
        texts = [_ptx_for_linking(part, machine) for part in parts]
        return [_jit(_link_or_refuse(texts), machine, options)]

    @cached_property
    def _libraries(self) -> KernelLibraries:
        from fatbin.vgpu.driver.kernel_library import KernelLibraries

        return KernelLibraries(self._cleanup)


def _reply(status: Status, log: str) -> list[bytes]:
    return [b"%d" % status.value, log.encode()]


def _jit(text: bytes, machine: Machine, options: bytes) -> bytes:
    from fatbin.vgpu.driver.ptx_compiler import compile_ptx

    return compile_ptx(text, machine, options.decode().split())


def _admit_or_link(data: bytes, objects: Sequence[bytes], machine: Machine) -> Admitted:
    """Where a device link made no cubin for this GPU, the driver links the PTX of its objects."""
    try:
        return admit(data, machine)
    except RefusedError as error:
        if not objects or error.status is not Status.NO_BINARY_FOR_GPU:
            raise
    text = _link_or_refuse([_ptx_for_linking(admit(part, machine), machine) for part in objects])
    return Admitted(StoredImage.from_bytes(text), text)


def _admit_for_linking(data: bytes, machine: Machine) -> Admitted:
    """As for loading, except that a relocatable cubin is welcome."""
    if machine_of(data) == EM_CUDA:
        with suppress(FormatError):
            image = StoredImage.from_bytes(data)
            if image.relocatable and image.target and machine.runs(image.target):
                return Admitted(image, image.read())
    return admit(data, machine)


def _with_ptx_of_container(cubin: Admitted, machine: Machine) -> bytes:
    """A link takes a cubin out of its container, and would part it from the PTX that it runs through."""
    from fatbin.vgpu.driver.ptx_compiler import with_ptx

    text = find_ptx(cubin, machine) if cubin.neighbours else None
    return with_ptx(cubin.data, text) if text else cubin.data


def _ptx_for_linking(part: Admitted, machine: Machine) -> bytes:
    text = part.data if part.image.kind == "ptx" else find_ptx(part, machine)
    if text is None:
        raise RefusedError(Status.NOT_SUPPORTED, "a cubin is linked through its PTX, which --bundle has to name")
    return text


def _link_or_refuse(texts: list[bytes]) -> bytes:
    try:
        return link_ptx(texts)
    except FatbinError as error:
        raise RefusedError(Status.INVALID_PTX, str(error)) from None


def _read_number(channel: BinaryIO) -> int:
    return int.from_bytes(channel.read(_NUMBER_SIZE), "little")


def _number(value: int) -> bytes:
    return value.to_bytes(_NUMBER_SIZE, "little")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the client, which may catch it and go on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with ExitStack() as cleanup, socket.socket(fileno=_CHANNEL_FD) as connection, connection.makefile("rb") as channel:
        connection.set_inheritable(False)
        service = Service(cleanup)
        while count := _read_number(channel):
            request = [channel.read(_read_number(channel)) for _ in range(count)]
            reply = service.answer(request)
            connection.sendall(_number(len(reply)) + b"".join(_number(len(part)) + part for part in reply))
