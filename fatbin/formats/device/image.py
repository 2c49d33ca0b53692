"""One piece of device code. An image is cheap to hold: its payload is unpacked only when someone asks."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from fatbin.errors import FormatError, LabelError
from fatbin.formats import codecs
from fatbin.formats.buffers import Buffer, cut
from fatbin.formats.device import ptx
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.kernel_info import KernelInfo
from fatbin.formats.elf import EM_AMDGPU, EM_CUDA, machine_of
from fatbin.support.files import decode_text
from fatbin.targets.target import Target, Version

if TYPE_CHECKING:
    from fatbin.formats.device.manifest import Record


@dataclass(frozen=True, eq=False)
class Stream:
    """Stored bytes: one image's, or those that the members of a group share."""

    stored: Buffer
    codec: str = "none"
    size: int = 0

    def unpack(self) -> Buffer:
        return self.stored if self.codec == "none" else codecs.decompress(self.stored, self.codec, self.size)


#: The members of a group are read one after another, so the last group is worth keeping unpacked.
_unpack_group = lru_cache(maxsize=1)(Stream.unpack)


@dataclass(frozen=True, eq=False)
class Image:
    """A cubin, PTX, or device code of a kind that we can only name.

    `kind`, `target` and `ptx_isa` are what the image is labelled with. `read()` returns its content.
    """

    kind: str
    target: Target | None
    stored_size: int
    ptx_isa: Version | None = None
    _stream: Stream = field(default=Stream(b""), repr=False)
    #: For a member of a group: where it lies in the unpacked stream, and how long it is.
    _span: tuple[int, int] | None = field(default=None, repr=False)
    #: The ptxas options that travel with PTX.
    options: str = field(default="", repr=False)
    #: The name of the source, which nvcc stores in debug builds.
    identifier: str = field(default="", repr=False)
    debug: bool = field(default=False, repr=False)
    #: The whole entry that holds it (for a member, its group's), if it came from a container.
    _entry: Buffer = field(default=b"", repr=False)
    #: What the container's manifest says of it.
    _record: Record | None = field(default=None, repr=False)

    @classmethod
    def from_bytes(cls, data: Buffer, options: str = "") -> Image:
        """A bare cubin or PTX text, labelled by its content."""
        if machine_of(data) == EM_CUDA:
            cubin = Cubin(data)
            return cls("cubin", cubin.target, cubin.length, _stream=Stream(data[: cubin.length]))
        data = as_ptx_text(data)
        if not ptx.is_ptx(data):
            raise FormatError("neither a cubin nor PTX")
        isa, target = ptx.read_header(data)
        return cls("ptx", target, len(data), isa, Stream(data), options=options)

    @property
    def compression(self) -> str:
        return self._stream.codec

    @property
    def grouped(self) -> bool:
        """Whether it is compressed together with other images."""
        return self._span is not None

    @cached_property
    def size(self) -> int:
        """The unpacked length."""
        if self._record:
            return self._record.size
        if self.compression != "none" and not self.grouped:
            return self._stream.size - (self.kind == "ptx")  # PTX is stored with a closing NUL.
        return len(self._content())

    @property
    def toolkit(self) -> Version | None:
        """The CUDA version that assembled a cubin."""
        return self._cubin_traits[0]

    @property
    def relocatable(self) -> bool:
        return self._cubin_traits[1]

    @cached_property
    def _cubin_traits(self) -> tuple[Version | None, bool]:
        if self.kind != "cubin":
            return None, False
        if self._record:
            return self._record.toolkit, self._record.relocatable
        cubin = Cubin(self._padded())
        if self.target and cubin.number != self.target.number:
            raise LabelError(f"it holds a cubin for sm_{cubin.number}")
        return cubin.toolkit, cubin.relocatable

    def read(self) -> bytes:
        """The cubin, or the PTX without a closing NUL. Other kinds come as they are stored."""
        return bytes(self._content())

    @property
    def kernels(self) -> list[KernelInfo]:
        """The kernels, with the best that is known of their parameter types. Each use reads the image again."""
        from fatbin.formats.device.demangle import declare_by_name

        if self.kind == "cubin":
            found = Cubin(self._padded()).kernels()
        else:
            found = ptx.kernels(self.read()) if self.kind == "ptx" else []
        recorded = self._record.signatures if self._record else {}
        return [
            KernelInfo(
                kernel.name, recorded.get(kernel.name) or declare_by_name(kernel.params, kernel.name), *kernel[2:]
            )
            for kernel in found
        ]

    @cached_property
    def kernel_names(self) -> frozenset[str]:
        if self.kind == "cubin":
            return frozenset(Cubin(self._padded()).kernel_symbols().values())
        return frozenset(kernel.name for kernel in ptx.kernels(self.read())) if self.kind == "ptx" else frozenset()

    def _padded(self) -> Buffer:
        if self._span:
            return cut(_unpack_group(self._stream), *self._span, "a member of a group")
        return self._stream.unpack()

    def _content(self) -> Buffer:
        if self.kind == "cubin":
            cubin = Cubin(self._padded())
            return memoryview(cubin.data)[: cubin.length]
        if self.kind == "ptx":
            try:
                return bytes(self._padded()).partition(b"\0")[0]
            except MemoryError:
                raise FormatError("out of memory for its PTX") from None
        return self._padded()


def identify(data: Buffer, arch: str = "") -> Image:
    """An image of whatever kind its bytes show. `arch` labels one that we cannot look into."""
    kind = name_foreign(data)
    if machine_of(data) == EM_CUDA or (kind == "unknown" and ptx.is_ptx(as_ptx_text(data[: 1 << 16]))):
        return Image.from_bytes(data)
    target = Target.parse(arch) if re.fullmatch(r"sm_[0-9]{2,3}[af]?", arch) else None
    return Image("amdgpu" if arch.startswith("gfx") else kind, target, len(data), _stream=Stream(data))


def as_ptx_text(data: Buffer) -> bytes:
    """Text as ptxas wants it, from a file that an editor may have given a byte-order mark or another encoding."""
    if data[:2] in (b"\xff\xfe", b"\xfe\xff") or data[:3] == b"\xef\xbb\xbf" or data[1:4:2] == b"\0\0":
        data = decode_text(bytes(data)).encode()
    text = bytes(data).partition(b"\0")[0]
    return text if b"\n" in text else text.replace(b"\r", b"\n")


def name_foreign(data: Buffer) -> str:
    """The kind of an image that is neither a cubin nor PTX."""
    if data[:4] in (b"BC\xc0\xde", b"\xde\xc0\x17\x0b"):
        return "bitcode"
    if data[:4] == b"\x03\x02\x23\x07":
        return "spir-v"
    machine = machine_of(data)
    return "unknown" if machine is None else "amdgpu" if machine == EM_AMDGPU else "host-object"
