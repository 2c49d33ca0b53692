"""Tar files, plain or compressed, through `tarfile`; and compressed files that hold one file and no tar."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import Buffer, BufferFile, Window
from fatbin.formats.packages.compressed import Decompressed, check_last_frame, is_compressed
from fatbin.formats.packages.member import Member, UnpackBudget, Unpacking, Wanted, read_if_wanted

if TYPE_CHECKING:
    from tarfile import TarFile, TarInfo

_BLOCK_SIZE = 512
_MAGIC_FIELD = slice(257, 262)
#: tarfile reads a long name or an extended header in one piece, whatever size it claims.
_LARGEST_READ = 16 << 20


class TarEntry(NamedTuple):
    info: TarInfo
    member: Member


def is_tar_or_compressed(head: Buffer) -> bool:
    return _is_tar(head) or is_compressed(head)


def members(data: Window, unpacking: Unpacking) -> Iterator[Member]:
    if is_compressed(data.view) and not _is_tar(Decompressed(data.view, unpacking.budget).read(_BLOCK_SIZE)):
        yield Member("", partial(_read_only_file, data, unpacking.budget))
    else:
        yield from visible_members(data, unpacking, lambda entry: True, must_end=not is_compressed(data.view))


def visible_members(
    data: Window, unpacking: Unpacking, is_visible: Callable[[TarEntry], bool], *, must_end: bool = False
) -> Iterator[Member]:
    """The files and symbolic links that `is_visible` takes. It is asked once of every entry, in order.

    A file with hard links is stored under its first name. If that is hidden or excluded, and another is not, the
    archive is read a second time, to give the file under the other. `must_end` asks for tar's closing zeros.
    """
    passed_over = set()
    other_names: dict[str, str] = {}
    for entry in _entries(data, unpacking.budget, must_end):
        info, member = entry
        if not is_visible(entry) or unpacking.excludes(member.name):
            passed_over.add(member.name)
        elif info.isreg() or info.issym():
            yield member
        elif info.islnk() and _plain_name(info.linkname) in passed_over:
            other_names.setdefault(_plain_name(info.linkname), member.name)
    if other_names:
        for info, member in _entries(data, unpacking.budget, must_end):
            if info.isreg() and member.name in other_names:
                yield member._replace(name=other_names[member.name], share=1)


def _is_tar(head: Buffer) -> bool:
    return head[_MAGIC_FIELD] == b"ustar"


def _read_only_file(data: Window, budget: UnpackBudget, wanted: Wanted) -> Window | None:
    check_last_frame(data.view)
    return read_if_wanted(Decompressed(data.view, budget), wanted)


class _WatchedFile:
    """What tarfile reads from. It remembers the last block, because tarfile takes a damaged header for the end."""

    def __init__(self, file: BufferFile | Decompressed) -> None:
        self._file = file
        self.tell = file.tell
        self.seek = file.seek
        self.last_block = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_READ:
            raise FormatError(f"a header of the tar file claims {size:,} bytes; the limit is {_LARGEST_READ:,}")
        self.last_block = self._file.read(size)
        return self.last_block

    def seekable(self) -> bool:
        return True


def _entries(data: Window, budget: UnpackBudget, must_end: bool) -> Iterator[TarEntry]:
    import tarfile

    check_last_frame(data.view)
    stream = Decompressed(data.view, budget) if is_compressed(data.view) else None
    file: Any = _WatchedFile(stream or BufferFile(data.view))
    with _tar_errors():
        archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
    size_unpacked = stream.tell if stream else data.view.__len__
    info = None
    while info := _next(archive, info, size_unpacked, must_end):
        lies_in_the_file = stream is None and not info.issparse()
        budget.take(1, 0)
        budget.check_room_for(0 if lies_in_the_file else info.size)
        name = _plain_name(info.name)
        if info.issym():
            link = _plain_name(posixpath.join(posixpath.dirname(name), info.linkname))
            member = Member(name, lambda wanted: None, link=link)
        elif lies_in_the_file:
            member = Member.holding(name, data.part(info.offset_data, info.size))
        else:
            budget.take(0, info.size if info.issparse() else 0)
            member = Member(name, partial(_read, archive, info))
        yield TarEntry(info, member._replace(share=stream.share if stream else info.offset / len(data.view)))
    _check_end(file, must_end)


def _next(archive: Any, last: TarInfo | None, size_unpacked: Callable[[], int], must_end: bool) -> TarInfo | None:
    import tarfile

    with _tar_errors():
        try:
            info: TarInfo | None = archive.next()
        except tarfile.ReadError:
            # umoci, for one, ends a layer with the last byte of its last file, and pads nothing.
            if must_end or last is None or size_unpacked() != last.offset_data + last.size:
                raise
            return None
    archive.members.clear()  # It would keep every header.
    return info


def _read(archive: TarFile, info: TarInfo, wanted: Wanted) -> Window | None:
    with _tar_errors():
        file = archive.extractfile(info)
        return read_if_wanted(file, wanted) if file else None


def _check_end(file: _WatchedFile, must_end: bool) -> None:
    """Only zeros may follow the last member. Reading them also lets the decompressor check its checksum."""
    block = file.last_block
    if must_end and len(block) < _BLOCK_SIZE:
        raise FormatError("the tar file is cut short")
    while block:
        if block.count(0) < len(block):
            raise FormatError("the tar file has a damaged header, or data after its end")
        block = file.read(1 << 20)


def _plain_name(name: str) -> str:
    return posixpath.normpath("/" + name).lstrip("/")


@contextmanager
def _tar_errors() -> Iterator[None]:
    import tarfile

    try:
        yield
    except InputError:
        raise
    except (tarfile.TarError, ValueError, OverflowError, IndexError, OSError, RecursionError) as error:
        raise FormatError(f"the tar file is damaged or cut short ({error})") from None
