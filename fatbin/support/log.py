"""The "fatbin" logger. FATBIN_LOG=info sends it to standard error; otherwise it is the program's to configure."""

from __future__ import annotations

import logging
import os

log = logging.getLogger("fatbin")


def _configure_from_environment() -> None:
    level = logging.getLevelName(os.environ.get("FATBIN_LOG", "").upper())
    if not isinstance(level, int):  # It is not set, or names no level.
        return
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("fatbin: %(message)s"))
    log.addHandler(handler)
    log.setLevel(level)
    log.propagate = False


_configure_from_environment()
