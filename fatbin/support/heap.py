"""Giving freed memory back to the system."""

from __future__ import annotations

import ctypes


def trim_heap() -> None:
    """glibc keeps what each thread has freed for that thread, which adds up over many. musl has no need of this."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
