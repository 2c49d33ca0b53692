"""The lexer for PTX, which also evaluates constant expressions.

`parser` reads all of its input through a `Tokens` cursor. To support another binary operator in constant
expressions, add it to `_BINARY_OPERATORS`, and to `_TOKEN` if it is longer than one character.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from fatbin.vgpu.ptx.syntax import Number, UnsupportedError

_STRING_OR_COMMENT = re.compile(r'(?P<string>"(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TOKEN = re.compile(
    r"""\s*(
        "(?:[^"\\\n]|\\.)*"                     # a string
      | [0-9]+\.[0-9]*(?:[eE][+-]?[0-9]+)?      # a decimal float with a point
      | [0-9]+[eE][+-][0-9]+                    # a decimal float with only a signed exponent
      | \.\w+(?:::\w+(?::\d+)?)*                # a directive or a modifier
      | [\w$%][\w$]*                            # an identifier, or any other number
      | << | >> | \S                            # punctuation
      | \Z                                      # the end of the text
    )""",
    re.ASCII | re.VERBOSE,
)
_BRACE = re.compile("[{}]")

_WARP_SIZE = 32
#: The width of a float that is written as its bit pattern, by its prefix.
_HEX_FLOAT_BITS = {"0f": 32, "0d": 64}
#: The most characters of a token that an error quotes.
_LONGEST_QUOTE = 40


def _divide(dividend: int, divisor: int) -> int:
    """Divide as C does, rounding towards zero. Division by zero gives 0."""
    if divisor == 0:
        return 0
    magnitude = abs(dividend) // abs(divisor)
    same_sign = (dividend < 0) == (divisor < 0)
    return magnitude if same_sign else -magnitude


#: The precedence and the function of each operator. A higher precedence binds more tightly.
_BINARY_OPERATORS: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda value, count: value << (count % 64)),
    ">>": (4, lambda value, count: value >> (count % 64)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, _divide),
}


def strip_comments(text: str) -> str:
    """Remove the comments but keep their newlines, so that line numbers do not change."""

    def replacement(match: re.Match[str]) -> str:
        if match["string"]:
            return match["string"]
        return "\n" * match[0].count("\n")

    return _STRING_OR_COMMENT.sub(replacement, text)


class Tokens:
    """A cursor that moves forwards over `text[start:end]`."""

    def __init__(self, text: str, start: int = 0, end: int | None = None) -> None:
        self.text = text
        #: The token under the cursor, which is empty at the end of the text.
        self.next = ""
        #: Where that token starts.
        self.position = start
        #: Where the last token that was taken ends.
        self.previous_end = start
        self._end = len(text) if end is None else end
        self._line = 1
        self._lines_counted_to = 0
        self._move_to(start)

    @property
    def line(self) -> int:
        """The number of the line that the next token is on."""
        self._line += self.text.count("\n", self._lines_counted_to, self.position)
        self._lines_counted_to = self.position
        return self._line

    def take(self) -> str:
        """Return the next token and move past it."""
        token = self.next
        if not token:
            raise self.error("more text")
        self._move_to(self.position + len(token))
        return token

    def accept(self, token: str) -> bool:
        """Move past the next token if it is this one, and return whether it was."""
        if self.next != token:
            return False
        self.take()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(repr(token))

    def error(self, expected: str) -> UnsupportedError:
        found = self.next[:_LONGEST_QUOTE] or "the end"
        return UnsupportedError(f"cannot parse {found!r}: expected {expected}", self.line)

    def at_name(self) -> bool:
        if not self.next or self.next == "WARP_SZ":
            return False
        return self.next[0].isalpha() or self.next[0] in "_$%"

    def name(self) -> str:
        if not self.at_name():
            raise self.error("a name")
        return self.take()

    def skip_line(self) -> None:
        newline = self.text.find("\n", self.position, self._end)
        self._move_to(newline if newline >= 0 else self._end)

    def skip_statement(self) -> None:
        while self.take() != ";":
            pass

    def skip_block(self) -> tuple[int, int]:
        """Move from a `{` past its `}` without lexing what lies between. Return the block's start and end."""
        start = self.position
        depth = 0
        for brace in _BRACE.finditer(self.text, start, self._end):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                self._move_to(brace.end())
                return start, brace.end()
        raise self.error("a closing brace")

    def integer(self) -> int:
        number = self.number()
        if not isinstance(number.value, int):
            raise self.error("an integer")
        return number.value

    def number(self, min_precedence: int = 1) -> Number:
        """Evaluate a constant expression by precedence climbing."""
        left = self._unary()
        while self.next in _BINARY_OPERATORS:
            precedence, operation = _BINARY_OPERATORS[self.next]
            if precedence < min_precedence:
                break
            self.take()
            right = self.number(precedence + 1)
            left = Number(operation(self._integer_value(left), self._integer_value(right)))
        return left

    def _integer_value(self, number: Number) -> int:
        if number.float_bits or not isinstance(number.value, int):
            raise self.error("integers in a constant expression")
        return number.value

    def _unary(self) -> Number:
        if self.accept("("):
            inner = self.number()
            self.expect(")")
            return inner
        if self.next in ("-", "+", "~", "!"):
            symbol = self.take()
            return _apply_unary(symbol, self._unary())
        try:
            literal = _parse_literal(self.next)
        except ValueError:
            raise self.error("a number") from None
        self.take()
        return literal

    def _move_to(self, position: int) -> None:
        match = _TOKEN.match(self.text, position, self._end)
        assert match
        self.previous_end = position
        self.position = match.start(1)
        self.next = match[1]


def _apply_unary(symbol: str, operand: Number) -> Number:
    if symbol == "+":
        return operand
    if symbol == "~":
        return Number(~int(operand.value))
    if symbol == "!":
        return Number(int(not operand.value))
    if operand.float_bits:
        sign_bit = 1 << (operand.float_bits - 1)
        return Number(int(operand.value) ^ sign_bit, operand.float_bits)
    return Number(-operand.value)


def _parse_literal(token: str) -> Number:
    """Return the token's value, or raise `ValueError` if it is not a number."""
    if token == "WARP_SZ":
        return Number(_WARP_SIZE)
    word = token.lower()
    prefix = word[:2]
    if prefix in _HEX_FLOAT_BITS:
        return Number(int(word[2:], 16), _HEX_FLOAT_BITS[prefix])
    if prefix != "0x" and ("." in word or "e" in word):
        return Number(float(word))
    digits = word.removesuffix("u")
    if digits.startswith("0") and digits.isdigit():
        return Number(int(digits, 8))
    return Number(int(digits, 0))  # Base 0 reads decimal, 0x and 0b.
