"""What every package format shares: the form of a member, and the limits on what an archive may ask of us."""

from __future__ import annotations

from collections.abc import Callable
from typing import IO, NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import Window

#: Each is far above what is shipped: PyTorch's wheel has 13,000 members, and unpacks to under 2 GB.
MAX_NESTING = 4
MAX_MEMBERS = 250_000
MAX_UNPACKED_MEMBERS = 16 << 30
#: A larger member is unpacked to a temporary file and mapped, so that memory does not grow with it.
_LARGEST_IN_MEMORY = 8 << 20

#: Says from a member's first bytes whether the rest is worth unpacking.
Wanted = Callable[[bytes], bool]


class Member(NamedTuple):
    name: str
    #: Returns the content, or None if it is not wanted. A `FormatError` from it spoils this member alone.
    read: Callable[[], Window | None]


class UnpackBudget:
    """What one input may unpack, with all the archives inside it."""

    def __init__(self) -> None:
        self._members = 0
        self._size = 0

    def take(self, members: int, size: int) -> None:
        """Count these in, or raise if that would pass a limit."""
        members += self._members
        size += self._size
        if members > MAX_MEMBERS:
            raise FormatError(f"that makes {members:,} members of archives; the limit is {MAX_MEMBERS:,}")
        if size > MAX_UNPACKED_MEMBERS:
            raise FormatError(f"that makes {size:,} bytes to unpack; the limit is {MAX_UNPACKED_MEMBERS:,}")
        self._members = members
        self._size = size


def member_path(archive: str, member: str) -> str:
    """What messages call a member. It stays on one line, so that it cannot pass for a message of its own."""
    return archive + "!" + member.replace("\n", "\\n")


def read_rest(file: IO[bytes], head: bytes, size: int) -> Window:
    """All `size` bytes of a member whose first bytes, `head`, have been read from `file` already."""
    if size <= _LARGEST_IN_MEMORY:
        return Window(head + file.read(size))
    import mmap
    import shutil
    import tempfile

    with tempfile.TemporaryFile() as spool:
        spool.write(head)
        shutil.copyfileobj(file, spool, 1 << 20)
        spool.flush()
        return Window(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
