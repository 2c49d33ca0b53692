"""Build GPU code for every NVIDIA card, and say where a binary will run. `dispatch` loads and launches it."""

from typing import TYPE_CHECKING

from fatbin.errors import CompileError, FatbinError, FormatError, InputError, ToolchainError
from fatbin.support import lazy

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
    from fatbin.bundling.embed import embed
    from fatbin.bundling.extract import extract
    from fatbin.bundling.pack import pack
    from fatbin.formats.bundle import Bundle
    from fatbin.formats.device.image import Image
    from fatbin.formats.locate import Binary
    from fatbin.formats.verify import verify
    from fatbin.rewrite.rewriter import Rewritten
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "fatbin.api": "build check inspect plan prune retarget",
            "fatbin.audit.plan": "Plan",
            "fatbin.audit.verdict": "Result",
            "fatbin.formats.bundle": "Bundle",
            "fatbin.formats.device.image": "Image",
            "fatbin.formats.locate": "Binary",
            "fatbin.formats.verify": "verify",
            "fatbin.bundling.embed": "embed",
            "fatbin.bundling.extract": "extract",
            "fatbin.rewrite.rewriter": "Rewritten",
            "fatbin.bundling.pack": "pack",
        },
    )
