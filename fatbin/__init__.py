"""Build GPU code for every NVIDIA card, and say where a binary will run. `dispatch` loads and launches it."""

from typing import TYPE_CHECKING

from fatbin import lazy
from fatbin.errors import CompileError, FatbinError, FormatError, InputError, ToolchainError

__version__ = "0.1.0"

__all__ = [
    "Binary",
    "Bundle",
    "CompileError",
    "FatbinError",
    "FormatError",
    "Image",
    "InputError",
    "Plan",
    "Result",
    "Rewritten",
    "ToolchainError",
    "build",
    "check",
    "embed",
    "extract",
    "inspect",
    "pack",
    "plan",
    "prune",
    "retarget",
    "verify",
]

if TYPE_CHECKING:
    from fatbin.api import build, check, inspect, plan, prune, retarget
    from fatbin.audit.plan import Plan
    from fatbin.audit.verdict import Result
    from fatbin.formats.bundle import Bundle
    from fatbin.formats.image import Image
    from fatbin.formats.locate import Binary
    from fatbin.formats.verify import verify
    from fatbin.rewrite.embed import embed
    from fatbin.rewrite.extract import extract
    from fatbin.rewrite.mend import Rewritten
    from fatbin.rewrite.pack import pack
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "fatbin.api": "build check inspect plan prune retarget",
            "fatbin.audit.plan": "Plan",
            "fatbin.audit.verdict": "Result",
            "fatbin.formats.bundle": "Bundle",
            "fatbin.formats.image": "Image",
            "fatbin.formats.locate": "Binary",
            "fatbin.formats.verify": "verify",
            "fatbin.rewrite.embed": "embed",
            "fatbin.rewrite.extract": "extract",
            "fatbin.rewrite.mend": "Rewritten",
            "fatbin.rewrite.pack": "pack",
        },
    )
