"""A recorded launch, as a file. docs/formats.md gives the layout.

Memory is stored a chunk at a time, so that neither writing nor reading holds a whole buffer.
"""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import IO, Any, Literal, NamedTuple, TypeVar, get_args

import zstandard

from fatbin.errors import FormatError
from fatbin.formats import codecs
from fatbin.formats.buffers import MAX_UNPACKED, Buffer, cut, divide_up, unpack
from fatbin.formats.buffers import RECORDING_MAGIC as MAGIC
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.kernel_info import Param

VERSION = 2
CHUNK = 1 << 20
#: The size of each type that a field can have. They are NumPy's, and "bf2" is bfloat16.
TYPE_SIZES = {"b1": 1, "bf2": 2, "f2": 2, "f4": 4, "f8": 8, "c8": 8, "c16": 16}
TYPE_SIZES |= {f"{sign}{size}": size for sign in "iu" for size in (1, 2, 4, 8)}

_HEADER = struct.Struct("<8sI4x")
_TRAILER = struct.Struct("<QII8s")  # the index's offset, its stored and unpacked sizes, and the magic again
_MAX_INDEX = 1 << 26
_MAX_MEMORY = 1 << 40
_MAX_ARGUMENTS = 1 << 16
_MAX_ADDRESS = 1 << 60
_MAX_DIMENSIONS = 64
_MAX_INT = 2**31 - 1
_ZEROS = bytes(CHUNK)
_TYPE_WORDS = {"i": "int", "u": "uint", "f": "float", "bf": "bfloat", "c": "complex"}

T = TypeVar("T")
MemoryKind = Literal["fixed", "moved", "variable"]
#: Where a chunk lies in the file, and its stored size. None stands for zeros.
Chunk = tuple[int, int] | None


class Field(NamedTuple):
    """`length` numbers of one type, in each element of a buffer. Bytes that no field covers are padding."""

    name: str
    offset: int
    type: str
    length: int = 1


def fields_size(fields: Iterable[Field]) -> int:
    """The bytes of an element that are not padding."""
    return sum(TYPE_SIZES[field.type] * field.length for field in fields)


@dataclass
class Memory:
    """A buffer or a variable.

    A "fixed" buffer is replayed at its address. A "moved" one goes anywhere, and a "variable" where the module has it.
    """

    name: str
    kind: MemoryKind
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
    def end(self) -> int:
        return self.address + self.size

    @property
    def type(self) -> str:
        first, *others = self.fields
        if others or first.name or first.length > 1:
            return f"{self.itemsize}-byte struct"
        if first.type == "b1":
            return "bool"
        return f"{_TYPE_WORDS[first.type.rstrip('0123456789')]}{self.itemsize * 8}"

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
    #: The blocks of a cluster, if the launch gave them.
    cluster: tuple[int, ...] | None
    #: None if the launch did not say.
    cooperative: bool | None
    #: Whether `Memory.after` was recorded.
    outputs: bool = False
    bundle: Memory = field(default_factory=lambda: as_bytes("bundle", "moved", 0, 0))


def as_bytes(name: str, kind: MemoryKind, address: int, size: int) -> Memory:
    """Memory of which no type is known."""
    return Memory(name, kind, address, (size,), 1, (Field("", 0, "u1"),))


class Writer:
    """`file` is open for reading too, because a chunk is compared with what was stored for it before."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._end = 0
        self._packer = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._append(_HEADER.pack(MAGIC, VERSION))

    def put(self, data: bytes) -> Chunk:
        is_all_zeros = _ZEROS.startswith(data)
        return None if is_all_zeros else self._append(self._packer.compress(data))

    def put_change(self, before: Chunk, data: bytes) -> Chunk:
        old = _ZEROS[: len(data)]
        if before:
            offset, stored_size = before
            self._file.seek(offset)
            old = codecs.decompress(self._file.read(stored_size), "zstd", len(data))
        return None if old == data else self.put(_xor(old, data))

    def finish(self, launch: Launch, bundle: bytes) -> None:
        launch.bundle = as_bytes("bundle", "moved", 0, len(bundle))
        launch.bundle.before = [self.put(bundle[offset : offset + size]) for offset, size in launch.bundle.spans()]
        index = json.dumps(asdict(launch), separators=(",", ":")).encode()
        if len(index) > _MAX_INDEX:
            raise FormatError("it has too many buffers for one recording")
        index_offset, stored_size = self._append(self._packer.compress(index))
        self._append(_TRAILER.pack(index_offset, stored_size, len(index), MAGIC))

    def _append(self, data: bytes) -> tuple[int, int]:
        """Return where it went, and its size."""
        offset = self._end
        self._file.seek(offset)
        self._file.write(data)
        self._end += len(data)
        return offset, len(data)


class Recording:
    """Every size and offset in the index is checked here, before anyone allocates by it."""

    def __init__(self, data: Buffer) -> None:
        self._data = data
        if data[: len(MAGIC)] != MAGIC:
            raise FormatError("not a recording; FATBIN_RECORD=DIR makes them")
        _, self.version = unpack(_HEADER, data, 0, "the recording")
        if not 1 <= self.version <= VERSION:
            raise FormatError(
                f"the recording has version {self.version}, and this fatbin reads up to {VERSION}; update fatbin"
            )
        offset, stored, size, magic = unpack(_TRAILER, data, len(data) - _TRAILER.size, "the recording")
        if magic != MAGIC:
            raise FormatError("the recording is cut short")
        if size > _MAX_INDEX:
            raise FormatError(f"the recording's index has {size:,} bytes; the limit is {_MAX_INDEX:,}")
        try:
            index = json.loads(self._chunk((offset, stored), size))
            if self.version == 1:
                index = {**index, "cluster": None, "cooperative": False}
            self.launch = _read_launch(index, offset)
        except FormatError:
            raise
        except (LookupError, RecursionError, TypeError, ValueError):
            raise FormatError("the recording's index is damaged") from None

    def bundle(self, name: str) -> BundleFile:
        return BundleFile.read(b"".join(self.before(self.launch.bundle)), name)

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


# The functions below raise TypeError, ValueError or LookupError for a damaged index, which `Recording` reports.


def _typed(value: object, kind: type[T]) -> T:
    if type(value) is not kind:
        raise TypeError
    return value


def _within(value: object, low: int, high: int) -> int:
    number = _typed(value, int)
    if not low <= number <= high:
        raise ValueError
    return number


def _read_launch(index: Any, chunks_end: int) -> Launch:
    arguments_size = _within(len(bytes.fromhex(index["arguments"])), 0, _MAX_ARGUMENTS)
    outputs = _typed(index["outputs"], bool)
    launch = Launch(
        kernel=_typed(index["kernel"], str),
        params=tuple(_read_param(item, arguments_size) for item in index["params"]),
        arguments=index["arguments"],
        grid=_read_dimensions(index["grid"]),
        block=_read_dimensions(index["block"]),
        shared=_within(index["shared"], 0, _MAX_INT),
        gpu=_typed(index["gpu"], str),
        capability=_typed(index["capability"], str),
        cuda=_typed(index["cuda"], str),
        image=_typed(index["image"], str),
        memory=[_read_memory(item, chunks_end, outputs) for item in index["memory"]],
        notes=[_typed(note, str) for note in index["notes"]],
        cluster=None if index["cluster"] is None else _read_dimensions(index["cluster"]),
        cooperative=None if index["cooperative"] is None else _typed(index["cooperative"], bool),
        outputs=outputs,
        bundle=_read_memory(index["bundle"], chunks_end, outputs=False),
    )
    if sum(memory.size for memory in launch.memory) > _MAX_MEMORY or launch.bundle.size > MAX_UNPACKED:
        raise FormatError(f"the recording claims more than {_MAX_MEMORY:,} bytes of memory, or too large a bundle")
    by_address = sorted(launch.memory, key=lambda memory: memory.address)
    if any(first.end > second.address for first, second in pairwise(by_address)):
        raise ValueError
    return launch


def _read_param(item: Any, arguments_size: int) -> Param:
    offset, size, kind, declared = item
    offset = _within(offset, 0, arguments_size)
    return Param(offset, _within(size, 0, arguments_size - offset), _typed(kind, str), _typed(declared, str))


def _read_dimensions(item: Any) -> tuple[int, ...]:
    x, y, z = (_within(length, 1, _MAX_INT) for length in item)
    return x, y, z


def _read_memory(item: Any, chunks_end: int, outputs: bool) -> Memory:
    itemsize = _within(item["itemsize"], 1, CHUNK)
    fields = tuple(_read_field(field, itemsize) for field in item["fields"])
    _within(fields_size(fields), 1, itemsize)
    if item["kind"] not in get_args(MemoryKind) or len(item["shape"]) > _MAX_DIMENSIONS:
        raise ValueError
    memory = Memory(
        name=_typed(item["name"], str),
        kind=item["kind"],
        address=_within(item["address"], 0, _MAX_ADDRESS),
        shape=tuple(_within(length, 1, _MAX_MEMORY) for length in item["shape"]),
        itemsize=itemsize,
        fields=fields,
        pristine=_typed(item["pristine"], bool),
        before=[_read_chunk(chunk, chunks_end) for chunk in item["before"]],
        after=[_read_chunk(chunk, chunks_end) for chunk in item["after"]],
    )
    count = divide_up(memory.size, CHUNK)
    if len(memory.before) != count or len(memory.after) != (count if outputs else 0):
        raise ValueError
    return memory


def _read_field(item: Any, itemsize: int) -> Field:
    name, offset, kind, length = item
    offset = _within(offset, 0, itemsize)
    most = (itemsize - offset) // TYPE_SIZES[kind]
    return Field(_typed(name, str), offset, kind, _within(length, 1, most))


def _read_chunk(item: Any, chunks_end: int) -> Chunk:
    if item is None:
        return None
    offset, size = item
    offset = _within(offset, 0, chunks_end)
    return offset, _within(size, 1, chunks_end - offset)
