"""Decoding the text that people write, and small phrases for messages."""

from __future__ import annotations

from collections.abc import Sequence

from fatbin.errors import FormatError

#: The value of `schema` in all the JSON that commands print.
JSON_SCHEMA = 1
#: What editors, shells and spreadsheets save. A short file says too little to choose among more.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def decode_text(data: bytes) -> str:
    from charset_normalizer import from_bytes

    # The threshold lets text pass however little it looks like prose, as tables and code do not.
    match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1000, preemptive_behaviour=False).best()
    if match is None:
        raise FormatError("it is not text in an encoding that fatbin knows; save it as UTF-8")
    return str(match)


def counted(number: int, noun: str, plural: str = "") -> str:
    """Return "1 kernel" or "1,200 kernels"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def first_few(names: Sequence[str], total: int) -> str:
    """Return "a, b and 7 more", where `names` are the first of `total`."""
    listed = ", ".join(names)
    rest = total - len(names)
    return f"{listed} and {rest:,} more" if rest > 0 else listed
