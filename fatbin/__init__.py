"""Build GPU code for every NVIDIA card, and say where a binary will run. `dispatch` loads and launches it."""

from typing import TYPE_CHECKING

from fatbin import lazy
from fatbin.errors import CompileError, FatbinError, FormatError, InputError, ToolchainError

__version__ = "0.1.0"

__all__ = [
    "Bundle",
    "CompileError",
    "FatbinError",
    "FormatError",
    "Image",
    "InputError",
    "ToolchainError",
    "build",
    "verify",
]

if TYPE_CHECKING:
    from fatbin.api import build
    from fatbin.formats.bundle import Bundle
    from fatbin.formats.image import Image
    from fatbin.formats.verify import verify
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "fatbin.api": "build",
            "fatbin.formats.bundle": "Bundle",
            "fatbin.formats.image": "Image",
            "fatbin.formats.verify": "verify",
        },
    )
