"""One piece of device code, as it is stored. It is cheap to hold: its payload is unpacked only when someone asks.

Users see it through `fatbin.Image`, which leaves out where it lies and what the manifest records.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from fatbin.errors import FormatError, LabelError, NotAnImageError
from fatbin.formats import codecs
from fatbin.formats.buffers import Buffer, cut, starts_with
from fatbin.formats.device import ptx
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.kernel_info import KernelInfo, with_types
from fatbin.formats.device.manifest import ManifestRecord
from fatbin.formats.device.offload_binary import OffloadBinary
from fatbin.formats.elf import EM_AMDGPU, EM_CUDA, machine_of
from fatbin.targets.judgement import LOADABLE_KINDS
from fatbin.targets.target import Target, Version

#: Kinds of image that we cannot look into, but know that no NVIDIA GPU runs.
_NOT_FOR_NVIDIA = ("amdgpu", "spir-v", "spir", "host-object", "other-device", "index")
_BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
#: How the identifier ends of a cubin that was assembled from PTX for a newer GPU.
_LOWERED = re.compile(r"\(lowered from (?P<target>compute_[0-9]{2,3}[af]?)\)$")
_SPIR_V_MAGIC = b"\x03\x02\x23\x07"


@dataclass(frozen=True, eq=False)
class Stream:
    """Stored bytes: one image's, or those that the members of a group share."""

    stored: Buffer
    codec: str = "none"
    unpacked_size: int = 0

    def unpack(self) -> Buffer:
        if self.codec == "none":
            return self.stored
        return codecs.decompress(self.stored, self.codec, self.unpacked_size)


#: The members of a group are read one after another, so the last group is worth keeping unpacked.
_unpack_group = lru_cache(maxsize=1)(Stream.unpack)


class Span(NamedTuple):
    """Where a member of a group lies in the unpacked stream."""

    offset: int
    size: int


class _CubinTraits(NamedTuple):
    toolkit: Version | None
    relocatable: bool


@dataclass(frozen=True, eq=False)
class StoredImage:
    """`fatbin.Image` documents the members that the two have in common."""

    kind: str
    target: Target | None
    stored_size: int
    stream: Stream = field(repr=False)
    ptx_isa: Version | None = None
    span: Span | None = field(default=None, repr=False)
    options: str = field(default="", repr=False)
    identifier: str = field(default="", repr=False)
    debug: bool = field(default=False, repr=False)
    #: The whole entry that holds it (for a member, its group's), if it came from a container.
    entry: Buffer = field(default=b"", repr=False)
    #: What the container's manifest says of it.
    record: ManifestRecord | None = field(default=None, repr=False)
    #: Whether it is PTX that was saved in a form that only our own tools take, and has been converted.
    transcoded: bool = field(default=False, repr=False)
    #: The LLVM offload binary that holds it, if one does.
    offload_binary: OffloadBinary | None = field(default=None, repr=False)

    @classmethod
    def from_bytes(cls, data: Buffer, options: str = "") -> StoredImage:
        if machine_of(data) == EM_CUDA:
            cubin = Cubin(data)
            return cls("cubin", cubin.target, cubin.length, Stream(data[: cubin.length]))
        if not ptx.is_ptx_file(data):
            raise NotAnImageError("neither a cubin nor PTX")
        text = ptx.from_file(data)
        header = ptx.read_header(text)
        transcoded = not ptx.is_ptx(data)
        return cls("ptx", header.target, len(text), Stream(text), header.isa, options=options, transcoded=transcoded)

    @property
    def loadable(self) -> bool:
        """Whether it is a cubin or PTX, as against a kind that we can only name."""
        return self.kind in LOADABLE_KINDS

    @property
    def compression(self) -> str:
        return self.stream.codec

    @property
    def grouped(self) -> bool:
        return self.span is not None

    @property
    def lowered_from(self) -> Target | None:
        mark = _LOWERED.search(self.identifier)
        return Target.parse(mark["target"]) if mark else None

    def marked_as_lowered(self, written_for: Target) -> StoredImage:
        return replace(self, identifier=f"{self.identifier} (lowered from {written_for})".lstrip())

    @cached_property
    def size(self) -> int:
        if self.record:
            return self.record.size
        if self.compression == "none" or self.grouped:
            return len(self._content())
        closing_nul = 1 if self.kind == "ptx" else 0
        return self.stream.unpacked_size - closing_nul

    @property
    def toolkit(self) -> Version | None:
        return self._cubin_traits.toolkit

    @property
    def relocatable(self) -> bool:
        return self._cubin_traits.relocatable

    def read(self) -> bytes:
        return bytes(self._content())

    @property
    def kernels(self) -> list[KernelInfo]:
        from fatbin.formats.device.demangle import declare_by_name

        recorded = self.record.signatures if self.record else {}
        typed = []
        for kernel in self._kernels_as_stored():
            params = with_types(kernel.params, recorded.get(kernel.name)) or declare_by_name(kernel.params, kernel.name)
            typed.append(kernel._replace(params=params))
        return typed

    @cached_property
    def kernel_names(self) -> frozenset[str]:
        if self.kind == "cubin":  # The symbols alone take far less reading.
            return frozenset(Cubin(self._padded()).kernel_symbols().values())
        return frozenset(kernel.name for kernel in self._kernels_as_stored())

    def _kernels_as_stored(self) -> list[KernelInfo]:
        if self.kind == "cubin":
            return Cubin(self._padded()).kernels()
        if self.kind != "ptx":
            return []
        from fatbin.formats.device.ptx_kernels import read_kernels

        return read_kernels(self.read())

    @cached_property
    def _cubin_traits(self) -> _CubinTraits:
        if self.kind != "cubin":
            return _CubinTraits(None, False)
        if self.record:
            return _CubinTraits(self.record.toolkit, self.record.relocatable)
        cubin = self.open_cubin()
        return _CubinTraits(cubin.toolkit, cubin.relocatable)

    def open_cubin(self) -> Cubin:
        """Unpack a cubin, for a caller that wants several things of it. Raises if its label is wrong."""
        cubin = Cubin(self._padded())
        if self.target and cubin.number != self.target.number:
            raise LabelError(f"it holds a cubin for sm_{cubin.number}")
        return cubin

    def _padded(self) -> Buffer:
        if self.span:
            return cut(_unpack_group(self.stream), self.span.offset, self.span.size, "a member of a group")
        return self.stream.unpack()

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


def is_for_nvidia(image: StoredImage) -> bool:
    return image.kind not in _NOT_FOR_NVIDIA


def is_opaque(kind: str) -> bool:
    """Whether it is code that an NVIDIA GPU may run, and that we cannot look into."""
    return kind not in (*LOADABLE_KINDS, *_NOT_FOR_NVIDIA)


def identify(data: Buffer, arch: str = "", triple: str = "") -> StoredImage:
    """An image of whatever kind its bytes show. `arch` and `triple` label one that we cannot look into."""
    kind = foreign_kind(data)
    if machine_of(data) == EM_CUDA or (kind == "unknown" and ptx.is_ptx_file(data)):
        return StoredImage.from_bytes(data)
    if arch.startswith("gfx") or "amdgcn" in triple:
        kind = "amdgpu"
    elif "spir" in triple and kind != "spir-v":
        kind = "spir"
    elif triple and "nvptx" not in triple and kind in ("unknown", "bitcode"):
        kind = "other-device"
    target = Target.parse(arch) if re.fullmatch(r"sm_[0-9]{2,3}[af]?", arch) else None
    return StoredImage(kind, target, len(data), Stream(data))


def foreign_kind(data: Buffer) -> str:
    """The kind of an image that is neither a cubin nor PTX."""
    if starts_with(data, *_BITCODE_MAGICS):
        return "bitcode"
    if starts_with(data, _SPIR_V_MAGIC):
        return "spir-v"
    machine = machine_of(data)
    if machine is None:
        return "unknown"
    return "amdgpu" if machine == EM_AMDGPU else "host-object"
