"""Images that a program keeps among its data, in no container: cubins, PTX strings, and either in a zstd frame.

Code that handles these formats holds their magic numbers too, so only what reads as a whole image is taken.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats import codecs, elf
from fatbin.formats.buffers import Window
from fatbin.formats.device import entry, ptx
from fatbin.formats.device.container import is_container, read_container
from fatbin.formats.device.image import StoredImage, Stream

_PTX_START = b".version"
#: It has no unbounded repeat, so that a run of near misses takes linear time.
_PTX_HEADER = re.compile(
    rb"\.version[ \t]{1,8}[0-9]{1,2}\.[0-9]\s{1,80}(?:(?://[^\n]{0,200}\n|/\*[^*]{0,400}\*/)\s{0,80}){0,8}\.target\s"
)
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_PTX_CONTENT = re.compile(rb"\.(?:entry|func|global|const)\s")
_BODY_END = re.compile(rb"[\n;][ \t]{0,80}\}")
_PEEK_SIZE = 4096


class Loose(NamedTuple):
    offset: int
    size: int
    images: tuple[StoredImage, ...]


class _Found(NamedTuple):
    """What starts at a magic number."""

    size: int = 0
    #: The images of each container that it stands for.
    units: Sequence[tuple[StoredImage, ...]] = ()


#: Takes the bytes from a magic number on.
_LooseReader = Callable[[Window], _Found]


def find_loose(data: Window, span: range, *, with_ptx: bool) -> list[Loose]:
    """Those that lie wholly in `span`. What lies inside another, as the PTX in a debug cubin does, is left out."""
    searches: list[tuple[bytes, _LooseReader]] = [
        (elf.MAGIC_64_BIT_LITTLE_ENDIAN, _read_cubin),
        (codecs.ZSTD_MAGIC, _read_frame),
    ]
    if with_ptx:
        searches.append((_PTX_START, _read_ptx))
    found: list[Loose] = []
    for magic, reader in searches:
        taken = [range(item.offset, item.offset + item.size) for item in found]
        found += [item for gap in gaps_in(span, taken) for item in _search(data, gap, magic, reader)]
        found.sort(key=lambda item: item.offset)
    return found


def gaps_in(span: range, taken: list[range]) -> Iterator[range]:
    """The parts of `span` that none of `taken` covers. Those are in the order of their starts."""
    start = span.start
    for other in taken:
        if other.start >= span.stop:
            break
        if other.start > start:
            yield range(start, other.start)
        start = max(start, other.stop)
    if start < span.stop:
        yield range(start, span.stop)


def _search(data: Window, span: range, magic: bytes, reader: _LooseReader) -> Iterator[Loose]:
    position = data.find(magic, span.start, span.stop)
    while position >= 0:
        size, units = reader(data.part(position, span.stop - position))
        yield from (Loose(position, size, images) for images in units)
        position = data.find(magic, position + max(size, len(magic)), span.stop)


def _read_cubin(data: Window) -> _Found:
    with suppress(FormatError):
        if elf.machine_of(data.view) == elf.EM_CUDA and elf.Elf(data.view).header.shoff:
            image = StoredImage.from_bytes(data.view)
            return _Found(image.stored_size, [(image,)])
    return _Found()


def _read_ptx(data: Window) -> _Found:
    """A C string ends at its NUL. Those of Rust and cuDNN have none, and end with the last function's body."""
    if not _PTX_HEADER.match(data.view):
        return _Found()
    end = _next_header(data)
    stray = _NOT_TEXT.search(data.view, 0, end)
    text = bytes(data.view[: stray.start() if stray else end])
    if not text.rstrip().endswith((b"}", b";")):
        text = text[: max((body.end() for body in _BODY_END.finditer(text)), default=len(text))]
    with suppress(FormatError):  # A compiler's template has a placeholder for the target.
        if _PTX_CONTENT.search(text):
            header = ptx.read_header(text)
            image = StoredImage("ptx", header.target, len(text), Stream(data.view[: len(text)]), header.isa)
            return _Found(len(text), [(image,)])
    return _Found(len(text))


def _next_header(data: Window) -> int:
    position = data.find(_PTX_START, 1)
    while position >= 0 and not _PTX_HEADER.match(data.view, position):
        position = data.find(_PTX_START, position + 1)
    return len(data.view) if position < 0 else position


def _read_frame(data: Window) -> _Found:
    """Once a frame has shown itself to hold device code, damage to it is an error."""
    size = codecs.zstd_frame_size(data.view)
    if size is None:
        return _Found()
    frame = data.view[:size]
    head = codecs.peek_at_frame(frame, _PEEK_SIZE)
    if head is None:
        return _Found()
    if is_container(head):
        return _Found(size, list(_containers(codecs.unpack_frame(frame))))
    if elf.machine_of(head) != elf.EM_CUDA and not ptx.is_ptx(head):
        return _Found(size)
    content = codecs.unpack_frame(frame)
    stream = Stream(frame, codecs.PROGRAMS_ZSTD, len(content))
    return _Found(size, [(replace(StoredImage.from_bytes(content), stored_size=size, stream=stream),)])


def _containers(content: bytes) -> Iterator[tuple[StoredImage, ...]]:
    position = 0
    while position >= 0:
        container = read_container(content, position)
        yield container.images
        position = content.find(entry.MAGIC, position + container.size)
