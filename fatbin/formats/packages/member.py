"""What every package format shares: the form of a member, and the limits on what an archive may ask of us."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from fatbin.errors import FormatError
from fatbin.formats.buffers import HEAD_SIZE, Window

#: Each is far above what is shipped: PyTorch's wheel has 13,000 members, and unpacks to under 2 GB.
MAX_NESTING = 4
MAX_MEMBERS = 250_000
MAX_UNPACKED_MEMBERS = 16 << 30
#: A container image holds a whole system, so its limits on members and bytes are this many times as high.
_IMAGE_ALLOWANCE = 8
#: A larger member is unpacked to a temporary file and mapped, so that memory does not grow with it.
_LARGEST_IN_MEMORY = 8 << 20
_BLOCK_SIZE = 1 << 20

#: Says from a member's first bytes whether the rest is worth unpacking.
Wanted = Callable[[bytes], bool]


def whole(head: bytes) -> bool:
    """The `Wanted` that takes any member."""
    return True


class Member(NamedTuple):
    name: str
    #: Returns the content, or None if it is not wanted. A `FormatError` from it spoils this member alone.
    #: In a compressed stream it works only until the next member is asked for.
    read: Callable[[Wanted], Window | None]
    #: How much of the archive has been passed, from 0 to 1.
    share: float = 0
    #: For a symbolic link, the name of the member that it leads to.
    link: str = ""
    #: For a file of a folder, its size.
    size: int = 0
    #: Whether it is a member of a zip file that is not merely stored.
    deflated: bool = False

    @classmethod
    def holding(cls, name: str, content: Window) -> Member:
        return cls(name, lambda wanted: content if wanted(bytes(content.view[:HEAD_SIZE])) else None)

    @classmethod
    def unreadable(cls, name: str, error: FormatError) -> Member:
        def read(wanted: Wanted) -> Window:
            raise error

        return cls(name, read)


class UnpackBudget:
    """What one input may unpack, with all the archives inside it."""

    def __init__(self) -> None:
        self._members = 0
        self._size = 0
        self._allowance = 1

    def allow_for_image(self) -> None:
        self._allowance = _IMAGE_ALLOWANCE

    def take(self, members: int, size: int) -> None:
        """Count these in, or raise if that would pass a limit."""
        members += self._members
        if members > (limit := MAX_MEMBERS * self._allowance):
            raise FormatError(f"that makes {members:,} members of archives; the limit is {limit:,}")
        self.check_room_for(size)
        self._members = members
        self._size += size

    def check_room_for(self, size: int) -> None:
        """Raise at once for a member that is too large, and would otherwise be counted as it is unpacked."""
        total = self._size + size
        if total > (limit := MAX_UNPACKED_MEMBERS * self._allowance):
            raise FormatError(f"that makes {total:,} bytes to unpack; the limit is {limit:,}")


@dataclass(frozen=True)
class Unpacking:
    """What a format needs to list the members of one archive."""

    budget: UnpackBudget
    #: Whether the user has excluded the member of this name.
    excludes: Callable[[str], bool]


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def member_path(archive: str, member: str) -> str:
    """What messages call a member. It stays on one line, so that it cannot pass for a message of its own.

    The content of a compressed file has no name, and goes by the file's.
    """
    return archive + "!" + member.replace("\n", "\\n") if member else archive


def holder_of(path: str) -> str:
    """The path of the folder or archive that a file lies in; empty if `path` names none."""
    return path[: max(path.rfind("!"), path.rfind("/"), 0)]


def base_name(path: str) -> str:
    return path[max(path.rfind("!"), path.rfind("/")) + 1 :]


def read_if_wanted(file: Readable, wanted: Wanted) -> Window | None:
    head = file.read(HEAD_SIZE)
    return _read_rest(file, head) if wanted(head) else None


def _read_rest(file: Readable, head: bytes) -> Window:
    """All of a member whose first bytes, `head`, have been read from `file` already."""
    start = head + file.read(_LARGEST_IN_MEMORY)
    block = file.read(_BLOCK_SIZE)
    if not block:
        return Window(start)
    import mmap
    import tempfile

    try:
        with tempfile.TemporaryFile() as spool:
            spool.write(start)
            while block:
                spool.write(block)
                block = file.read(_BLOCK_SIZE)
            spool.flush()
            return Window(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise FormatError(f"cannot unpack it to {tempfile.gettempdir()}: {error.strerror}; set TMPDIR") from None
