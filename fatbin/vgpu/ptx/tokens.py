"""Tokens and constant expressions."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from fatbin.vgpu.ptx.syntax import Number, UnsupportedError

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_TOKEN = re.compile(
    r'\s*("(?:[^"\\\n]|\\.)*"|[0-9]+\.[0-9]*(?:[eE][+-]?[0-9]+)?|[0-9]+[eE][+-][0-9]+|\.\w+(?:::\w+)*|[\w$%][\w$]*|<<|>>|\S|\Z)',
    re.ASCII,
)
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: a << (b & 63)),
    ">>": (4, lambda a, b: a >> (b & 63)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0),
}


def strip_comments(text: str) -> str:
    """Every line stays where it was."""
    return _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)


class Tokens:
    """A cursor. `next` is the token under it, and "" at the end."""

    def __init__(self, text: str, start: int = 0, end: int | None = None) -> None:
        self.text, self._end = text, len(text) if end is None else end
        self._counted, self._line = 0, 1
        self.move_to(start)

    def move_to(self, position: int) -> None:
        match = _TOKEN.match(self.text, position, self._end)
        assert match
        #: Where the last token that was taken ends, and where the next starts.
        self.taken_to, self.position = position, match.start(1)
        self.next: str = match[1]

    @property
    def line(self) -> int:
        self._line += self.text.count("\n", self._counted, self.position)
        self._counted = self.position
        return self._line

    def take(self) -> str:
        token = self.next
        if not token:
            raise self.error("more text")
        self.move_to(self.position + len(token))
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(repr(token))

    def error(self, expected: str) -> UnsupportedError:
        return UnsupportedError(f"cannot parse {self.next[:40] or 'the end'!r}: expected {expected}", self.line)

    def at_name(self) -> bool:
        return bool(self.next) and (self.next[0].isalpha() or self.next[0] in "_$%") and self.next != "WARP_SZ"

    def name(self) -> str:
        if not self.at_name():
            raise self.error("a name")
        return self.take()

    def skip_line(self) -> None:
        end = self.text.find("\n", self.position, self._end)
        self.move_to(end if end >= 0 else self._end)

    def skip_statement(self) -> None:
        while self.take() != ";":
            pass

    def skip_block(self) -> tuple[int, int]:
        """From a `{` to its `}`, without looking at what lies between."""
        start, depth = self.position, 0
        for brace in re.compile("[{}]").finditer(self.text, start, self._end):
            depth += 1 if brace[0] == "{" else -1
            if depth == 0:
                self.move_to(brace.end())
                return start, brace.end()
        raise self.error("a closing brace")

    def integer(self) -> int:
        number = self.number()
        if not isinstance(number.value, int):
            raise self.error("an integer")
        return number.value

    def number(self, weakest: int = 1) -> Number:
        left = self._unary()
        while self.next in _BINARY and _BINARY[self.next][0] >= weakest:
            strength, function = _BINARY[self.take()]
            right = self.number(strength + 1)
            if not isinstance(left.value, int) or not isinstance(right.value, int) or left.bits or right.bits:
                raise self.error("integers in a constant expression")
            left = Number(function(left.value, right.value))
        return left

    def _unary(self) -> Number:
        if self.accept("("):
            inner = self.number()
            self.expect(")")
            return inner
        if self.next in ("-", "+", "~", "!"):
            sign, (value, bits) = self.take(), self._unary()
            if sign == "-":
                return Number(int(value) ^ 1 << bits - 1 if bits else -value, bits)
            return Number(value, bits) if sign == "+" else Number(~int(value) if sign == "~" else int(not value))
        word = "32" if self.next == "WARP_SZ" else self.next.lower()
        try:
            if word[:2] in ("0f", "0d"):
                literal = Number(int(word[2:], 16), 32 if word[1] == "f" else 64)
            elif word[:2] != "0x" and ("." in word or "e" in word):
                literal = Number(float(word))
            else:
                digits = word.removesuffix("u")
                literal = Number(int(digits, 8 if digits[:1] == "0" and digits.isdigit() else 0))
        except ValueError:
            raise self.error("a number") from None
        self.take()
        return literal
