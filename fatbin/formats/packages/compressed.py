"""Files compressed with gzip, bzip2, xz, zstd or LZ4, as streams that are read once from start to end."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, BufferFile
from fatbin.formats.codecs import zstd_frame_size
from fatbin.formats.packages.member import Readable, UnpackBudget

#: A zstd file may open with a skippable frame, as pzstd writes it.
_MAGICS = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)|(?P<lz4>\x04\x22\x4d\x18)"
)
_BLOCK_SIZE = 1 << 20


def is_compressed(head: Buffer) -> bool:
    return _MAGICS.match(head) is not None


class Decompressed:
    """The content of a compressed file. It seeks forwards only, and counts all that it unpacks against the budget."""

    def __init__(self, data: Buffer, budget: UnpackBudget) -> None:
        magic = _MAGICS.match(data)
        assert magic
        self._codec = str(magic.lastgroup)
        self._stored = BufferFile(data)
        self._stored_size = len(data)
        self._stream, self._errors = _open(self._codec, self._stored)
        self._budget = budget
        self._position = 0

    @property
    def share(self) -> float:
        """How much of the file has been read."""
        return self._stored.tell() / self._stored_size

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> int:
        if position < self._position:
            raise FormatError("a member of the archive lies before its header")
        while self._position < position and self.read(min(_BLOCK_SIZE, position - self._position)):
            pass
        return self._position

    def read(self, size: int) -> bytes:
        try:
            block = self._stream.read(size)
        except self._errors as error:
            raise FormatError(f"its {self._codec} data is damaged or cut short ({error})") from None
        self._budget.take(0, len(block))
        self._position += len(block)
        return block


def _open(codec: str, file: Any) -> tuple[Readable, tuple[type[Exception], ...]]:
    """Return the stream, and the errors that it raises for damage."""
    import bz2
    import gzip
    import lzma
    import zlib

    import lz4.frame
    import zstandard

    openers: dict[str, Callable[[Any], Readable]] = {
        "gzip": gzip.open,
        "bzip2": bz2.open,
        "xz": lzma.open,
        "lz4": lz4.frame.open,
        "zstd": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True),
    }
    errors = OSError, EOFError, RuntimeError, MemoryError, zlib.error, lzma.LZMAError, zstandard.ZstdError
    return openers[codec](file), errors


def check_last_frame(data: Buffer) -> None:
    """zstandard takes a file that is cut short for one that has ended, where the other libraries raise."""
    rest = memoryview(data)
    while (magic := _MAGICS.match(rest)) and magic["zstd"]:
        is_skippable = rest[0] == 0x50
        size = 8 + int.from_bytes(rest[4:8], "little") if is_skippable else zstd_frame_size(rest)
        if size is None or size > len(rest):
            raise FormatError("its zstd data is damaged or cut short")
        rest = rest[size:]
