"""What `fatbin inspect` says of a recording. One inside an archive is shown only by the images that it holds."""

from __future__ import annotations

import os
import struct

from dispatch.launch_config import LaunchConfig
from fatbin.cli import output
from fatbin.formats.device.demangle import demangle, plain_name
from fatbin.formats.device.kernel_info import Param, type_family
from fatbin.formats.recording import Launch, Memory, Recording
from fatbin.support.files import map_file

_LISTED_BUFFERS = 12
_LISTED_BYTES = 32
_FLOAT_CODES = {"f16": "<e", "f32": "<f", "f64": "<d"}
_SHAPE_KEYS = ("grid", "block", "shared", "cluster")
_KEYS_AS_STORED = ("kernel", *_SHAPE_KEYS, "gpu", "capability", "cuda", "image", "outputs", "notes")
_CHANGE_WORDS = {True: "changed", False: "unchanged", None: "not recorded"}


def as_json(path: str) -> dict[str, object] | None:
    recording = _read_recording(path)
    if recording is None:
        return None
    launch = recording.launch
    return {
        "path": path,
        "version": recording.version,
        **{key: getattr(launch, key) for key in _KEYS_AS_STORED},
        "cooperative": bool(launch.cooperative),
        "arguments": [{**param._asdict(), "value": _value(launch, param)} for param in launch.params],
        "buffers": [_buffer_as_json(launch, memory) for memory in launch.memory],
    }


def show(path: str) -> None:
    recording = _read_recording(path)
    if recording is None:
        return
    launch = recording.launch
    output.say(f"{output.one_line(path)}: a recorded launch", bold=True)
    lines = [
        f"{plain_name(launch.kernel)}({', '.join(_value(launch, param) for param in launch.params)})",
        str(LaunchConfig(launch.grid, launch.block, launch.shared, launch.cluster, launch.cooperative)),
        f"ran {launch.image} on {launch.gpu} ({launch.capability}), with the driver of CUDA {launch.cuda}",
        *(f"note: {note}" for note in launch.notes),
    ]
    for line in lines:
        output.say(f"  {output.one_line(line)}")
    if rows := [_buffer_row(launch, memory) for memory in launch.memory[:_LISTED_BUFFERS]]:
        output.table(["buffer", "type", ">size", "place", "after"], rows, indent=2)
    if rest := launch.memory[_LISTED_BUFFERS:]:
        output.say(f"  and {len(rest):,} more")
    output.say()


def _read_recording(path: str) -> Recording | None:
    return Recording(memoryview(map_file(path))) if os.path.isfile(path) else None


def _changed(launch: Launch, memory: Memory) -> bool | None:
    return any(memory.after) if launch.outputs else None


def _buffer_as_json(launch: Launch, memory: Memory) -> dict[str, object]:
    return {
        "name": memory.name,
        "kind": memory.kind,
        "address": memory.address,
        "size": memory.size,
        "type": memory.type,
        "shape": memory.shape,
        "changed": _changed(launch, memory),
    }


def _buffer_row(launch: Launch, memory: Memory) -> output.Row:
    change = _CHANGE_WORDS[_changed(launch, memory)]
    return [demangle(memory.name), f"{memory.type}{list(memory.shape)}", output.size(memory.size), memory.kind, change]


def _value(launch: Launch, param: Param) -> str:
    data = bytes.fromhex(launch.arguments)[param.offset : param.offset + param.size]
    float_code = _FLOAT_CODES.get(param.type)
    if float_code and struct.calcsize(float_code) == len(data):
        return repr(struct.unpack(float_code, data)[0])
    if len(data) > 8 or param.type == "bytes":
        ellipsis = "..." if len(data) > _LISTED_BYTES else ""
        return "{" + data[:_LISTED_BYTES].hex() + ellipsis + "}"
    family = type_family(param)
    number = int.from_bytes(data, "little", signed=family == "s")
    return str(number) if family in ("s", "u", "b", "bool") else hex(number)
