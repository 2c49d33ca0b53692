"""Writing NVIDIA's fatbin container. Without compression and a manifest, the bytes are those of fatbinary 13."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fatbin.errors import InputError
from fatbin.formats import codecs
from fatbin.formats.buffers import Buffer, pad
from fatbin.formats.device import entry, ptx
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.entry import CONTAINER, ENTRY, PAIR, EntryHeader, read_extension
from fatbin.formats.device.image import Image, Stream
from fatbin.formats.device.manifest import Record, Signatures, write_manifest

COMPRESSIONS = ("lz4", "zstd", "solid", "none")


def describe(image: Image, tools: Mapping[str, str] | None = None, signatures: Signatures | None = None) -> Image:
    """A cubin or PTX with a fresh manifest record. What is not given is kept from its old record, or read from it."""
    assert image.target
    data = image.read()
    if tools is None:
        tools = image._record.tools if image._record else {"ptxas": str(image.toolkit)} if image.toolkit else {}
    known = signatures or {}
    details = tools, {kernel.name: known.get(kernel.name) or kernel.params for kernel in image.kernels}
    kind = entry.KIND_CUBIN if image.kind == "cubin" else entry.KIND_PTX
    digest = hashlib.sha256(data).digest()
    record = Record(digest, len(data), kind, image.target, image.toolkit, image.relocatable, lambda: details)
    return replace(image, _record=record)


def write_container(images: Sequence[Image], compress: str = "lz4", manifest: bool = True) -> bytes:
    """A container of `images`, in their order. Kinds that we cannot decode are copied entry for entry."""
    if compress not in COMPRESSIONS:
        raise InputError(f"unknown compression {compress!r}; choose from {', '.join(COMPRESSIONS)}")
    ours = [_as_stored(image) for image in images if image.kind in ("cubin", "ptx")]
    if compress == "solid" and len(ours) > 1 + manifest:
        # A group cannot carry the manifest, so the smallest image stays outside.
        outside = [min(ours, key=lambda image: image.size)] if manifest else []
        inside = sorted((image for image in ours if image not in outside), key=lambda image: image.kind != "ptx")
        ours = outside + inside
        written = [*(write_entry(image, "zstd", hard=True) for image in outside), write_group(inside)]
    else:
        written = [write_entry(image, "zstd" if compress == "solid" else compress) for image in ours]
    if manifest and ours:
        records = [(image if image._record else describe(image))._record for image in ours]
        written[0] = with_spare(written[0], write_manifest([record for record in records if record]))
    return join_entries([*written, *(_foreign_entry(image) for image in images if image.kind not in ("cubin", "ptx"))])


def join_entries(written: Sequence[Buffer]) -> bytes:
    return b"".join([CONTAINER.pack(entry.MAGIC, sum(map(len, written))), *written])


def with_spare(whole: Buffer, spare: bytes) -> bytes:
    """The entry with `spare` as its spare header bytes, in place of any that it had."""
    header = EntryHeader.read(whole)
    end = min(read_extension(header, whole).end, header.header_size)
    resized = header._replace(header_size=end + len(spare))
    return b"".join((resized.pack(), whole[ENTRY.size : end], spare, whole[header.header_size :]))


def write_entry(image: Image, codec: str, *, hard: bool = False) -> bytes:
    header, extension, payload = _entry_parts(image)
    return _compressed(header._replace(header_size=ENTRY.size + len(extension)), extension, payload, codec, hard)


def write_group(images: Sequence[Image], codec: str = "zstd") -> bytes:
    headers, payloads, offset = [], [], 0
    for image in images:
        header, extension, payload = _entry_parts(image)
        payloads.append(pad(payload))
        headers.append(header._replace(header_size=offset, payload_size=len(payloads[-1])).pack() + extension)
        offset += len(payloads[-1])
    table = PAIR.pack(len(images), PAIR.size + sum(map(len, headers))) + b"".join(headers)
    group = EntryHeader(entry.KIND_GROUP, header_size=ENTRY.size + len(table), options_offset=ENTRY.size, minor=1)
    return _compressed(group, table, b"".join(payloads), codec, hard=True)


def _as_stored(image: Image) -> Image:
    if image.kind != "ptx":
        return image
    text = image.read()
    stored = ptx.minify(text)
    if stored == text:
        return image
    smaller = replace(image, _stream=Stream(stored), _span=None, _record=None)
    return describe(smaller, image._record.tools, image._record.signatures) if image._record else smaller


def _foreign_entry(image: Image) -> bytes:
    if not image._entry or image.grouped:
        raise InputError(f"a fatbin cannot hold this {image.kind} image; leave it out")
    return with_spare(image._entry, b"")


def _compressed(header: EntryHeader, extension: bytes, payload: bytes, codec: str, hard: bool) -> bytes:
    if codec != "none":
        packed = codecs.compress(payload, codec, hard=hard)
        flags = header.flags | entry.CODEC_FLAGS[codec]
        header = header._replace(flags=flags, compressed_size=len(packed), unpacked_size=len(payload))
        payload = packed
    payload = pad(payload)
    return header._replace(payload_size=len(payload)).pack() + extension + payload


def _entry_parts(image: Image) -> tuple[EntryHeader, bytes, bytes]:
    """The header, with its sizes left open; the header's extension; and the payload."""
    assert image.target
    payload = image.read()
    flags = entry.FLAGS_64_BIT_LINUX | entry.SUFFIX_FLAGS.get(image.target.suffix, 0) | entry.FLAG_DEBUG * image.debug
    options: tuple[int, bytes] | None = None
    if image.ptx_isa:
        header = EntryHeader(entry.KIND_PTX, major=image.ptx_isa.major, minor=image.ptx_isa.minor)
        payload += b"\0"
        options = len(image.options.encode()), image.options.encode() + b"\0"
    else:
        cubin = Cubin(payload)
        header = EntryHeader(entry.KIND_CUBIN, major=1, minor=cubin.abi)
        if image.target.number >= 100:
            # Without the flag and this copy of .nv.compat, NVIDIA's linker refuses an sm_100f cubin for sm_103.
            flags |= entry.FLAG_SM100_CUBIN
            if cubin.compat:
                options = len(cubin.compat), b"\0" + bytes(cubin.compat)
    header = header._replace(arch=image.target.number, flags=flags)
    extension = b""
    if name := image.identifier.encode():
        header = header._replace(identifier_offset=ENTRY.size, identifier_size=len(name))
        extension = pad(name + b"\0")
    if options:
        header = header._replace(options_offset=ENTRY.size + len(extension))
        extension += PAIR.pack(header.options_offset + PAIR.size, options[0]) + pad(options[1])
    return header, extension, payload
