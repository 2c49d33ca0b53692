"""What `fatbin nvcc` leaves in an object for the link: its runtime, and with -rdc its device code as LLVM bitcode.

A record is a line of JSON, followed by the bitcode whose sizes that gives. It lies in a section that a final link drops.
`ld -r` joins the sections of several objects, so one section may hold several records.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fatbin.errors import FormatError, InputError
from fatbin.formats import codecs
from fatbin.formats.buffers import Buffer, cut
from fatbin.targets.target import Target, Version

SECTION = ".fatbin.record"
FORMAT = 1

_CODEC = "zstd"
_LINK_ID = re.compile(r"[0-9a-f]{16}")


class CodeSettings(NamedTuple):
    """The options of a compile that matter to the stages which are left for the device link."""

    device_debug: bool
    lineinfo: bool
    fast_math: bool
    fmad: bool
    prec_div: bool
    prec_sqrt: bool
    #: 0 for no limit.
    max_registers: int
    ptxas_flags: str


class Bitcode(NamedTuple):
    compressed: bytes
    size: int

    @classmethod
    def of(cls, bitcode: bytes) -> Bitcode:
        return cls(codecs.compress(bitcode, _CODEC), len(bitcode))

    def read(self) -> bytes:
        return codecs.decompress(self.compressed, _CODEC, self.size)


class RelocatableCode(NamedTuple):
    """The device side of a source that was compiled with -rdc."""

    link_id: str
    #: The images that were asked for, each with the architecture that it is compiled for.
    gencodes: Mapping[Target, Target]
    settings: CodeSettings
    #: By architecture.
    modules: Mapping[Target, Bitcode]


class ObjectRecord(NamedTuple):
    #: The CUDA version whose headers the object was compiled with.
    runtime: Version
    relocatable: RelocatableCode | None = None
    #: For the object that a device link makes, the `link_id` of all that went into it.
    linked_ids: tuple[str, ...] = ()


def write_record(record: ObjectRecord) -> bytes:
    fields: dict[str, object] = {"format": FORMAT, "runtime": str(record.runtime)}
    if record.linked_ids:
        fields["linked"] = record.linked_ids
    modules: Mapping[Target, Bitcode] = {}
    if code := record.relocatable:
        modules = code.modules
        fields["id"] = code.link_id
        fields["gencodes"] = {str(target): str(arch) for target, arch in code.gencodes.items()}
        fields["settings"] = code.settings._asdict()
        fields["modules"] = {str(arch): [len(module.compressed), module.size] for arch, module in modules.items()}
    line = json.dumps(fields, separators=(",", ":")).encode() + b"\n"
    return b"".join([line, *(module.compressed for module in modules.values())])


def in_record_section(directive: str) -> str:
    """Assembly that puts the data of `directive` in the section, which its flag `e` keeps out of a final link."""
    return f'.pushsection {SECTION},"e"\n{directive}\n.popsection\n'


def read_records(section: Buffer) -> Iterator[ObjectRecord]:
    data = bytes(section)
    position = 0
    while position < len(data):
        end = data.find(b"\n", position) + 1
        try:
            fields = json.loads(data[position:end])
            if fields["format"] != FORMAT:
                raise _NewerFormatError
            record, position = _record(fields, data, end)
        except _NewerFormatError:
            raise FormatError("it was compiled by a newer fatbin; upgrade this one, or compile it again") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, InputError):
            raise FormatError(f"its section {SECTION} is damaged; compile it again") from None
        yield record


class _NewerFormatError(Exception):
    pass


def _record(fields: dict[str, Any], data: bytes, position: int) -> tuple[ObjectRecord, int]:
    """`position` is where the record's bitcode starts. Return the record, and where it ends."""
    record = ObjectRecord(Version.parse(fields["runtime"]), linked_ids=tuple(map(_link_id, fields.get("linked", ()))))
    if "id" not in fields:
        return record, position
    modules = {}
    for arch, (stored_size, size) in fields["modules"].items():
        if not all(isinstance(number, int) and number > 0 for number in (stored_size, size)):
            raise ValueError(arch)
        modules[Target.parse(arch)] = Bitcode(bytes(cut(data, position, stored_size, "bitcode")), size)
        position += stored_size
    gencodes = {Target.parse(target): Target.parse(arch) for target, arch in fields["gencodes"].items()}
    settings = CodeSettings(**fields["settings"])
    if [type(value) for value in settings] != [*[bool] * 6, int, str] or not gencodes:
        raise ValueError(settings)
    return record._replace(relocatable=RelocatableCode(_link_id(fields["id"]), gencodes, settings, modules)), position


def _link_id(text: str) -> str:
    """It becomes part of a symbol."""
    if not _LINK_ID.fullmatch(text):
        raise ValueError(text)
    return text
