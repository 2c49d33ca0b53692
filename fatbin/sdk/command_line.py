"""nvcc's command line, read into flags and inputs. Every flag goes by its long name, whichever way it was spelled."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from enum import Enum
from functools import cache
from typing import NamedTuple

from fatbin.errors import InputError, reading
from fatbin.support.csv_data import read_table
from fatbin.support.files import STANDARD_OUTPUT, read_file
from fatbin.support.text import decode_text

#: The names of the arguments that are no flag of nvcc's.
INPUT = "<input>"
FORWARDED = "<forwarded>"

_FORWARDING = ("forward-unknown-to-host-compiler", "forward-unknown-to-host-linker", "forward-unknown-opts")
#: The flags whose value may follow them with nothing between. For some, only a number: `-march` is not `-m arch`.
_JOINED = re.compile(r"(-(?:isystem|[IDULl]))(.+)|(-[Otm])([0-9]+)|(-x)(cu|c|c\+\+)", re.DOTALL)
#: An item of a list. A comma separates two unless it is escaped or in double quotes.
_ITEM = re.compile(r'(?:\\.|"(?:\\.|[^"\\])*"|[^,])+', re.DOTALL)
_DEEPEST_OPTIONS_FILE = 15
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")


class Phase(Enum):
    """Where a command stops. Each has the flag that asks for it, and the suffix of what it writes for an input."""

    DEPENDENCIES = "-M", ".d"
    PREPROCESS = "-E", ".ii"
    PTX = "-ptx", ".ptx"
    CUBIN = "-cubin", ".cubin"
    FATBIN = "-fatbin", ".fatbin"
    COMPILE = "-c", ".o"
    DEVICE_LINK = "-dlink", "_dlink.o"
    ARCHIVE = "-lib", ".a"
    LINK = "-link", ".out"

    def __init__(self, flag: str, suffix: str) -> None:
        self.flag = flag
        self.suffix = suffix

    @property
    def writes_an_image(self) -> bool:
        return self in (Phase.PTX, Phase.CUBIN, Phase.FATBIN)


_PHASES = {
    "generate-dependencies": Phase.DEPENDENCIES,
    "generate-nonsystem-dependencies": Phase.DEPENDENCIES,
    "preprocess": Phase.PREPROCESS,
    "ptx": Phase.PTX,
    "cubin": Phase.CUBIN,
    "fatbin": Phase.FATBIN,
    "compile": Phase.COMPILE,
    "device-c": Phase.COMPILE,
    "device-w": Phase.COMPILE,
    "device-link": Phase.DEVICE_LINK,
    "lib": Phase.ARCHIVE,
    "link": Phase.LINK,
    "run": Phase.LINK,
}


class InputKind(Enum):
    CUDA = "cu"
    C = "c"
    CXX = "c++"
    PTX = "ptx"
    #: An object or a library.
    LINKED = "linked"


_KINDS = {
    r"\.(o|obj|a|lib|so(\.[0-9]+)*)": InputKind.LINKED,
    r"\.cu": InputKind.CUDA,
    r"\.c": InputKind.C,
    r"\.(cc|cpp|cxx|C)": InputKind.CXX,
    r"\.ptx": InputKind.PTX,
}


class NvccFlag(NamedTuple):
    """A row of nvcc_flags.csv."""

    long: str
    short: str
    takes: str
    support: str
    why: str


class NvccArgument(NamedTuple):
    #: A flag's long name, `INPUT` or `FORWARDED`.
    name: str
    #: One item, if the flag takes a list.
    value: str
    #: The flag as the user wrote it.
    spelling: str


class CommandLine:
    def __init__(self, words: Sequence[str]) -> None:
        """nvcc's variables NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS add to `words`."""
        before, after = (split_words(os.environ.get(name, ""), name) for name in _FLAG_VARIABLES)
        self.arguments = list(_read([*before, *words, *after], depth=0))
        unknown = self.values(FORWARDED)
        if unknown and not self.has(*_FORWARDING):
            raise InputError(
                f"unknown option {unknown[0]}; if it is for the host compiler, write -Xcompiler {unknown[0]}"
            )

    def has(self, *names: str) -> bool:
        return any(argument.name in names for argument in self.arguments)

    def values(self, *names: str) -> list[str]:
        return [argument.value for argument in self.arguments if argument.name in names]

    def last(self, name: str) -> str | None:
        return next(reversed(self.values(name)), None)

    def output_path(self, name: str) -> str | None:
        """The file that the flag names, where `-` is standard output."""
        path = self.last(name)
        return STANDARD_OUTPUT if path == "-" else path

    def refuse_other_values(self, name: str, allowed: Collection[str]) -> None:
        for argument in self.arguments:
            if argument.name == name and argument.value not in allowed:
                raise InputError(
                    f"fatbin nvcc cannot honour {argument.spelling} {argument.value}; it takes {', '.join(allowed)}"
                )

    def choice(self, name: str, allowed: Collection[str]) -> str | None:
        self.refuse_other_values(name, allowed)
        return self.last(name)

    def boolean(self, name: str) -> bool | None:
        value = self.choice(name, ("true", "false", "1", "0"))
        return None if value is None else value in ("true", "1")

    def number(self, name: str) -> int | None:
        for argument in self.arguments:
            if argument.name == name and not re.fullmatch("[0-9]{1,9}", argument.value):
                raise InputError(f"{argument.spelling} takes a number, not {argument.value!r}")
        value = self.last(name)
        return None if value is None else int(value)

    def words(self, *names: str) -> list[str]:
        """For flags that pass options to another tool. nvcc does that through a shell, which splits and unquotes."""
        return [word for argument in self.arguments if argument.name in names for word in words_of(argument)]

    @property
    def phase(self) -> Phase:
        asked = {_PHASES[argument.name]: argument.spelling for argument in self.arguments if argument.name in _PHASES}
        if Phase.DEVICE_LINK in asked:  # Beside it, these two only choose the form of its output.
            asked = {phase: flag for phase, flag in asked.items() if phase not in (Phase.CUBIN, Phase.FATBIN)}
        phase = min(asked, key=list(Phase).index, default=Phase.LINK)
        # A build system adds -E or -M to a command that compiles, and -ptx to one that has -dc.
        others = [other for other in asked if other is not phase and other is not Phase.COMPILE]
        if others:
            raise InputError(f"{asked[phase]} and {asked[others[0]]} ask for different outputs; leave one out")
        return phase

    @property
    def device_link_image(self) -> Phase | None:
        """With -dlink, the kind of image that it writes in place of an object, if any."""
        if self.has("cubin"):
            return Phase.CUBIN
        return Phase.FATBIN if self.has("fatbin") else None

    @property
    def is_relocatable(self) -> bool:
        if self.has("device-w"):
            return False
        return self.has("device-c") or bool(self.boolean("relocatable-device-code"))

    def kind_of(self, path: str) -> InputKind | None:
        """None if neither its name nor -x tells."""
        kind = next((kind for suffix, kind in _KINDS.items() if re.search(rf"{suffix}\Z", path)), None)
        language = self.choice("x", ("c", "c++", "cu"))
        return InputKind(language) if language and kind is not InputKind.LINKED else kind

    def inputs(self, *kinds: InputKind | None) -> list[str]:
        return [path for path in self.values(INPUT) if self.kind_of(path) in kinds]


@cache
def nvcc_flags() -> dict[str, NvccFlag]:
    """By each spelling, with its dashes."""
    rows = [NvccFlag(**row) for row in read_table(__file__, "nvcc_flags.csv")]
    return {f"--{row.long}": row for row in rows} | {f"-{row.short}": row for row in rows if row.short}


def words_of(argument: NvccArgument) -> list[str]:
    if argument.name == FORWARDED:
        return [argument.value]
    return split_words(argument.value, argument.spelling)


def split_words(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise InputError(f"{origin} has an unclosed quote, or ends in a backslash") from None


def _read(words: Sequence[str], depth: int) -> Iterator[NvccArgument]:
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            if word:
                yield NvccArgument(INPUT, word, word)
            continue
        if word == "-":
            raise InputError("fatbin nvcc does not read a source from standard input; put it in a file")
        spelling, value = _split_flag(word)
        flag = nvcc_flags().get(spelling)
        if flag is None:
            yield NvccArgument(FORWARDED, word, word)
            continue
        if flag.support == "refused":
            raise InputError(f"fatbin nvcc cannot honour {spelling}: {flag.why}")
        if value is not None and not flag.takes:
            raise InputError(f"{spelling} takes no value")
        if value is None:
            value = next(rest, None) if flag.takes else ""
        if value is None:
            raise InputError(f"{spelling} needs a value")
        for item in _items(value) if flag.takes == "list" else [value]:
            if flag.long == "options-file":
                yield from _read_options_file(item, depth)
            else:
                yield NvccArgument(flag.long, item, spelling)


def _split_flag(word: str) -> tuple[str, str | None]:
    """The flag's spelling, and its value if that is in the same word."""
    spelling, equals, value = word.partition("=")
    if spelling in nvcc_flags():
        return spelling, value if equals else None
    if joined := _JOINED.fullmatch(word):
        spelling, value = filter(None, joined.groups())
        return spelling, value
    return word, None


def _items(value: str) -> list[str]:
    return [re.sub(r'\\([,"])', r"\1", item) for item in _ITEM.findall(value)]


def _read_options_file(path: str, depth: int) -> Iterator[NvccArgument]:
    if depth == _DEEPEST_OPTIONS_FILE:
        raise InputError(f"{path}: options files are nested more than {depth} deep; does one name itself?")
    with reading(path):
        text = decode_text(read_file(path))
    if "\0" in text:
        raise InputError(f"{path} is binary, and an options file has to be text")
    words = split_words(re.sub(r"\\[\r\n]", " ", text), path)
    return _read(words, depth + 1)
