"""Copy and fill memory in the widest pieces that its alignment allows, as nvcc does.

clang makes `llvm.memcpy` of a struct's assignment. The back end moves that 8 bytes at a time at most, which splits
every `float4`, and from 128 bytes up it makes a loop over single bytes. The optimiser, for its part, splits a copy
into whatever members the code goes on to use. So copies of a few vectors are expanded before it, and the rest after.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from fatbin.builder.passes.ir_module import LABEL, NAME, VALUE, IrFunction, IrModule, split_arguments, value_of

_CALL = re.compile(r"  (?:tail )?call void @llvm\.(?P<operation>memcpy|memmove|memset)\.p[\w.]+\((?P<arguments>.*)")
_POINTER = re.compile(r"(?P<type>ptr(?: addrspace\(\d+\))?) .*?\balign (?P<alignment>\d+) ")
_PREDECESSOR = re.compile(rf"(?<=, )%{NAME}(?= \])")
_TYPED_ADDRESS = re.compile(rf"^  (%{NAME}) = (?:alloca|getelementptr) (.*?), (?:align|ptr)", re.MULTILINE)
_TYPES = {16: "<4 x i32>", 8: "<2 x i32>", 4: "i32", 2: "i16", 1: "i8"}
#: Loads are issued this many at a time, before their stores, so that they overlap and yet need few registers.
_BATCH = 8
#: More pieces than this make a loop.
_MOST_UNROLLED = 32
_VECTOR = 16
_MOST_EXPANDED_EARLY = 4 * _VECTOR


class _Pointer(NamedTuple):
    type: str
    value: str
    alignment: int


class _Transfer(NamedTuple):
    destination: _Pointer
    #: A pointer for a copy, and the byte for a fill.
    source: _Pointer | int
    size: int
    #: The width of its widest piece.
    width: int
    #: Its place in the source, as metadata.
    location: str


def run_on_vectors(module: IrModule) -> None:
    """A struct with a pointer is left for later: copied as integers, the pointer would lose its address space."""
    with_pointers = module.types_that_hold(r"[{,x] ptr\b")
    for function in module.functions_with("@llvm.memcpy"):
        typed = [*_TYPED_ADDRESS.findall(function.body), *((value_of(item), item) for item in function.parameters)]
        left_for_later = {value for value, type_ in typed if not with_pointers.isdisjoint(VALUE.findall(type_))}
        lines = []
        for line in function.body.split("\n"):
            transfer = _read_transfer(line)
            if transfer and _copies_a_few_vectors(transfer) and left_for_later.isdisjoint(VALUE.findall(line)):
                lines += _move(module, transfer, _pieces(0, transfer.size, _VECTOR))
            else:
                lines.append(line)
        function.body = "\n".join(lines)


def _copies_a_few_vectors(transfer: _Transfer) -> bool:
    is_whole_vectors = transfer.width == _VECTOR and transfer.size % _VECTOR == 0
    return isinstance(transfer.source, _Pointer) and is_whole_vectors and transfer.size <= _MOST_EXPANDED_EARLY


def run(module: IrModule) -> None:
    for function in module.functions_with("@llvm.mem"):
        _expand_transfers(module, function)


def _expand_transfers(module: IrModule, function: IrFunction) -> None:
    lines: list[str] = []
    #: The places in `lines` of the function's own phis, as against those of our loops.
    phis = []
    block = first_part = _entry_block(function)
    #: The blocks that a loop has split, and the last part of each, which is what a phi has to name.
    last_parts: dict[str, str] = {}
    for line in function.body.split("\n"):
        if label := LABEL.match(line):
            block = first_part = f"%{label[1]}"
        transfer = _read_transfer(line)
        if transfer is None:
            if " = phi " in line:
                phis.append(len(lines))
            lines.append(line)
            continue
        copied = 0
        if transfer.size // transfer.width > _MOST_UNROLLED:
            copied = transfer.size - transfer.size % transfer.width
            loop, block = _loop(module, transfer, copied, block)
            lines += loop
            last_parts[first_part] = block
        pieces = _pieces(copied, transfer.size, transfer.width)
        for start in range(0, len(pieces), _BATCH):
            lines += _move(module, transfer, pieces[start : start + _BATCH])
    for place in phis:
        lines[place] = _PREDECESSOR.sub(lambda block: last_parts.get(block[0], block[0]), lines[place])
    function.body = "\n".join(lines)


def _entry_block(function: IrFunction) -> str:
    """If it has no label, it takes the number after those of the unnamed parameters."""
    unnamed = [parameter for parameter in function.parameters if re.search(r" %\d+$", parameter)]
    return f"%{len(unnamed)}"


def _read_transfer(line: str) -> _Transfer | None:
    """None for any other line, and for a call that the back end handles as well as we could."""
    call = _CALL.match(line)
    if not call:
        return None
    to, source_or_byte, length, volatile = split_arguments(call["arguments"])
    destination = _pointer(to)
    source = _constant(source_or_byte) if call["operation"] == "memset" else _pointer(source_or_byte)
    size = _constant(length)
    if destination is None or source is None or size is None or not volatile.endswith("false"):
        return None
    width = min(_VECTOR, destination.alignment)
    if isinstance(source, _Pointer):
        width = min(width, source.alignment)
    needs_several_batches = size > width * _BATCH or size % width != 0
    if width == 1 or (call["operation"] == "memmove" and needs_several_batches):
        return None
    location = re.search(r", !dbg !\d+", line)
    return _Transfer(destination, source, size, width, location[0] if location else "")


def _pointer(argument: str) -> _Pointer | None:
    match = _POINTER.match(argument)
    return _Pointer(match["type"], value_of(argument), int(match["alignment"])) if match else None


def _constant(argument: str) -> int | None:
    match = re.search(r" (-?\d+)$", argument)
    return int(match[1]) if match else None


def _pieces(start: int, end: int, widest: int) -> list[tuple[str, int]]:
    """The offset and width of each."""
    pieces = []
    for width in _TYPES:
        while width <= min(widest, end - start):
            pieces.append((str(start), width))
            start += width
    return pieces


def _move(module: IrModule, transfer: _Transfer, pieces: list[tuple[str, int]]) -> list[str]:
    lines = []

    def address(pointer: _Pointer, offset: str) -> str:
        value = module.new_value()
        lines.append(f"  {value} = getelementptr inbounds i8, {pointer.type} {pointer.value}, i64 {offset}")
        return f"{pointer.type} {value}"

    values = []
    for offset, width in pieces:
        if isinstance(transfer.source, _Pointer):
            values.append(module.new_value())
            source = address(transfer.source, offset)
            lines.append(f"  {values[-1]} = load {_TYPES[width]}, {source}, align {width}{transfer.location}")
        else:
            values.append(_repeated(transfer.source, width))
    for value, (offset, width) in zip(values, pieces, strict=True):
        destination = address(transfer.destination, offset)
        lines.append(f"  store {_TYPES[width]} {value}, {destination}, align {width}{transfer.location}")
    return lines


def _repeated(byte: int, width: int) -> str:
    """The constant of this width that has `byte` throughout."""
    word = int.from_bytes(bytes([byte % 256]) * min(width, 4), "little", signed=True)
    if width <= 4:
        return str(word)
    return "<" + ", ".join([f"i32 {word}"] * (width // 4)) + ">"


def _loop(module: IrModule, transfer: _Transfer, size: int, block: str) -> tuple[list[str], str]:
    """Return a loop over the first `size` bytes, to be put in `block`, and the block that comes after it."""
    body, after, offset, next_offset, is_done = (module.new_value() for _ in range(5))
    return [
        f"  br label {body}",
        f"{body[1:]}:",
        f"  {offset} = phi i64 [0, {block}], [{next_offset}, {body}]",
        *_move(module, transfer, [(offset, transfer.width)]),
        f"  {next_offset} = add nuw i64 {offset}, {transfer.width}",
        f"  {is_done} = icmp eq i64 {next_offset}, {size}",
        f"  br i1 {is_done}, label {after}, label {body}",
        f"{after[1:]}:",
    ], after
