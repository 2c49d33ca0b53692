"""What `fatbin nvcc` leaves in an object for the link: its runtime, and with -rdc its device code as LLVM bitcode.

A record is a line of JSON, and then the bitcode in LLVM's offload format, where `inspect` finds it too. It lies in a
section that a final link drops. `ld -r` joins the sections of several objects, so one may hold several records.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, get_type_hints

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, align
from fatbin.formats.device.image import identify
from fatbin.formats.device.offload import read_offload, write_offload
from fatbin.targets.arch_list import parse_arch
from fatbin.targets.target import Target, Version

SECTION = ".fatbin.record"
FORMAT = 1
#: A relocatable object calls a function whose name starts like this, and which only its device link defines. nvcc uses
#: the same prefix, so the linker's error for a missing device link is the familiar one.
LINKED_PREFIX = "__cudaRegisterLinkedBinary_"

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


class RelocatableCode(NamedTuple):
    """The device side of a source that was compiled with -rdc."""

    link_id: str
    #: The images that were asked for, each with the architecture that it is compiled for.
    gencodes: Mapping[Target, Target]
    settings: CodeSettings
    #: The bitcode for each architecture.
    modules: Mapping[Target, bytes]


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
    bitcode = b""
    if code := record.relocatable:
        bitcode = write_offload([identify(module, str(arch)) for arch, module in code.modules.items()])
        fields["id"] = code.link_id
        fields["gencodes"] = {str(target): str(arch) for target, arch in code.gencodes.items()}
        fields["settings"] = code.settings._asdict()
        fields["size"] = len(bitcode)
    line = json.dumps(fields, separators=(",", ":")).encode()
    padded_size = align(len(line) + 1)  # With its newline, so that the bitcode is aligned.
    return line.ljust(padded_size - 1) + b"\n" + bitcode


def in_record_section(directive: str) -> str:
    """Assembly that puts the data of `directive` in the section, which its flag `e` keeps out of a final link."""
    return f'.pushsection {SECTION},"e"\n{directive}\n.popsection\n'


def read_records(section: Buffer) -> Iterator[ObjectRecord]:
    data = bytes(section)
    position = 0
    while position < len(data):
        line_end = data.find(b"\n", position) + 1
        try:
            fields = json.loads(data[position:line_end])
            version = fields["format"]
            position = line_end + max(0, fields.get("size", 0))
            record = _record(fields, data[line_end:position]) if version == FORMAT else None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise FormatError(f"its section {SECTION} is damaged; compile it again") from None
        if record is None:
            raise FormatError("it was compiled by a newer fatbin; upgrade this one, or compile it again")
        yield record


def _record(fields: dict[str, Any], bitcode: bytes) -> ObjectRecord:
    record = ObjectRecord(Version.parse(fields["runtime"]), linked_ids=tuple(map(_link_id, fields.get("linked", ()))))
    if "id" not in fields:
        return record
    modules = {image.target: image.read() for image in read_offload(bitcode)[0].images if image.target}
    gencodes = {_known(target): _known(arch) for target, arch in fields["gencodes"].items()}
    settings = CodeSettings(**fields["settings"])
    has_right_types = [type(value) for value in settings] == list(get_type_hints(CodeSettings).values())
    if not (has_right_types and gencodes and modules):
        raise ValueError(fields)
    return record._replace(relocatable=RelocatableCode(_link_id(fields["id"]), gencodes, settings, modules))


def _known(target: str) -> Target:
    (known,) = parse_arch(target)
    return known


def _link_id(text: str) -> str:
    """It becomes part of a symbol."""
    if not _LINK_ID.fullmatch(text):
        raise ValueError(text)
    return text
