"""The manifest: what a bundle should hold. docs/formats.md gives the layout.

A fixed table comes first, so that a loader can choose and check an image without parsing JSON.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, cut, pad, unpack
from fatbin.formats.device.entry import KIND_CUBIN
from fatbin.formats.device.kernel_info import Param
from fatbin.targets.target import Target, Version

MAGIC = b"FATBINMF"
VERSION = 1

_HEADER = struct.Struct("<8sIIII")  # magic, version, rows, length of the details, CRC-32 of rows and details
_ROW = struct.Struct("<32sIHHcBBB4x")  # SHA-256, size, kind, number, suffix, toolkit (two), relocatable
_MAX_DETAILS = 1 << 28

Signatures = Mapping[str, tuple[Param, ...]]


class Details(NamedTuple):
    """The part of a record that is stored as JSON."""

    #: The version of each tool that made the image.
    tools: Mapping[str, str]
    signatures: Signatures


def _read_details(stored: Buffer, count: int) -> list[Details]:
    import json

    try:
        document = json.loads(zlib.decompressobj().decompress(stored, _MAX_DETAILS))
        kernels = [(str(item["name"]), tuple(map(_read_param, item["params"]))) for item in document["kernels"]]
        details = []
        for index in range(count):
            image = document["images"][index]
            tools = {str(name): str(version) for name, version in image["tools"].items()}
            details.append(Details(tools, dict(kernels[place] for place in image["kernels"])))
    except (zlib.error, ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise FormatError("the manifest's list of kernels is damaged") from None
    return details


def _read_param(item: dict[str, Any]) -> Param:
    return Param(int(item["offset"]), int(item["size"]), str(item["type"]), str(item["declared"]))


@dataclass(frozen=True)
class ManifestRecord:
    """What the manifest says of one image."""

    sha256: bytes
    size: int
    kind: int
    target: Target
    toolkit: Version | None
    relocatable: bool
    #: A stored manifest parses its JSON on the first call.
    details: Callable[[], Details] = field(repr=False)

    @property
    def tools(self) -> Mapping[str, str]:
        return self.details().tools

    @property
    def signatures(self) -> Signatures:
        return self.details().signatures


def read_manifest(data: Buffer) -> list[ManifestRecord]:
    """The records in `data`, which starts with `MAGIC`."""
    _, version, count, length, checksum = unpack(_HEADER, data, 0, "the manifest")
    if version != VERSION:
        raise FormatError(f"the manifest has version {version}, and this fatbin reads {VERSION}; update fatbin")
    rows_size = count * _ROW.size
    body = cut(data, _HEADER.size, rows_size + length, "the manifest")
    if zlib.crc32(body) != checksum:
        raise FormatError("the manifest is damaged; build or copy the bundle again")
    all_details = cache(partial(_read_details, body[rows_size:], count))

    def details_of(index: int) -> Details:
        return all_details()[index]

    rows = _ROW.iter_unpack(body[:rows_size])
    return [_read_row(row, partial(details_of, index)) for index, row in enumerate(rows)]


def _read_row(row: tuple[Any, ...], details: Callable[[], Details]) -> ManifestRecord:
    digest, size, kind, number, suffix, major, minor, relocatable = row
    target = Target(kind != KIND_CUBIN, number, suffix.rstrip(b"\0").decode("latin-1"))
    toolkit = Version(major, minor) if major else None
    return ManifestRecord(digest, size, kind, target, toolkit, bool(relocatable), details)


def write_manifest(records: Sequence[ManifestRecord]) -> bytes:
    rows = b"".join(map(_write_row, records))
    details = _write_details(records)
    header = _HEADER.pack(MAGIC, VERSION, len(records), len(details), zlib.crc32(rows + details))
    return pad(header + rows + details)


def _write_row(record: ManifestRecord) -> bytes:
    target = record.target
    suffix = target.suffix.encode() or b"\0"
    major, minor = record.toolkit or (0, 0)
    return _ROW.pack(record.sha256, record.size, record.kind, target.number, suffix, major, minor, record.relocatable)


def _write_details(records: Sequence[ManifestRecord]) -> bytes:
    """Images share most of their kernels, so each kernel is listed once, and an image gives their places."""
    import json

    places: dict[tuple[str, tuple[Param, ...]], int] = {}
    images = []
    for record in records:
        own = [places.setdefault(kernel, len(places)) for kernel in record.signatures.items()]
        images.append({"tools": dict(record.tools), "kernels": own})
    kernels = [{"name": name, "params": [param._asdict() for param in params]} for name, params in places]
    document = json.dumps({"images": images, "kernels": kernels}, separators=(",", ":"))
    return zlib.compress(document.encode(), 9)
