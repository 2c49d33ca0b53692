"""The compression of entries. Each library is imported when it is first needed."""

from __future__ import annotations

import threading

from fatbin.errors import FormatError
from fatbin.formats.buffers import MAX_UNPACKED, Buffer

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
#: The codec of a frame that a program unpacks for itself, so that the driver need not know zstd.
PROGRAMS_ZSTD = "zstd-frame"
#: zstd's windows, as powers of two. No decoder accepts a larger one without being asked to.
_SMALLEST_WINDOW = 10
_LARGEST_WINDOW = 27
#: Level 19 looks this far back by itself. Beyond it, long-distance matching is needed.
_USUAL_WINDOW = 23
#: Making a decompressor for each image would add a tenth to the time.
_of_this_thread = threading.local()


def compress(data: bytes, codec: str, *, smallest: bool = False) -> bytes:
    """`smallest` spends time on size, and looks far enough back to match one image against another."""
    if codec == "lz4":
        import lz4.block

        return bytes(lz4.block.compress(data, mode="high_compression", compression=6, store_size=False))
    import zstandard

    if not smallest:
        return zstandard.ZstdCompressor(level=5).compress(data)
    window = min(_LARGEST_WINDOW, max(_SMALLEST_WINDOW, len(data).bit_length()))
    settings = zstandard.ZstdCompressionParameters.from_level(
        19, source_size=len(data), window_log=window, enable_ldm=window > _USUAL_WINDOW, write_content_size=True
    )
    return zstandard.ZstdCompressor(compression_params=settings).compress(data)


def decompress(stored: Buffer, codec: str, size: int) -> bytes:
    """Exactly `size` bytes, or an error. A stream never gets to allocate more than that."""
    if size > MAX_UNPACKED:
        raise FormatError(f"an image claims to unpack to {size:,} bytes; the limit is {MAX_UNPACKED:,}")
    try:
        data = _DECODERS[codec](stored, size) if size else None
    except MemoryError:
        raise FormatError(f"out of memory for an image of {size:,} bytes") from None
    if data is None or len(data) != size:
        raise FormatError(f"an image's {codec} data is damaged")
    return data


def peek_at_frame(frame: Buffer, size: int) -> bytes | None:
    """The first `size` bytes of a zstd frame's content, or None if they are damaged."""
    import zstandard

    try:
        return zstandard.ZstdDecompressor().stream_reader(frame).read(size)
    except zstandard.ZstdError:
        return None


def unpack_frame(frame: Buffer) -> bytes:
    """The content of a zstd frame that may not say its size."""
    import zstandard

    try:
        if (size := zstandard.frame_content_size(frame)) > 0:
            return decompress(frame, "zstd", size)
        reader = zstandard.ZstdDecompressor().stream_reader(frame)
        content = bytearray()
        while block := reader.read(1 << 20):
            content += block
            if len(content) > MAX_UNPACKED:
                raise FormatError(f"an image unpacks to more than {MAX_UNPACKED:,} bytes, which is the limit")
        return bytes(content)
    except zstandard.ZstdError:
        raise FormatError("an image's zstd data is damaged") from None


def zstd_frame_size(data: Buffer) -> int | None:
    """The stored size of the frame that `data` starts with, or None if there is no whole one. zstandard cannot say."""
    import zstandard

    header = bytes(data[:18])
    try:
        position = zstandard.frame_header_size(header)
        checksum_size = 4 if zstandard.get_frame_parameters(header).has_checksum else 0
    except zstandard.ZstdError:
        return None
    while position + 3 <= len(data):
        block = int.from_bytes(data[position : position + 3], "little")
        is_last = block & 1
        repeats_one_byte = (block >> 1) & 3 == 1
        if not block:
            return None
        position += 3 + (1 if repeats_one_byte else block >> 3)
        if is_last:
            return position + checksum_size if position + checksum_size <= len(data) else None
    return None


def _lz4(stored: Buffer, size: int) -> bytes | None:
    import lz4.block

    if size > 255 * len(stored):  # More than the format can express.
        return None
    try:
        return bytes(lz4.block.decompress(stored, uncompressed_size=size))
    except lz4.block.LZ4BlockError:
        return None


def _zstd(stored: Buffer, size: int) -> bytes | None:
    import zstandard

    try:
        if zstandard.frame_content_size(stored) not in (size, -1):
            return None
        if not hasattr(_of_this_thread, "zstd"):
            _of_this_thread.zstd = zstandard.ZstdDecompressor()
        content: bytes = _of_this_thread.zstd.decompress(stored, max_output_size=size)
        return content
    except zstandard.ZstdError:
        return None


def _zlib(stored: Buffer, size: int) -> bytes | None:
    import zlib

    try:
        return zlib.decompressobj().decompress(stored, size + 1)
    except zlib.error:
        return None


_DECODERS = {"lz4": _lz4, "zstd": _zstd, "zlib": _zlib, PROGRAMS_ZSTD: _zstd}
