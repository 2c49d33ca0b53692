"""Whether an array holds what a pointer parameter points at. Types have NumPy's and PyTorch's names: "float32"."""

from __future__ import annotations

import re
from functools import cache

from dispatch.errors import ArgumentError
from fatbin.formats.device.kernel_info import Param

#: The C++ types that are one kind of number, whatever their namespace. Signedness may differ.
_SPELLINGS = {
    "bool": ["bool"],
    "int16": ["short"],
    "int32": ["int"],
    "int64": ["long", "long long"],
    "float16": ["__half", "__half2", "_Float16", "Half", "half_t"],
    "bfloat16": ["__nv_bfloat16", "__nv_bfloat162", "BFloat16", "bfloat16_t"],
    "float32": ["float"],
    "float64": ["double"],
    "float8_e4m3fn": ["__nv_fp8_e4m3", "__nv_fp8x2_e4m3", "__nv_fp8x4_e4m3", "Float8_e4m3fn", "float_e4m3_t"],
    "float8_e5m2": ["__nv_fp8_e5m2", "__nv_fp8x2_e5m2", "__nv_fp8x4_e5m2", "Float8_e5m2", "float_e5m2_t"],
}
_ELEMENTS = {spelling: element for element, spellings in _SPELLINGS.items() for spelling in spellings}
_POINTER = re.compile(r"(?:unsigned |(?:\w+::)+)?(?P<type>[\w <>]+?)(?: const| volatile)*\*(?: restrict)?")
#: CUDA's vector types, such as `uint2` and `double4_32a`, and any library's complex numbers.
_VECTOR = re.compile(r"u?(?P<scalar>short|int|long|float|double)(?:long)?[1-4](?:_\d+a)?")
_COMPLEX = re.compile(r"complex<(?P<scalar>float|double)>")
#: Kernels move data of any type in these, 16 bytes at a time.
_WIDE_WORDS = ("int4", "uint4")
_COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}
_NUMBER = re.compile(r"bool|(?:int|b?float|complex)\d.*")


def pointee(param: Param) -> str | None:
    """The type of the numbers that a parameter points at, if that is known."""
    return next(iter(_accepted_elements(param)), None)


def _accepted_elements(param: Param) -> list[str]:
    """The parameter's own type comes first. The list is empty if any array will do."""
    pointer = _POINTER.fullmatch(param.declared)
    if not pointer or pointer["type"] in _WIDE_WORDS:
        return []
    if compound := _VECTOR.fullmatch(pointer["type"]) or _COMPLEX.fullmatch(pointer["type"]):
        scalar = _ELEMENTS[compound["scalar"]]
        return [scalar, _COMPLEX_OF[scalar]] if scalar in _COMPLEX_OF else [scalar]
    element = _ELEMENTS.get(pointer["type"])
    if element == "bfloat16":  # NumPy lacks it, so programs keep its bits in integers.
        return [element, "int16"]
    return [element] if element else []


@cache
def check_elements(param: Param, element: str) -> None:
    """NumPy's default types are rarely a kernel's. An array of bytes, or of structs, may stand for anything."""
    accepted = _accepted_elements(param)
    signed = element.removeprefix("u")
    if accepted and _NUMBER.fullmatch(signed) and signed not in (*accepted, "int8"):
        raise ArgumentError(
            f"points at {accepted[0]}, and the array holds {element}. Convert it, or view it as uint8 to pass its bytes"
        )
