"""Settings that come from environment variables."""

from __future__ import annotations

import os
import re

from fatbin.errors import InputError
from fatbin.support.files import absolute_path

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?([KMGT]?)(?:I?B)?")
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


def is_set(variable: str) -> bool:
    """Whether an on-off variable is on: it is there, and neither empty nor 0."""
    return os.environ.get(variable, "").strip() not in ("", "0")


def user_folder(variable: str, name: str) -> str | None:
    """The folder that `variable` names, or else `name` in the user's cache. None if the user has no home folder."""
    if named := os.environ.get(variable):
        return absolute_path(os.path.expanduser(named))
    import platformdirs

    try:
        folder = os.path.join(platformdirs.user_cache_dir("fatbin"), name)
    except RuntimeError:
        return None
    # Older versions of platformdirs do not raise, but leave the ~ in the path.
    return folder if os.path.isabs(folder) else None


def size_setting(variable: str, default: int) -> int:
    text = os.environ.get(variable)
    return parse_size(variable, text) if text else default


def parse_size(name: str, text: str) -> int:
    """The bytes in a size such as 500M. `name` is what an error calls the setting."""
    match = _SIZE.fullmatch(text.strip().upper())
    if not match:
        raise InputError(f"{name} is {text!r}; give a size such as 500M or 4G")
    number, unit = match.groups()
    return int(float(number) * _UNITS[unit])
