"""The tensor cores: `mma` and `wmma`, and the instructions that move their fragments.

A fragment is one lane's share of a matrix. Each lane copies its fragments to its `MATRIX_WORDS` and waits for the
warp. Lane 0 resumes first and does the whole operation, and then each lane reads its result from its own words.
`../runtime/matrix.h` has that operation, and says which lane holds which element.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from fatbin.vgpu.ptx.instructions.floating import take_rounding
from fatbin.vgpu.ptx.instructions.memory import generic_address, take_space
from fatbin.vgpu.ptx.instructions.warp import gather_whole_warp
from fatbin.vgpu.ptx.step import Step

_HEADER = "matrix.h"
_SHAPE = re.compile(r"m(8|16|32)n(8|16|32)k(4|8|16|32|64|128|256)")
#: The width of each type of element.
_ELEMENT_BITS = {
    "f64": 64,
    "f32": 32,
    "tf32": 32,
    "f16": 16,
    "bf16": 16,
    "e4m3": 8,
    "e5m2": 8,
    "s32": 32,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
    "b1": 1,
}
_WARP_SIZE = 32
_WORD_BITS = 32
#: These are `MATRIX_WORD_COUNT` of `abi.h`, and the lanes that share one product of Volta's `mma`.
_WORD_COUNT = 32
_QUAD_PAIR_SIZE = 8
_MATRIX_COUNTS = {"x1": 1, "x2": 2, "x4": 4}


class _Fragment(NamedTuple):
    """The `Fragment` of `matrix.h`. B is held as its transpose, so it has a row for each column of the product."""

    element: str
    rows: int
    columns: int
    #: A `Layout` of `matrix.h`.
    layout: str

    @property
    def word_type(self) -> str:
        return "b64" if self.element == "f64" else "b32"

    def to_c(self, first_word: int = 0) -> str:
        element = f"ELEMENT_{self.element.upper()}, {_ELEMENT_BITS[self.element]}"
        return f"{{{element}, {self.rows}, {self.columns}, {self.layout}, {first_word}}}"


def _take_shape(step: Step) -> dict[str, tuple[int, int]]:
    """Consume a shape such as `m16n8k16`, and return the rows and columns in which each matrix is held."""
    step.kernel.include(_HEADER)
    for word in step.remaining_modifiers:
        if match := _SHAPE.fullmatch(word):
            step.ignore(word)
            m, n, k = map(int, match.groups())
            return {"a": (m, k), "b": (n, k), "c": (m, n), "d": (m, n)}
    raise step.unsupported()


def _take_elements(step: Step) -> list[str]:
    step.ignore(*_ELEMENT_BITS)
    return [word for word in step.instruction.modifiers if word in _ELEMENT_BITS]


def _usual_layout(matrix: str) -> str:
    return "FACTOR" if matrix in ("a", "b") else "ACCUMULATOR"


def _count_words(step: Step, index: int, fragment: _Fragment) -> int:
    """Return the words in the vector at `index`. `wmma` has more than a fragment needs, and repeats its elements."""
    return len(step.elements(index)) * (2 if fragment.word_type == "b64" else 1)


def _check_fragment(step: Step, index: int, fragment: _Fragment, lanes: int = _WARP_SIZE) -> None:
    words = _count_words(step, index, fragment)
    needed_bits = fragment.rows * fragment.columns * _ELEMENT_BITS[fragment.element] // lanes
    fills_a_word = needed_bits >= _WORD_BITS
    fits_operand = needed_bits <= words * _WORD_BITS
    if not fills_a_word or not fits_operand or words > _WORD_COUNT:
        raise step.unsupported(" with this number of registers")


def _store_operand(step: Step, index: int, word_type: str, first_word: int = 0) -> None:
    """Copy the vector at `index` to the lane's words."""
    for position, item in enumerate(step.elements(index)):
        step.code.append(f"((u{word_type[1:]} *)(MATRIX_WORDS + {first_word}))[{position}] = ")
        step.code.append(f"{step.read(item, word_type)};")


def _load_result(step: Step, word_type: str) -> None:
    """Copy the lane's words to the first operand."""
    for position, item in enumerate(step.elements(0)):
        step.write(item, word_type, f"((u{word_type[1:]} *)MATRIX_WORDS)[{position}]")


def _mma(step: Step) -> None:
    shape = _take_shape(step)
    elements = _take_elements(step)
    orders = [word for word in step.remaining_modifiers if word in ("row", "col")]
    if len(elements) != 4 or len(orders) != 2:
        raise step.unsupported()
    types = dict(zip("dabc", elements, strict=True))
    layouts = {matrix: _usual_layout(matrix) for matrix in types}
    metadata = None
    if step.take("sp", "sp::ordered_metadata"):
        rows, columns = shape["a"]
        shape["a"] = rows, columns // 2
        metadata = step.read(4, "b32")
    is_m8n8k4_f16 = shape["a"] == (8, 4) and types["a"] == "f16"
    if is_m8n8k4_f16:
        layouts["a"] = "VOLTA_BY_ROW" if orders[0] == "row" else "VOLTA_BY_COLUMN"
        layouts["b"] = "VOLTA_BY_ROW" if orders[1] == "col" else "VOLTA_BY_COLUMN"
        for matrix in "cd":
            layouts[matrix] = "VOLTA_BY_ROW" if types[matrix] == "f16" else "VOLTA_ACCUMULATOR"
    fragments = [_Fragment(types[matrix], *shape[matrix], layouts[matrix]) for matrix in "dabc"]
    _multiply(step, fragments, _QUAD_PAIR_SIZE if is_m8n8k4_f16 else _WARP_SIZE, metadata)


def _multiply(step: Step, fragments: list[_Fragment], lanes: int = _WARP_SIZE, metadata: str | None = None) -> None:
    """Translate d = a * b + c, given their fragments in that order. `lanes` is how many share one product.

    A sparse product has `metadata`, which says where the stored half of A belongs, and then a selector.
    """
    step.ignore("row", "col", "popc", "and")
    result, *sources = fragments
    _check_fragment(step, 0, result, lanes)
    described = [result.to_c()]
    next_word = 0
    for index, fragment in enumerate(sources, start=1):
        _check_fragment(step, index, fragment, lanes)
        described.append(fragment.to_c(next_word))
        _store_operand(step, index, fragment.word_type, next_word)
        next_word += _count_words(step, index, fragment)
    if next_word > _WORD_COUNT:
        raise step.unsupported(" with so many registers")
    saturates = result.element == "s32" and step.accept("satfinite")
    options = f"{take_rounding(step)}, {int(step.accept('xor'))}, {int(saturates)}"
    gather_whole_warp(step, metadata or "0")
    step.code.append(f"static const Product product = {{{', '.join(described)}, {options}}};")
    offered_metadata = f"t->peers + 2 * ({step.read(5, 'u32')} & 1)" if metadata else "0"
    step.code.append(f"if (!LANE) multiply(WARP_WORDS, &product, {offered_metadata});")
    _load_result(step, result.word_type)


def _wmma(step: Step) -> None:
    shape = _take_shape(step)
    elements = _take_elements(step)
    operation = step.require("load", "store", "mma")
    if operation != "mma" and len(elements) == 1:
        matrix = step.require(*shape)
        _load_or_store(step, _Fragment(elements[0], *shape[matrix], _usual_layout(matrix)), matrix)
        return
    if len(elements) == 2:  # Factors of f16 are not named.
        result, addend = elements
        elements = [result, "f16", "f16", addend]
    if len(elements) != 4:
        raise step.unsupported()
    types = dict(zip("dabc", elements, strict=True))
    _multiply(step, [_Fragment(types[matrix], *shape[matrix], _usual_layout(matrix)) for matrix in types])


def _load_or_store(step: Step, fragment: _Fragment, matrix: str) -> None:
    """Translate `wmma.load registers, [address], stride` or `wmma.store [address], registers, stride`."""
    is_store = matrix == "d"
    address_index, registers_index = (0, 1) if is_store else (1, 0)
    held_order = "col" if matrix == "b" else "row"
    by_row = step.require("row", "col") == held_order
    _check_fragment(step, registers_index, fragment)
    words = _count_words(step, registers_index, fragment)
    if is_store:
        _store_operand(step, registers_index, fragment.word_type)
    gather_whole_warp(step)
    dense_stride = str(fragment.columns if by_row else fragment.rows)
    stride = step.read(2, "u32") if len(step.operands) > 2 else dense_stride
    strides = f"{stride}, 1" if by_row else f"1, {stride}"
    address = generic_address(step, address_index, take_space(step))
    step.code.append(f"static const Fragment fragment = {fragment.to_c()};")
    step.code.append(f"StoredMatrix stored = {{{step.kernel.new_site()}, {address}, {strides}, {step.line}}};")
    if is_store:
        step.code.append("if (!LANE) store_fragments(w, t, &fragment, &stored);")
    else:
        step.code.append(f"if (!LANE) load_fragments(w, t, &fragment, &stored, {words});")
        _load_result(step, fragment.word_type)


def _ldmatrix_or_stmatrix(step: Step) -> None:
    """Each of the first lanes gives the address of one row of 16 bytes."""
    step.kernel.include(_HEADER)
    is_store = step.instruction.opcode == "stmatrix"
    address_index, registers_index = (0, 1) if is_store else (1, 0)
    step.require("m8n8")
    count = _MATRIX_COUNTS[step.require(*_MATRIX_COUNTS)]
    if step.types != ["b16"] or len(step.elements(registers_index)) != count:
        raise step.unsupported()
    if is_store:
        _store_operand(step, registers_index, "b32")
    gather_whole_warp(step, generic_address(step, address_index, take_space(step)))
    options = f"{count}, {int(step.accept('trans'))}, {int(is_store)}"
    step.code.append(f"if (!LANE) move_rows(w, t, {options}, {step.line});")
    if not is_store:
        _load_result(step, "b32")


def _movmatrix(step: Step) -> None:
    step.kernel.include(_HEADER)
    step.require("m8n8")
    step.require("trans")
    gather_whole_warp(step, step.read(1, "b32"))
    step.write(0, "b32", "transposed(t->peers, LANE)")


HANDLERS = {
    "mma": _mma,
    "wmma": _wmma,
    "ldmatrix": _ldmatrix_or_stmatrix,
    "stmatrix": _ldmatrix_or_stmatrix,
    "movmatrix": _movmatrix,
}
