"""Build GPU code for every NVIDIA card, and say where a binary will run. `dispatch` loads and launches it."""

from typing import TYPE_CHECKING

from fatbin.errors import CompileError, FatbinError, FormatError, InputError, ToolchainError
from fatbin.support import lazy

__version__ = "0.1.0"

__all__ = [
    "Binary",
    "Bundle",
    "CompileError",
    "Diff",
    "FatbinError",
    "FormatError",
    "Image",
    "InputError",
    "Plan",
    "Progress",
    "Result",
    "Rewritten",
    "ToolchainError",
    "build",
    "check",
    "diff",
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
    from fatbin.api import build, check, diff, inspect, plan, prune, retarget
    from fatbin.audit.difference import Diff
    from fatbin.audit.plan import Plan
    from fatbin.audit.result import Result
    from fatbin.bundling.embed import embed
    from fatbin.bundling.extract import extract
    from fatbin.bundling.pack import pack
    from fatbin.bundling.verify import verify
    from fatbin.formats.binary import Binary
    from fatbin.formats.bundle import Bundle, Image
    from fatbin.rewrite.outcome import Rewritten
    from fatbin.support.progress import Progress
else:
    __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "fatbin.api": "build check diff inspect plan prune retarget",
            "fatbin.audit.difference": "Diff",
            "fatbin.audit.plan": "Plan",
            "fatbin.audit.result": "Result",
            "fatbin.bundling.embed": "embed",
            "fatbin.bundling.extract": "extract",
            "fatbin.bundling.pack": "pack",
            "fatbin.bundling.verify": "verify",
            "fatbin.formats.binary": "Binary",
            "fatbin.formats.bundle": "Bundle Image",
            "fatbin.rewrite.outcome": "Rewritten",
            "fatbin.support.progress": "Progress",
        },
    )
