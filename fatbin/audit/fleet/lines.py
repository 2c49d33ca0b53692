"""What the readers of fleet files share: numbered lines, and what a reader finds in one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.support.text import decode_text
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu, parse_gpu
from fatbin.targets.products import may_have_capability, meanings_of
from fatbin.targets.target import Version

_LONGEST_LINE = 1 << 16
_LONGEST_QUOTE = 60
#: What pdsh, clush and `srun --label` put before each line.
_NODE_LABEL = re.compile(r"\s*(?P<node>[\w.\[\],-]{1,200}):(?: |$)")
#: What `tail` and `dshbak` put above a node's lines, and Markdown around them.
_BANNER = re.compile(r"==> .* <==|-{3,}|```\w*")
#: No fleet file has control characters. Text in a second encoding is decoded as these, or as a long line of ideographs.
_NOT_TEXT = re.compile("[\x00-\x08\x0e-\x1f\ufffd]|\xff\xfe|^[^\x00-\x7f]{20,}$")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Line(NamedTuple):
    number: int
    #: Without the node's label.
    text: str
    node: str = ""

    @property
    def quoted(self) -> str:
        text = self.text.strip()
        return repr(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "...")


class LineError(InputError):
    def __init__(self, number: int, cause: str) -> None:
        super().__init__(cause)
        self.number = number


class Skipped(NamedTuple):
    """A line that is understood to name no GPU, and that the user should hear of."""

    line: Line
    #: Such as "a title".
    kind: str


class Listed(NamedTuple):
    """A GPU, as far as a file describes it. It has a name, a capability or both."""

    line: Line
    name: str
    capability: Version | None = None
    driver: Driver | None = None

    def gpu(self, default_driver: Driver | None) -> Gpu:
        driver = self.driver or default_driver
        with at(self.line):
            if self.capability is None:
                return parse_gpu(self.name, driver)
            if not may_have_capability(self.name, self.capability.number):
                known = meanings_of(self.name)[0]
                raise InputError(f"it gives capability {self.capability}, but {known.name} has {known.capability}")
            return Gpu.on(self.name or str(self.capability), self.capability, driver)


@contextmanager
def at(line: Line) -> Iterator[None]:
    """Give any `InputError` the number of this line."""
    try:
        yield
    except InputError as error:
        raise LineError(line.number, str(error)) from None


def not_understood(line: Line) -> LineError:
    return LineError(line.number, f"cannot understand {line.quoted}")


def split_lines(data: bytes) -> list[Line]:
    """The lines that say something: not blank lines, remarks that start with #, or banners."""
    lines = []
    for number, text in enumerate(re.split(r"\r\n|\r|\n", decode_text(data)), 1):
        if len(text) > _LONGEST_LINE:
            raise LineError(number, f"it is longer than {_LONGEST_LINE:,} characters, which is the limit")
        text = _COLOUR.sub("", text)
        if _NOT_TEXT.search(text):
            raise LineError(number, "it is not text, or is in another encoding than the rest; save the file as UTF-8")
        text = text.replace("\ufeff", "").replace("\xa0", " ")
        label = _NODE_LABEL.match(text)
        line = Line(number, text[label.end() :], label["node"]) if label else Line(number, text)
        content = line.text.strip()
        if content and not content.startswith("#") and not _BANNER.fullmatch(content):
            lines.append(line)
    return lines


def is_node_name(line: Line) -> bool:
    """Whether it is a host name alone, as a loop over nodes prints before each one's GPUs."""
    text = line.text.strip()
    return re.fullmatch(r"[a-z][\w.-]*", text) is not None and not meanings_of(text)
