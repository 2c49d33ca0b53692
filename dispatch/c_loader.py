"""Where to find the loader for C programs."""

from __future__ import annotations

import os


def get_include() -> str:
    """The folder that holds `fatbin_loader.h`, for a compiler's -I."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
