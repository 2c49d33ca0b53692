"""The names that clang gives to templates with dependent parameters read as nvcc's do."""

from pathlib import Path

import pytest

from fatbin.formats.device.demangle import demangle
from fatbin.formats.device.image import StoredImage
from tests.support.comparison import by_both

SOURCE = """
#include <type_traits>
enum class Mode { copy, add };
template <int N> struct Row { int x[N]; };

template <auto M, auto N> __global__ void two(Mode *p, Mode *q) {}
template __global__ void two<Mode::add, -4>(Mode *, Mode *);

template <auto... N> __global__ void many(int *p) {}
template __global__ void many<1, 2u, true>(int *);

template <class T, T v> __global__ void typed(T *p, const T *q, Row<v> row) {}
template __global__ void typed<int, 7>(int *, const int *, Row<7>);

template <class T, std::enable_if_t<std::is_integral<T>::value, int> = 0> __global__ void onlyTnE(T *p, T *q) {}
template __global__ void onlyTnE<short>(short *, short *);
"""


def test_dependent_parameters(here):
    Path("k.cu").write_text(SOURCE)
    pair = by_both("k.cu", "sm_80")
    theirs = StoredImage.from_bytes(pair.theirs.cubin).kernel_names
    assert theirs.isdisjoint(kernel.name for kernel in pair.kernels)
    assert {demangle(kernel.name) for kernel in pair.kernels} == set(map(demangle, theirs))


@pytest.mark.pure
@pytest.mark.parametrize("name", ["_Z1kITn", "_Z1kITnDaLi3", "_Z1kI" + "TnL" * 300, "_Z1kI" + "TnDaLi3E" * 10_000])
def test_a_name_that_cannot_be_read_is_left_as_it_is(name):
    assert demangle(name) == name
