"""Edits to PTX that several passes share."""

from __future__ import annotations

import re


def add_to_kernel(ptx: bytes, kernel: str, directive: str) -> bytes:
    """Put `directive` between a kernel's signature and its body."""
    up_to_body = rb"(\.entry %s\s*\([^()]*\)[^;{]*)\{" % re.escape(kernel.encode())
    return re.sub(up_to_body, rb"\1%s\n{" % directive.encode(), ptx)
