"""PTX that follows a cubin, in the same file or image. docs/formats.md has the layout.

A toolkit folder's ptxas and nvlink write it, since a compiler keeps nothing of theirs but their output. The driver is
given no length, and LLVM's OpenMP plugin reads only the ELF file, so neither sees it.
"""

from __future__ import annotations

import struct

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, align, cut, pad, starts_with, unpack
from fatbin.formats.device.container import read_container
from fatbin.formats.device.image import StoredImage

MAGIC = b"FATBINPX"
VERSION = 1

_HEADER = struct.Struct("<8sII")  # magic, version, size of the fatbin that follows


def with_trailer(cubin: bytes, ptx: StoredImage) -> bytes:
    from fatbin.formats.device.packing import write_container

    fatbin = write_container([ptx], "lz4", manifest=False)
    return pad(cubin) + _HEADER.pack(MAGIC, VERSION, len(fatbin)) + fatbin


def read_trailer(data: Buffer, cubin_size: int) -> StoredImage | None:
    """The PTX after the cubin that `data` starts with, if there is any."""
    rest = memoryview(data)[align(cubin_size) :]
    if not starts_with(rest, MAGIC):
        return None
    _, version, size = unpack(_HEADER, rest, 0, "the PTX after a cubin")
    if version != VERSION:
        raise FormatError(f"the PTX after a cubin is stored in version {version} of our format; update fatbin")
    images = read_container(cut(rest, _HEADER.size, size, "the PTX after a cubin")).images
    if [image.kind for image in images] != ["ptx"]:
        raise FormatError("the PTX after a cubin is damaged")
    return images[0]


def read_trailer_if_sound(data: Buffer, cubin_size: int) -> StoredImage | None:
    """For a reader whose concern is the cubin, which runs whatever follows it."""
    try:
        return read_trailer(data, cubin_size)
    except FormatError:
        return None
