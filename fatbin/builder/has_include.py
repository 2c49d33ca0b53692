"""The headers that a compilation asked `__has_include` about.

clang lists the files that it found, and not those that it looked for in vain. So `inputs` needs their names from the
text, to notice when one appears. If a name is computed, the text does not give it, and the result is not cached.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

_OPERATORS = (b"__has_include", b"__has_include_next", b"__has_embed")
_COMMENT_OR_STRING = re.compile(
    rb'//[^\n]*|/\*.*?\*/|("(?:[^"\\\n]|\\.)*"|\'(?:[^\'\\\n]|\\.)\'|<[\w./+-]+>)', re.DOTALL
)
_DEFINITION = re.compile(rb"\s*#\s*define\s+(?P<name>\w+)(?:\((?P<parameters>[^)]*)\))?")
_ARGUMENT = re.compile(rb'\s*\(\s*(?:"(?P<quoted>[^"]+)"|<(?P<angled>[^>]+)>|(?P<word>\w+)\s*\))')
_TESTED_FOR = re.compile(rb"\b(?:defined|ifdef|ifndef|elifdef|elifndef|define|undef)[\s(]*\Z")
_OBJECT_LIKE_MACRO = re.compile(rb"#\s*define\s+(\w+)(?![\w(])")
#: The macros of clang itself, and of the libraries in a precompiled header, are in none of the texts that we are given.
_LIBRARY_MACRO = re.compile(rb"[A-Z_][A-Z0-9_]+")


class Probes(NamedTuple):
    headers: set[str]
    #: The macros that only hand their argument on to `__has_include`, as `_CCCL_HAS_INCLUDE` does.
    macros: list[str]


def probes_in(texts: Sequence[bytes], known_macros: Sequence[str]) -> Probes | None:
    """What the files of one compilation may ask about. None if the name of a header is computed."""
    headers: set[str] = set()
    macros = [name.encode() for name in known_macros]
    worklist = [*_OPERATORS, *macros]
    while worklist:
        operator = worklist.pop()
        for before, after in [use for text in texts for use in _uses(operator, text)]:
            definition = _DEFINITION.match(before)
            argument = _ARGUMENT.match(after)
            if argument is None:
                is_only_mentioned = not definition and not after.lstrip().startswith(b"(")
                if not is_only_mentioned:
                    return None
            elif argument["word"]:
                if not definition or not _forwards_its_argument(definition["parameters"], argument["word"]):
                    return None
                if definition["name"] not in (*_OPERATORS, *macros):
                    macros.append(definition["name"])
                    worklist.append(definition["name"])
            elif argument["quoted"]:
                headers.add(os.fsdecode(argument["quoted"]))
            else:
                # Macros are expanded between angle brackets only if those are themselves in a macro or its argument.
                has_parameters = definition and definition["parameters"]
                is_expanded = definition or operator in macros
                if has_parameters or (is_expanded and _holds_a_macro(argument["angled"], texts)):
                    return None
                headers.add(os.fsdecode(argument["angled"]))
    return Probes(headers, [name.decode() for name in macros])


@lru_cache(maxsize=1 << 12)
def join_continued_lines(text: bytes) -> bytes:
    return re.sub(rb"\\[ \t]*(?:\r\n?|\n)", b"", text)


def _holds_a_macro(header: bytes, texts: Sequence[bytes]) -> bool:
    words = set(re.findall(rb"\w+", header))
    return any(map(_LIBRARY_MACRO.fullmatch, words)) or any(words & _macros_of(text) for text in texts)


@lru_cache(maxsize=1 << 12)
def _macros_of(text: bytes) -> frozenset[bytes]:
    return frozenset(_OBJECT_LIKE_MACRO.findall(join_continued_lines(text)))


def _forwards_its_argument(parameters: bytes | None, argument: bytes) -> bool:
    """Whether `argument` is all that a macro with these `parameters` takes."""
    return parameters is not None and parameters.strip().replace(b"...", b"__VA_ARGS__") == argument


@lru_cache(maxsize=1 << 14)  # The targets of a build read the same files.
def _uses(operator: bytes, text: bytes) -> list[tuple[bytes, bytes]]:
    """What stands before and after each use on its line. The name's definitions and `defined` tests are skipped."""
    text = join_continued_lines(text)
    if operator not in text:
        return []
    code = _COMMENT_OR_STRING.sub(lambda match: match[1] or b" ", text)
    lines = [line for line in code.splitlines() if operator in line]
    sides = [
        (line[: match.start()], line[match.end() :])
        for line in lines
        for match in re.finditer(rb"\b%s\b" % operator, line)
    ]
    return [(before, after) for before, after in sides if not _TESTED_FOR.search(before)]
