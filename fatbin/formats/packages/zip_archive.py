"""Static libraries, and wheels and other zip files."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, NamedTuple

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import Buffer, cut, text

if TYPE_CHECKING:
    import zipfile

AR_MAGIC = b"!<arch>\n"
THIN_AR_MAGIC = b"!<thin>\n"
AR_HEADER_SIZE = 60
ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")

#: Limits, each far above what is shipped: PyTorch's wheel has 13,000 members, and unpacks to under 2 GB.
MAX_NESTING = 4
MAX_MEMBERS = 250_000
MAX_ZIP_UNPACKED = 16 << 30
#: A larger member is unpacked to a temporary file and mapped, so that memory does not grow with it.
_IN_MEMORY = 8 << 20
#: zipfile unpacks these with no bound on memory, whatever size the member claims.
_UNBOUNDED_METHODS = {12: "bzip2", 14: "LZMA"}


class Member(NamedTuple):
    """A member of a static library. The index is named "/" and the table of long names "//"."""

    name: str
    offset: int
    size: int


def ar_members(data: Buffer) -> Iterator[Member]:
    position, names = len(AR_MAGIC), b""
    for _ in range(MAX_MEMBERS):
        if position >= len(data):
            return
        header = bytes(cut(data, position, AR_HEADER_SIZE, "an archive member's header"))
        if header[58:] != b"`\n" or not header[48:58].strip().isdigit():
            raise FormatError(f"the archive's header at byte {position:,} is damaged")
        name, start, size = header[:16].rstrip(), position + AR_HEADER_SIZE, int(header[48:58])
        content = cut(data, start, size, "an archive member")
        position = start + size + size % 2
        if name == b"//":
            names = bytes(content)
        elif name[:1] == b"/" and name[1:].isdigit():
            name = names[int(name[1:]) :][:4096].partition(b"\n")[0].partition(b"\0")[0].removesuffix(b"/")
        elif name[:3] == b"#1/" and name[3:].isdigit() and (length := int(name[3:])) <= size:  # As BSD writes it.
            name, start, size = bytes(content[:length]).rstrip(b"\0"), start + length, size - length
        elif name[:1] != b"/":
            name = name.removesuffix(b"/")
        yield Member(text(name), start, size)
    raise FormatError(f"the archive has more than {MAX_MEMBERS:,} members, which is the limit")


@contextmanager
def zip_errors() -> Iterator[None]:
    """zipfile lets the errors of every layer below it through."""
    import struct
    import zipfile
    import zlib

    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, OverflowError) as error:
        raise FormatError(f"the zip file is damaged or cut short ({error})") from None
    except (NotImplementedError, RuntimeError) as error:
        raise FormatError(f"the zip file is encrypted, or packed in a way that Python cannot read ({error})") from None
    except OSError as error:
        raise FormatError(f"cannot unpack it: {error.strerror or error}") from None


class BufferFile:
    """A file over a buffer, without the copy that BytesIO makes."""

    def __init__(self, data: Buffer) -> None:
        self._data, self._position = data, 0

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("an offset lies before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        block = bytes(self._data[self._position :][: size if size >= 0 else None])
        self._position += len(block)
        return block


def member_path(archive: str, member: str) -> str:
    """What messages call a member. It stays on one line, so that it cannot pass for a message of its own."""
    return archive + "!" + member.replace("\n", "\\n")


class Allowance:
    """What one input may unpack, with all the archives inside it."""

    def __init__(self) -> None:
        self._members = self._size = 0

    def take(self, members: int, size: int) -> None:
        if (count := self._members + members) > MAX_MEMBERS:
            raise FormatError(f"that makes {count:,} members of zip files; the limit is {MAX_MEMBERS:,}")
        if (total := self._size + size) > MAX_ZIP_UNPACKED:
            raise FormatError(f"that makes {total:,} bytes to unzip; the limit is {MAX_ZIP_UNPACKED:,}")
        self._members, self._size = count, total


def open_zip(data: Buffer, allowance: Allowance | None = None) -> zipfile.ZipFile:
    import zipfile

    # zipfile reads the whole directory first, so a large count is taken from the ZIP64 record near the end.
    _, found, record = bytes(data[-(1 << 16) - 128 :]).rpartition(b"PK\x06\x06" + (44).to_bytes(8, "little"))
    Allowance().take(int.from_bytes(record[20:28], "little") if found else 0, 0)
    with zip_errors():
        archive = zipfile.ZipFile(BufferFile(memoryview(data)))
    members = archive.infolist()
    (allowance or Allowance()).take(len(members), sum(member.file_size for member in members))
    return archive


@contextmanager
def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[IO[bytes]]:
    if method := _UNBOUNDED_METHODS.get(member.compress_type):
        raise FormatError(f"it is packed with {method}; unzip it first, or zip it with deflate, as wheels are")
    with zip_errors(), archive.open(member) as file:
        yield file


def read_member(file: IO[bytes], head: bytes, size: int) -> bytes | mmap.mmap:
    """All of a zip member whose first bytes, `head`, have been read from `file` already."""
    if size <= _IN_MEMORY:
        return head + file.read(size)
    import shutil
    import tempfile

    with tempfile.TemporaryFile() as spool:
        spool.write(head)
        shutil.copyfileobj(file, spool, 1 << 20)
        spool.flush()
        return mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)
