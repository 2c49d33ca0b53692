"""The Python half of the virtual driver. `libcuda.so.1` starts it when first needed, and it ends with its client.

A request and its reply are each a count and that many byte strings, all with 64-bit lengths. A request starts with
its name and the machine; a reply starts with a status and a log. library/service.c is the other end.
"""

from __future__ import annotations

import signal
import socket
from collections.abc import Sequence
from typing import BinaryIO

from dispatch.vgpu.gate import INVALID_IMAGE, Machine, RefusedError, admit
from fatbin.errors import FatbinError
from fatbin.formats.cubin import Cubin

_CHANNEL = 3


class Service:
    def load(self, machine: Machine, options: bytes, data: bytes) -> list[bytes]:
        """A line for each kernel: its name, registers, shared and local bytes, then each parameter's offset and
        size.
        """
        cubin = Cubin(self.link(machine, options, data)[0])
        lines = [
            [kernel.name, kernel.registers, kernel.shared, kernel.local or 0, len(kernel.params)]
            + [number for param in kernel.params for number in param[:2]]
            for kernel in cubin.kernels()
        ]
        return [" ".join(map(str, line)).encode() for line in lines]

    def link(self, machine: Machine, options: bytes, data: bytes) -> list[bytes]:
        admitted = admit(data, machine)
        if admitted.image.kind == "cubin":
            return [admitted.data]
        from dispatch.vgpu.jit import compile_ptx

        return [compile_ptx(admitted.data, machine, options.decode().split())]

    def answer(self, request: Sequence[bytes]) -> list[bytes]:
        sm, cuda, force_jit, disable_jit = map(int, request[1].split())
        try:
            machine = Machine(sm, cuda, bool(force_jit), bool(disable_jit))
            return [b"0", b"", *getattr(self, request[0].decode())(machine, *request[2:])]
        except RefusedError as error:
            return [str(error.status).encode(), str(error).encode()]
        except FatbinError as error:
            return [str(INVALID_IMAGE).encode(), str(error).encode()]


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
