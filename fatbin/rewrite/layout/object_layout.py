"""Laying out an object file afresh. Nothing in an object depends on where its sections lie."""

from __future__ import annotations

from collections.abc import Mapping

from fatbin.formats import elf
from fatbin.formats.buffers import align
from fatbin.rewrite.patchwork import Patchwork, Pieces, UnsafeError, size_of, zeros

#: A linker places sections by their own alignment, so in the file a page is enough.
_LARGEST_ALIGNMENT = 4096


def lay_out_object(file: elf.Elf, patchwork: Patchwork, new_sections: Mapping[int, Pieces]) -> Pieces:
    """The file with `patchwork`'s patches, and with new contents for the sections of these indices."""
    if file.header.phnum:
        raise UnsafeError("it is an object file with program headers")
    sections = list(file.sections)
    body: Pieces = []
    position = elf.HEADER.size
    for index, section in sorted(enumerate(sections), key=lambda item: item[1].offset):
        if not section.type:
            continue
        if index in new_sections:
            content = new_sections[index]
        else:
            content = patchwork.pieces(section.offset, section.offset + section.file_size)
        start = align(position, min(max(section.alignment, 1), _LARGEST_ALIGNMENT))
        sections[index] = section._replace(offset=start, size=size_of(content) if section.file_size else section.size)
        body += zeros(start - position)
        body += content
        position = start + size_of(content)
    table_offset = align(position)
    header = elf.HEADER.pack(*file.header._replace(shoff=table_offset))
    table = b"".join(elf.SECTION.pack(*section) for section in sections)
    return [header, *body, *zeros(table_offset - position), table]
