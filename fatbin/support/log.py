"""The "fatbin" logger. FATBIN_LOG=info sends it to standard error; otherwise it is the program's to configure."""

from __future__ import annotations

import logging
import os

log = logging.getLogger("fatbin")

if isinstance(_level := logging.getLevelName(os.environ.get("FATBIN_LOG", "").upper()), int):
    _handler = logging.StreamHandler()
    _handler.setFormatter(logging.Formatter("fatbin: %(message)s"))
    log.addHandler(_handler)
    log.setLevel(_level)
    log.propagate = False
