"""The family of errors. Every message names the input, the cause and, where there is one, the fix."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class FatbinError(Exception):
    """The base of every error that `fatbin` and `dispatch` raise."""


class InputError(FatbinError, ValueError):
    """A wrong argument, or a file that cannot be read or written."""


class FormatError(InputError):
    """Bytes that are damaged, or are not what they were taken for."""


class NotAnImageError(FormatError):
    """Bytes that show no sign of being a cubin or PTX, as against a damaged one."""


class LabelError(FormatError):
    """An entry whose image is not for the target that its header names."""


class NoGpuError(InputError):
    """No GPU is named, and there is none on this machine to use instead."""


class ToolchainError(FatbinError):
    """A compiler or toolkit is missing, unsuitable or could not be fetched."""


class CompileError(FatbinError):
    """The source does not build. The message holds the compiler's own words."""


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Put `name` in front of any `FormatError`: parsers see bytes, and only their callers know the file."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{name}: {error}") from None
