"""The text that clang reads before a source: `include/fatbin_prelude.h`, and then the user's macros.

For a small source, the prelude is nearly all of the work, so the parts that the source cannot be using are left out.
To add a part, give it a `FATBIN_WITHOUT_` macro in the header, a member of `PreludePart`, and a rule below.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from enum import Enum

from fatbin.builder.options import macro_name
from fatbin.builder.user_text import UserIdentifiers


class PreludePart(Enum):
    #: What `tex2D`, `surf2Dread` and their kin are made of. The functions themselves are always declared.
    TEXTURES = "TEXTURES"
    #: `std::cyl_bessel_j` and its kin, and the headers that come with them, such as `<limits>`.
    SPECIAL_FUNCTIONS = "SPECIAL_FUNCTIONS"
    #: `__shfl_sync`, `__ldg`, `__vadd4`, `__nv_atomic_load` and the like.
    INTRINSICS = "INTRINSICS"


#: Without `TEXTURES`, code that samples a texture calls this function, which nothing defines.
TEXTURES_NEEDED = b"__fatbin_textures_needed"
_TEXTURE_FUNCTION = re.compile(rb"\b(?:tex|surf)(?:[123]D|Cubemap)")
#: Reserved names that need no optional part. Any other that starts with `_` may be an intrinsic.
_NEEDS_NO_PART = re.compile(
    r"__(?:global|device|host|shared|constant|managed|restrict|forceinline|noinline|align"
    r"|CUDACC|CUDA_ARCH|FILE|LINE|VA_ARGS)__|__restrict|__syncthreads|__cplusplus|_"
)


def parts_to_omit(source: bytes, identifiers: UserIdentifiers | None) -> frozenset[PreludePart]:
    """`identifiers` is None if the source may use any name.

    Leaving out `TEXTURES` is a guess, since a header may use them. The caller looks for `TEXTURES_NEEDED` in the IR.
    """
    unused = set()
    if not _TEXTURE_FUNCTION.search(source):
        unused.add(PreludePart.TEXTURES)
    if identifiers:
        names = identifiers.names
        uses_reserved_names = any(name.startswith("_") and not _NEEDS_NO_PART.fullmatch(name) for name in names)
        if not uses_reserved_names and "std" not in names:
            unused.add(PreludePart.SPECIAL_FUNCTIONS)
        if not uses_reserved_names and not any(name.startswith("atomic") for name in names):
            unused.add(PreludePart.INTRINSICS)
    return frozenset(unused)


def prelude_text(omitted_parts: frozenset[PreludePart], hidden_macros: Iterable[str] = ()) -> bytes:
    """`hidden_macros` are on the command line, and the prelude must not see them."""
    lines = ['#line 1 "<command line>"']
    lines += [f"#undef {macro_name(macro)}" for macro in hidden_macros]
    lines += sorted(f"#define FATBIN_WITHOUT_{part.value}" for part in omitted_parts)
    return _text([*lines, "#include <fatbin_prelude.h>"])


def definitions(macros: Iterable[str]) -> bytes:
    """What `-D` does with each of `macros`, as text. It replaces an earlier definition without a warning."""
    lines = ['#line 1 "<command line>"']
    for macro in macros:
        name, equals, value = re.split(r"[\r\n]", macro)[0].partition("=")
        # The empty line is for a value that ends in a backslash.
        lines += [f"#undef {macro_name(name)}", f"#define {name} {value if equals else 1}", ""]
    return _text(lines)


def _text(lines: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(line) + b"\n" for line in lines)
