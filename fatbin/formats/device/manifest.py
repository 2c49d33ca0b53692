"""The manifest: what a bundle should hold. docs/formats.md gives the layout.

A fixed table comes first, so that a loader can choose and check an image without parsing JSON.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, cut, pad, unpack
from fatbin.formats.device.kernel_info import Param
from fatbin.targets.target import Target, Version

MAGIC = b"FATBINMF"
VERSION = 1

_HEADER = struct.Struct("<8sIIII")  # magic, version, rows, length of the details, CRC-32 of rows and details
_ROW = struct.Struct("<32sIHHcBBB4x")  # SHA-256, size, kind, number, suffix, toolkit (two), relocatable
_MAX_DETAILS = 1 << 28

Signatures = Mapping[str, tuple[Param, ...]]
Details = tuple[Mapping[str, str], Signatures]


def _read_details(stored: Buffer, count: int) -> list[Details]:
    import json

    try:
        document = json.loads(zlib.decompressobj().decompress(stored, _MAX_DETAILS))
        kernels = [(str(item["name"]), tuple(map(_read_param, item["params"]))) for item in document["kernels"]]
        return [
            ({str(k): str(v) for k, v in item["tools"].items()}, dict(kernels[i] for i in item["kernels"]))
            for item in (document["images"][index] for index in range(count))
        ]
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise FormatError("the manifest's list of kernels is damaged") from None


def _read_param(item: dict[str, Any]) -> Param:
    return Param(int(item["offset"]), int(item["size"]), str(item["type"]), str(item["declared"]))


@dataclass(frozen=True)
class Record:
    """What the manifest says of one image."""

    sha256: bytes
    size: int
    kind: int
    target: Target
    toolkit: Version | None
    relocatable: bool
    #: Returns the tools and the signatures. A stored manifest parses them on the first call.
    details: Callable[[], Details] = field(repr=False)

    @property
    def tools(self) -> Mapping[str, str]:
        return self.details()[0]

    @property
    def signatures(self) -> Signatures:
        return self.details()[1]


def read_manifest(data: Buffer) -> list[Record]:
    """The records in `data`, which starts with `MAGIC`."""
    _, version, count, length, checksum = unpack(_HEADER, data, 0, "the manifest")
    if version != VERSION:
        raise FormatError(f"the manifest has version {version}, and this fatbin reads {VERSION}; update fatbin")
    body = cut(data, _HEADER.size, count * _ROW.size + length, "the manifest")
    if zlib.crc32(body) != checksum:
        raise FormatError("the manifest is damaged; build or copy the bundle again")
    details = cache(lambda: _read_details(body[count * _ROW.size :], count))
    return [
        Record(
            digest,
            size,
            kind,
            Target(kind != 2, number, suffix.rstrip(b"\0").decode("latin-1")),
            Version(major, minor) if major else None,
            bool(relocatable),
            partial(lambda index: details()[index], index),
        )
        for index, (digest, size, kind, number, suffix, major, minor, relocatable) in enumerate(
            _ROW.iter_unpack(body[: count * _ROW.size])
        )
    ]


def write_manifest(records: Sequence[Record]) -> bytes:
    import json

    kernels: dict[tuple[str, tuple[Param, ...]], int] = {}
    images = [
        {
            "tools": dict(record.tools),
            "kernels": [kernels.setdefault(kernel, len(kernels)) for kernel in record.signatures.items()],
        }
        for record in records
    ]
    listed = [{"name": name, "params": [param._asdict() for param in params]} for name, params in kernels]
    details = zlib.compress(json.dumps({"images": images, "kernels": listed}, separators=(",", ":")).encode(), 9)
    rows = b"".join(
        _ROW.pack(
            record.sha256,
            record.size,
            record.kind,
            record.target.number,
            record.target.suffix.encode() or b"\0",
            *(record.toolkit or (0, 0)),
            record.relocatable,
        )
        for record in records
    )
    return pad(_HEADER.pack(MAGIC, VERSION, len(records), len(details), zlib.crc32(rows + details)) + rows + details)
