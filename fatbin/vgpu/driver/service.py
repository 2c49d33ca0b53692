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
from contextlib import suppress
from typing import BinaryIO

from fatbin.errors import FatbinError, FormatError
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.formats.elf import EM_CUDA, machine_of
from fatbin.vgpu.driver.gate import INVALID_IMAGE, INVALID_PTX, Admitted, Machine, RefusedError, admit
from fatbin.vgpu.driver.ptx_lookup import find_ptx
from fatbin.vgpu.driver.virtual_module import Loaded

_CHANNEL = 3
_NOT_SUPPORTED = 801


class Service:
    """Each public method but `answer` is a request."""

    def __init__(self) -> None:
        self._modules: dict[bytes, Loaded] = {}
        self._numbers = itertools.count()

    def load(self, machine: Machine, options: bytes, data: bytes) -> list[bytes]:
        admitted = admit(data, machine)
        if admitted.image.kind == "ptx":
            admitted = Admitted(StoredImage.from_bytes(cubin := _jit(admitted.data, machine, options)), cubin)
        loaded = Loaded(Cubin(admitted.data), find_ptx(admitted, machine))
        name = b"%d" % next(self._numbers)
        self._modules[name] = loaded
        return [name, *loaded.describe()]

    def unload(self, _: Machine, module: bytes) -> list[bytes]:
        self._modules.pop(module, None)
        return []

    def compile(self, _: Machine, module: bytes, kernel: bytes) -> list[bytes]:
        """The path of a library that runs the kernel."""
        try:
            return [os.fsencode(self._modules[module].compile(kernel.decode()))]
        except FatbinError as error:
            raise RefusedError(_NOT_SUPPORTED, f"cannot run kernel {kernel.decode()}: {error}") from None

    def admit(self, machine: Machine, data: bytes) -> list[bytes]:
        _for_linking(data, machine)
        return []

    def link(self, machine: Machine, options: bytes, *inputs: bytes) -> list[bytes]:
        parts = [_for_linking(data, machine) for data in inputs]
        if len(parts) == 1 and parts[0].image.kind == "cubin" and not parts[0].image.relocatable:
            from fatbin.vgpu.driver.ptx_compiler import with_ptx

            text = find_ptx(parts[0], machine)
            return [with_ptx(parts[0].data, text) if text and parts[0].neighbours else parts[0].data]
        texts = [part.data if part.image.kind == "ptx" else find_ptx(part, machine) for part in parts]
        if None in texts:
            raise RefusedError(_NOT_SUPPORTED, "a cubin is linked through its PTX, which --bundle has to name")
        if len(texts) == 1:
            return [_jit(texts[0] or b"", machine, options)]
        from fatbin.vgpu.ptx.link import link

        try:
            linked = link([text for text in texts if text])
        except FatbinError as error:
            raise RefusedError(INVALID_PTX, str(error)) from None
        return [_jit(linked, machine, options)]

    def answer(self, request: Sequence[bytes]) -> list[bytes]:
        sm, cuda, force_jit, disable_jit = map(int, request[1].split())
        try:
            machine = Machine(sm, cuda, bool(force_jit), bool(disable_jit))
            return [b"0", b"", *getattr(self, request[0].decode())(machine, *request[2:])]
        except RefusedError as error:
            return [str(error.status).encode(), str(error).encode()]
        except FatbinError as error:
            return [str(INVALID_IMAGE).encode(), str(error).encode()]


def _jit(text: bytes, machine: Machine, options: bytes) -> bytes:
    from fatbin.vgpu.driver.ptx_compiler import compile_ptx

    return compile_ptx(text, machine, options.decode().split())


def _for_linking(data: bytes, machine: Machine) -> Admitted:
    """As for loading, except that a relocatable cubin is welcome."""
    if machine_of(data) == EM_CUDA:
        with suppress(FormatError):
            image = StoredImage.from_bytes(data)
            if image.relocatable and image.target and machine.runs(image.target):
                return Admitted(image, image.read())
    return admit(data, machine)


def _read_number(channel: BinaryIO) -> int:
    return int.from_bytes(channel.read(8), "little")


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the client, which may catch it and go on.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    service = Service()
    with socket.socket(fileno=_CHANNEL) as connection, connection.makefile("rb") as channel:
        connection.set_inheritable(False)
        while count := _read_number(channel):
            reply = service.answer([channel.read(_read_number(channel)) for _ in range(count)])
            framed = (len(part).to_bytes(8, "little") + part for part in reply)
            connection.sendall(b"".join((len(reply).to_bytes(8, "little"), *framed)))
