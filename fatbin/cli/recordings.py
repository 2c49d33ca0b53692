"""What `fatbin inspect` says of a recording."""

from __future__ import annotations

import struct

from fatbin.cli import output
from fatbin.formats.device.demangle import demangle, plain_name
from fatbin.formats.device.kernel_info import Param
from fatbin.formats.recording import VERSION, Launch

_LISTED = 12
_FLOAT_CODES = {"f16": "<e", "f32": "<f", "f64": "<d"}


def as_json(path: str, launch: Launch) -> dict[str, object]:
    buffers = [
        {
            "name": m.name,
            "kind": m.kind,
            "address": m.address,
            "size": m.size,
            "type": m.type,
            "shape": m.shape,
            "changed": any(m.after) if launch.outputs else None,
        }
        for m in launch.memory
    ]
    same = ("kernel", "grid", "block", "shared", "gpu", "capability", "cuda", "image", "outputs", "notes")
    arguments = [{**param._asdict(), "value": _value(launch, param)} for param in launch.params]
    return {
        "path": path,
        "version": VERSION,
        **{key: getattr(launch, key) for key in same},
        "arguments": arguments,
        "buffers": buffers,
    }


def show(path: str, launch: Launch) -> None:
    name = plain_name(launch.kernel)
    output.say(f"{output.one_line(path)}: a recorded launch", bold=True)
    for line in (
        f"{name}({', '.join(_value(launch, param) for param in launch.params)})",
        f"grid {launch.grid}, block {launch.block}, shared {launch.shared}",
        f"ran {launch.image} on {launch.gpu} ({launch.capability}), with the driver of CUDA {launch.cuda}",
        *(f"note: {note}" for note in launch.notes),
    ):
        output.say(f"  {output.one_line(line)}")
    rows = [
        [
            demangle(m.name),
            f"{m.type}{list(m.shape)}",
            output.size(m.size),
            m.kind,
            ("changed" if any(m.after) else "unchanged") if launch.outputs else "not recorded",
        ]
        for m in launch.memory[:_LISTED]
    ]
    if rows:
        output.table(["buffer", "type", ">size", "place", "after"], rows, indent=2)
    if len(launch.memory) > _LISTED:
        output.say(f"  and {len(launch.memory) - _LISTED:,} more")
    output.say()


def _value(launch: Launch, param: Param) -> str:
    data = bytes.fromhex(launch.arguments)[param.offset :][: param.size]
    if (code := _FLOAT_CODES.get(param.type)) and struct.calcsize(code) == len(data):
        return repr(struct.unpack(code, data)[0])
    if len(data) > 8 or param.type == "bytes":
        return "{" + data[:32].hex() + "..." * (len(data) > 32) + "}"
    number = int.from_bytes(data, "little", signed=param.type.startswith("s"))
    return str(number) if param.type[:1] in ("s", "u", "b") and param.type != "unknown" else hex(number)
