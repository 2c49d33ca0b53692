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
from fatbin.formats.device.image import StoredImage, Stream
from fatbin.formats.device.kernel_info import with_types
from fatbin.formats.device.manifest import Details, ManifestRecord, Signatures, write_manifest

COMPRESSIONS = ("lz4", "zstd", "solid", "none")


def check_compression(compress: str) -> None:
    if compress not in COMPRESSIONS:
        raise InputError(f"unknown compression {compress!r}; choose from {', '.join(COMPRESSIONS)}")


def with_record(
    image: StoredImage, tools: Mapping[str, str] | None = None, signatures: Signatures | None = None
) -> StoredImage:
    """A cubin or PTX with a fresh manifest record. What is not given is kept from its old record, or read from it.

    `signatures` may be another image's: only their types are taken.
    """
    return replace(image, record=_new_record(image, tools, signatures or {}))


def _new_record(image: StoredImage, tools: Mapping[str, str] | None, signatures: Signatures) -> ManifestRecord:
    assert image.target
    data = image.read()
    details = Details(
        tools=_known_tools(image) if tools is None else tools,
        signatures={
            kernel.name: with_types(kernel.params, signatures.get(kernel.name)) or kernel.params
            for kernel in image.kernels
        },
    )
    kind = entry.KIND_CUBIN if image.kind == "cubin" else entry.KIND_PTX
    digest = hashlib.sha256(data).digest()
    return ManifestRecord(digest, len(data), kind, image.target, image.toolkit, image.relocatable, lambda: details)


def _known_tools(image: StoredImage) -> Mapping[str, str]:
    if image.record:
        return image.record.tools
    return {"ptxas": str(image.toolkit)} if image.toolkit else {}


def write_container(images: Sequence[StoredImage], compress: str = "lz4", manifest: bool = True) -> bytes:
    """A container of `images`, in their order. Kinds that we cannot decode are copied entry for entry."""
    check_compression(compress)
    loadable = [_minified(image) for image in images if image.loadable]
    alone, grouped = _split_for_group(loadable, manifest) if compress == "solid" else (loadable, [])
    codec = "zstd" if compress == "solid" else compress
    written = [write_entry(image, codec, smallest=bool(grouped)) for image in alone]
    if grouped:
        written.append(write_group(grouped))
    if manifest and loadable:
        records = [image.record or _new_record(image, None, {}) for image in (*alone, *grouped)]
        written[0] = with_spare(written[0], write_manifest(records))
    written += [_foreign_entry(image) for image in images if not image.loadable]
    return join_entries(written)


def _split_for_group(images: list[StoredImage], manifest: bool) -> tuple[list[StoredImage], list[StoredImage]]:
    """Return the images that get entries of their own, and those that are compressed together, PTX first."""
    # A group cannot carry the manifest, so the smallest image stays outside.
    alone = [min(images, key=lambda image: image.size)] if manifest and images else []
    grouped = [image for image in images if image not in alone]
    if len(grouped) < 2:
        return images, []
    return alone, sorted(grouped, key=lambda image: image.kind != "ptx")


def join_entries(written: Sequence[Buffer]) -> bytes:
    return b"".join([CONTAINER.pack(entry.MAGIC, sum(map(len, written))), *written])


def with_spare(whole: Buffer, spare: bytes) -> bytes:
    """The entry with `spare` as its spare header bytes, in place of any that it had. Its header alone will do too."""
    header = EntryHeader.read(whole)
    end = min(read_extension(header, whole).end, header.header_size)
    resized = header._replace(header_size=end + len(spare))
    return b"".join((resized.pack(), whole[ENTRY.size : end], spare, whole[header.header_size :]))


def recompressed_entry(image: StoredImage, codec: str) -> bytes:
    """The entry of a cubin or PTX, as small as `codec` makes it. Of its header, only the codec and sizes change."""
    if image.grouped:
        return write_entry(image, codec, smallest=True)
    payload = bytes(image.stream.unpack())
    if image.compression == "none":
        closing_nul = 1 if image.kind == "ptx" else 0
        payload = payload[: max(image.size + closing_nul, len(payload.rstrip(b"\0")))]
    header = EntryHeader.read(image.entry)
    without_codec = header._replace(flags=header.flags & ~sum(entry.CODEC_FLAGS.values()))
    extension = bytes(image.entry[ENTRY.size : header.header_size])
    return _compressed(without_codec, extension, payload, codec, smallest=True)


def write_entry(image: StoredImage, codec: str, *, smallest: bool = False) -> bytes:
    header, extension, payload = _entry_parts(image)
    return _compressed(header._replace(header_size=ENTRY.size + len(extension)), extension, payload, codec, smallest)


def write_group(images: Sequence[StoredImage], codec: str = "zstd") -> bytes:
    headers = []
    payloads = []
    offset = 0
    for image in images:
        header, extension, payload = _entry_parts(image)
        payload = pad(payload)
        headers.append(header._replace(header_size=offset, payload_size=len(payload)).pack() + extension)
        payloads.append(payload)
        offset += len(payload)
    table = PAIR.pack(len(images), PAIR.size + sum(map(len, headers))) + b"".join(headers)
    group = EntryHeader(entry.KIND_GROUP, header_size=ENTRY.size + len(table), options_offset=ENTRY.size, minor=1)
    return _compressed(group, table, b"".join(payloads), codec, smallest=True)


def _minified(image: StoredImage) -> StoredImage:
    """PTX without its comments and spare blanks. A cubin is returned as it is."""
    if image.kind != "ptx":
        return image
    text = image.read()
    stored = ptx.minify(text)
    if stored == text:
        return image
    smaller = replace(image, stream=Stream(stored), span=None, record=None)
    return with_record(smaller, image.record.tools, image.record.signatures) if image.record else smaller


def _foreign_entry(image: StoredImage) -> bytes:
    if not image.entry or image.grouped:
        raise InputError(f"a fatbin cannot hold this {image.kind} image; leave it out")
    return with_spare(image.entry, b"")


def _compressed(header: EntryHeader, extension: bytes, payload: bytes, codec: str, smallest: bool) -> bytes:
    if codec != "none":
        packed = codecs.compress(payload, codec, smallest=smallest)
        flags = header.flags | entry.CODEC_FLAGS[codec]
        header = header._replace(flags=flags, compressed_size=len(packed), unpacked_size=len(payload))
        payload = packed
    payload = pad(payload)
    return header._replace(payload_size=len(payload)).pack() + extension + payload


def _entry_parts(image: StoredImage) -> tuple[EntryHeader, bytes, bytes]:
    """The header, with its sizes left open; the header's extension; and the payload."""
    assert image.target
    payload = image.read()
    flags = entry.FLAGS_64_BIT_LINUX | entry.SUFFIX_FLAGS.get(image.target.suffix, 0)
    if image.debug:
        flags |= entry.FLAG_DEBUG
    options = b""  # They are stored with one NUL, which their size does not count.
    if image.ptx_isa:
        header = EntryHeader(entry.KIND_PTX, major=image.ptx_isa.major, minor=image.ptx_isa.minor)
        payload += b"\0"
        options = image.options.encode() + b"\0"
    else:
        cubin = Cubin(payload)
        header = EntryHeader(entry.KIND_CUBIN, major=1, minor=cubin.abi)
        if image.target.number >= 100:
            # Without the flag and this copy of .nv.compat, NVIDIA's linker refuses an sm_100f cubin for sm_103.
            flags |= entry.FLAG_SM100_CUBIN
            if cubin.compat:
                options = b"\0" + bytes(cubin.compat)
    header = header._replace(arch=image.target.number, flags=flags)
    extension = b""
    if name := image.identifier.encode():
        header = header._replace(identifier_offset=ENTRY.size, identifier_size=len(name))
        extension = pad(name + b"\0")
    if options:
        header = header._replace(options_offset=ENTRY.size + len(extension))
        extension += PAIR.pack(header.options_offset + PAIR.size, len(options) - 1) + pad(options)
    return header, extension, payload
