"""A recorded launch, as a file. docs/formats.md gives the layout.

Memory is stored a chunk at a time, so that neither writing nor reading holds a whole buffer.
"""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import IO, Any, Literal, NamedTuple, TypeVar

import zstandard

from fatbin.errors import FormatError
from fatbin.formats import codecs
from fatbin.formats.buffers import MAX_UNPACKED, Buffer, cut, unpack
from fatbin.formats.buffers import RECORDING_MAGIC as MAGIC
from fatbin.formats.bundle import Bundle
from fatbin.formats.device.kernel_info import Param

VERSION = 1
CHUNK = 1 << 20
#: The size of each type that a field can have. They are NumPy's, and "bf2" is bfloat16.
TYPE_SIZES = {"b1": 1, "bf2": 2, "f2": 2, "f4": 4, "f8": 8, "c8": 8, "c16": 16}
TYPE_SIZES |= {f"{sign}{size}": size for sign in "iu" for size in (1, 2, 4, 8)}

_HEADER = struct.Struct("<8sI4x")
_TRAILER = struct.Struct("<QII8s")  # the index's offset, its stored and unpacked sizes, and the magic again
_MAX_INDEX = 1 << 26
_MAX_MEMORY = 1 << 40
_MAX_ARGUMENTS = 1 << 16
_ZEROS = bytes(CHUNK)

T = TypeVar("T")
#: Where a chunk lies in the file, and its stored size. None stands for zeros.
Chunk = tuple[int, int] | None


class Field(NamedTuple):
    """`length` numbers of one type, in each element of a buffer. Bytes that no field covers are padding."""

    name: str
    offset: int
    type: str
    length: int = 1


@dataclass
class Memory:
    """A buffer or a variable.

    A "fixed" buffer is replayed at its address. A "moved" one goes anywhere, and a "variable" where the module has it.
    """

    name: str
    kind: Literal["fixed", "moved", "variable"]
    address: int
    shape: tuple[int, ...]
    itemsize: int
    fields: tuple[Field, ...]
    #: For a variable: whether it still held the value that its image starts it with.
    pristine: bool = False
    before: list[Chunk] = field(default_factory=list)
    #: Each chunk XORed with what it was before, so None here means that it did not change.
    after: list[Chunk] = field(default_factory=list)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def type(self) -> str:
        first, *others = self.fields
        if others or first.name or first.length > 1:
            return f"{self.itemsize}-byte struct"
        words = {"b": "bool", "i": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex"}
        return words[first.type.rstrip("0123456789")] + str(self.itemsize * 8) * (first.type != "b1")

    def spans(self) -> Iterator[tuple[int, int]]:
        """The offset and size of each chunk."""
        return ((offset, min(CHUNK, self.size - offset)) for offset in range(0, self.size, CHUNK))


@dataclass
class Launch:
    """A recording's index."""

    kernel: str
    params: tuple[Param, ...]
    #: The parameters' bytes, in hexadecimal.
    arguments: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int
    gpu: str
    capability: str
    cuda: str
    image: str
    memory: list[Memory]
    notes: list[str]
    #: Whether `Memory.after` was recorded.
    outputs: bool = False
    bundle: Memory = field(default_factory=lambda: as_bytes("bundle", "moved", 0, 0))


def as_bytes(name: str, kind: Literal["fixed", "moved", "variable"], address: int, size: int) -> Memory:
    return Memory(name, kind, address, (size,), 1, (Field("", 0, "u1"),))


class Writer:
    """`file` is open for reading too, because a chunk is compared with what was stored for it before."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._end = file, 0
        self._packer = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._append(_HEADER.pack(MAGIC, VERSION))

    def put(self, data: bytes) -> Chunk:
        return None if _ZEROS.startswith(data) else self._append(self._packer.compress(data))

    def put_change(self, before: Chunk, data: bytes) -> Chunk:
        old = _ZEROS[: len(data)]
        if before:
            self._file.seek(before[0])
            old = codecs.decompress(self._file.read(before[1]), "zstd", len(data))
        return None if old == data else self.put(_xor(old, data))

    def finish(self, launch: Launch, bundle: bytes) -> None:
        launch.bundle = as_bytes("bundle", "moved", 0, len(bundle))
        launch.bundle.before = [self.put(bundle[offset : offset + size]) for offset, size in launch.bundle.spans()]
        index = json.dumps(asdict(launch), separators=(",", ":")).encode()
        if len(index) > _MAX_INDEX:
            raise FormatError("it has too many buffers for one recording")
        self._append(_TRAILER.pack(*self._append(self._packer.compress(index)), len(index), MAGIC))

    def _append(self, data: bytes) -> tuple[int, int]:
        self._file.seek(self._end)
        self._file.write(data)
        self._end += len(data)
        return self._end - len(data), len(data)


class Recording:
    """Every size and offset in the index is checked here, before anyone allocates by it."""

    def __init__(self, data: Buffer) -> None:
        self._data = data
        if data[: len(MAGIC)] != MAGIC:
            raise FormatError("not a recording; FATBIN_RECORD=DIR makes them")
        _, version = unpack(_HEADER, data, 0, "the recording")
        if version != VERSION:
            raise FormatError(f"the recording has version {version}, and this fatbin reads {VERSION}; update fatbin")
        offset, stored, size, magic = unpack(_TRAILER, data, len(data) - _TRAILER.size, "the recording")
        if magic != MAGIC:
            raise FormatError("the recording is cut short")
        if size > _MAX_INDEX:
            raise FormatError(f"the recording's index has {size:,} bytes; the limit is {_MAX_INDEX:,}")
        try:
            self.launch = _read_launch(json.loads(self._chunk((offset, stored), size)), offset)
        except FormatError:
            raise
        except (LookupError, RecursionError, TypeError, ValueError):
            raise FormatError("the recording's index is damaged") from None

    def bundle(self, name: str) -> Bundle:
        return Bundle(b"".join(self.before(self.launch.bundle)), name)

    def before(self, memory: Memory) -> Iterator[bytes]:
        return (self._chunk(chunk, size) for chunk, (_, size) in zip(memory.before, memory.spans(), strict=True))

    def after(self, memory: Memory) -> Iterator[bytes]:
        for old, change in zip(self.before(memory), memory.after, strict=True):
            yield _xor(old, self._chunk(change, len(old))) if change else old

    def _chunk(self, chunk: Chunk, size: int) -> bytes:
        if chunk is None:
            return _ZEROS[:size]
        try:
            return codecs.decompress(cut(self._data, *chunk, "a chunk"), "zstd", size)
        except FormatError:
            raise FormatError(f"the recording is damaged at byte {chunk[0]:,}") from None


def _xor(one: bytes, other: bytes) -> bytes:
    import numpy as np

    return bytes(np.frombuffer(one, "u1") ^ np.frombuffer(other, "u1"))


def _typed(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError
    return value


def _number(value: object, low: int, high: int) -> int:
    if not low <= (number := _typed(value, int)) <= high:
        raise ValueError
    return number


def _read_launch(index: Any, end: int) -> Launch:
    arguments = _number(len(bytes.fromhex(index["arguments"])), 0, _MAX_ARGUMENTS)
    params = tuple(
        Param(
            _number(offset, 0, arguments),
            _number(size, 0, arguments - offset),
            _typed(kind, str),
            _typed(declared, str),
        )
        for offset, size, kind, declared in index["params"]
    )
    (gx, gy, gz), (bx, by, bz) = ([_number(n, 1, 2**31 - 1) for n in index[key]] for key in ("grid", "block"))
    outputs = _typed(index["outputs"], bool)
    memory, bundle = (
        [_read_memory(item, end, outputs) for item in index["memory"]],
        _read_memory(index["bundle"], end, False),
    )
    if sum(item.size for item in memory) > _MAX_MEMORY or bundle.size > MAX_UNPACKED:
        raise FormatError(f"the recording claims more than {_MAX_MEMORY:,} bytes of memory, or too large a bundle")
    for first, second in pairwise(sorted(memory, key=lambda item: item.address)):
        _number(first.address + first.size, 0, second.address)
    gpu, capability, cuda, image = (_typed(index[key], str) for key in ("gpu", "capability", "cuda", "image"))
    notes, shared = [_typed(note, str) for note in index["notes"]], _number(index["shared"], 0, 2**31 - 1)
    kernel = _typed(index["kernel"], str)
    return Launch(
        kernel,
        params,
        index["arguments"],
        (gx, gy, gz),
        (bx, by, bz),
        shared,
        gpu,
        capability,
        cuda,
        image,
        memory,
        notes,
        outputs,
        bundle,
    )


def _read_memory(item: Any, end: int, outputs: bool) -> Memory:
    itemsize = _number(item["itemsize"], 1, CHUNK)
    fields = tuple(
        Field(
            _typed(name, str),
            _number(offset, 0, itemsize),
            kind,
            _number(length, 1, (itemsize - offset) // TYPE_SIZES[kind]),
        )
        for name, offset, kind, length in item["fields"]
    )
    _number(sum(TYPE_SIZES[field.type] * field.length for field in fields), 1, itemsize)
    _number(len(item["shape"]), 0, 64)
    if item["kind"] not in ("fixed", "moved", "variable"):
        raise ValueError
    shape = tuple(_number(length, 1, _MAX_MEMORY) for length in item["shape"])
    memory = Memory(
        _typed(item["name"], str),
        item["kind"],
        _number(item["address"], 0, 1 << 60),
        shape,
        itemsize,
        fields,
        _typed(item["pristine"], bool),
    )
    memory.before, memory.after = (
        [
            None if chunk is None else (_number(chunk[0], 0, end), _number(chunk[1], 1, end - chunk[0]))
            for chunk in item[key]
        ]
        for key in ("before", "after")
    )
    count = -(-memory.size // CHUNK)
    if (len(memory.before), len(memory.after)) != (count, count * outputs):
        raise ValueError
    return memory
