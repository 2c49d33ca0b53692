"""The variables that we read from PTX, against those of the cubin that ptxas makes of it."""

import pytest

from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.ptx_variables import read_variables
from tests.support.making import assorted
from tests.support.peers import cuda_13, run

BY_HAND = b""".version 8.0
.target sm_80
.address_size 64
// .global .u32 commented = 1;
.extern .shared .align 4 .b8 dynamic[];
.visible .global .attribute(.managed) .align 4 .s32 negative = -2;
.global .u16 bases[4] = {010, 0x10, 0b10, 10U};
.const .f32 floats[3] = {0f3F800000, 0.5, -1e3};
.global .f64 doubles[2][2] = {{0d4000000000000000, 1.5}, {2.0, 3.0}};
.global .v2 .u32 vector = {1, 2};
.weak .global .align 16 .b8 zeros[32];
.global .u64 addresses[3] = {generic(zeros), 7, generic(bases)};
.global .align 8 .u8 packed[9] = {5, 0xFF(generic(zeros)), 0xFF00(generic(zeros)), 0xFF0000(generic(zeros)),
  0xFF000000(generic(zeros)), 0xFF00000000(generic(zeros)), 0xFF0000000000(generic(zeros)),
  0xFF000000000000(generic(zeros)), 0xFF00000000000000(generic(zeros))};
.visible .entry k(.param .u64 .ptr .global .align 4 p) {
  .reg .u32 r;
  ld.global.u32 r, [negative];
  ret;
}
"""


def significant(values):
    """ptxas itself fills in the pointer to a function."""
    return {name: value.rstrip(b"\0") for name, value in values.items() if name != "operation"}


@pytest.mark.parametrize("text", [lambda: BY_HAND, lambda: assorted().images[0].read()], ids=["by hand", "clang's"])
def test_names_and_initial_values(text, here):
    (here / "k.ptx").write_bytes(text())
    run(cuda_13("ptxas"), "-arch=sm_80", "k.ptx", "-o", "k.cubin")
    cubin = Cubin((here / "k.cubin").read_bytes())
    theirs = {name: cubin.initial_value(symbol) for name, symbol in cubin.variables().items()}
    assert len(theirs) > 3
    assert significant(read_variables(text())) == significant(theirs)
