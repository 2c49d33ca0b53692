"""The note that `prune` leaves in a library's container: the targets that it dropped. docs/formats.md has the layout.

`check` tells variants from missing kernels by what each container was built for, which the kept images no longer show.
"""

from __future__ import annotations

import struct
from collections.abc import Collection

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import Buffer, cut, pad, text, unpack
from fatbin.targets.target import Target

MAGIC = b"FATBINPR"
VERSION = 1

_HEADER = struct.Struct("<8sII")  # magic, version, length of the list


def write_note(dropped: Collection[Target]) -> bytes:
    listed = " ".join(map(str, sorted(dropped))).encode()
    return pad(_HEADER.pack(MAGIC, VERSION, len(listed)) + listed)


def read_note(spare: Buffer) -> frozenset[Target]:
    _, version, length = unpack(_HEADER, spare, 0, "prune's note")
    if version != VERSION:
        raise FormatError(f"prune's note is of version {version}, and this fatbin knows {VERSION}; update fatbin")
    names = text(cut(spare, _HEADER.size, length, "prune's note")).split()
    try:
        return frozenset(map(Target.parse, names))
    except InputError:
        raise FormatError("prune's note is damaged") from None
