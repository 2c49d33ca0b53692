"""Targets and version numbers."""

from __future__ import annotations

import re
from typing import NamedTuple

from fatbin.errors import InputError

_TARGET = re.compile(r"(sm|compute)_([0-9]{2,3})([af]?)")


class Version(NamedTuple):
    """A CUDA version, a PTX ISA version or a compute capability."""

    major: int
    minor: int

    @classmethod
    def parse(cls, text: str) -> Version:
        major, _, rest = text.partition(".")
        return cls(int(major), int(rest.partition(".")[0] or 0))

    @classmethod
    def from_number(cls, number: int) -> Version:
        """86 is 8.6, and 129 is 12.9."""
        return cls(*divmod(number, 10))

    @property
    def number(self) -> int:
        return self.major * 10 + self.minor

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Target(NamedTuple):
    """What an image is compiled for: `sm_90a` is a cubin's target, `compute_90` is PTX's. Cubins sort first."""

    virtual: bool
    number: int
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> Target:
        match = _TARGET.fullmatch(text)
        if not match:
            raise InputError(f"{text!r} is not a target; write it like sm_86, sm_90a or compute_86")
        return cls(match[1] == "compute", int(match[2]), match[3])

    @property
    def capability(self) -> Version:
        return Version.from_number(self.number)

    @property
    def as_cubin(self) -> Target:
        return self._replace(virtual=False)

    @property
    def as_ptx(self) -> Target:
        return self._replace(virtual=True)

    @property
    def plain(self) -> Target:
        return self._replace(suffix="")

    def __str__(self) -> str:
        return f"{'compute' if self.virtual else 'sm'}_{self.number}{self.suffix}"
