"""Faults are errors that say where, and what we cannot run is reported and never skipped."""

import re

import numpy as np
import pytest

import dispatch
from fatbin.support.cache import Cache
from tests.support.making import assorted, ptx_text, saxpy

pytestmark = pytest.mark.vgpu("a100,a100")


@pytest.mark.parametrize(
    ("kernel", "arguments", "shape", "code", "message"),
    [
        (
            "fill",
            ("x", 1),
            (3, 50),
            700,
            r"out-of-bounds.*byte 400 of an allocation of 400.*block \(2, 0, 0\), thread \(0,",
        ),
        ("poke", ("x", -4), (1, 1), 700, "out-of-bounds access to 4 bytes of global"),
        ("poke", (None, 0), (1, 1), 700, "at 0 in kernel poke"),
        ("poke", ("freed", 0), (1, 1), 700, "out-of-bounds"),
        ("poke", ("host", 0), (1, 1), 700, "out-of-bounds"),
        ("poke", ("other", 0), (1, 1), 700, "on another device"),
        ("poke", ("x", 2), (1, 1), 716, "misaligned"),
        ("use_shared", (0, "x"), (1, 1), 700, r"shared memory at 0 \(the block has 0\)"),
        ("split_barrier", (), (1, 64), 719, r"barrier that can never complete \(number 0\)"),
        ("split_warp", (), (1, 32), 719, "can never complete"),
        (
            "check",
            (2,),
            (3, 1),
            710,
            r"assorted.cu:\d+: assertion `x != blockIdx.x` failed in kernel check, block \(2,",
        ),
        ("trap", (), (1, 1), 719, "a trap"),
        ("overflow", ("x",), (1, 1), 700, "stack overflow"),
    ],
)
def test_a_fault_names_its_place_and_spoils_the_context(kernel, arguments, shape, code, message, capfd):
    module, host = dispatch.load(assorted("compute_70")), np.zeros(100)
    x, other = dispatch.zeros(100, np.int32), dispatch.zeros(1, device=1)
    named = {"x": x, "freed": dispatch.zeros(100).pointer, "host": host.ctypes.data, "other": other.pointer}
    module.kernel(kernel).launch(*(named.get(item, item) for item in arguments), grid=shape[0], block=shape[1])
    with pytest.raises(dispatch.DriverError, match=message) as caught:
        x.to_host()
    line = int(
        re.search(rf"in kernel {kernel}, block \(.*\), thread \(.*\), PTX line (\d+)", capfd.readouterr().err)[1]
    )
    assert re.match(r"st\.|bar|call|trap|\.(visible \.)?func", module.image.read().decode().splitlines()[line - 1])
    assert caught.value.code == code
    with pytest.raises(dispatch.DriverError):
        dispatch.zeros(1)
    assert other.to_host() == 0


def test_an_unsupported_instruction_spoils_no_other_kernel():
    module, x = dispatch.load(assorted()), dispatch.zeros(1, np.int32)
    with pytest.raises(
        dispatch.DriverError, match=r"kernel sample.*instruction tex\.1d\.v4\.f32\.s32 \(PTX line \d+\)"
    ):
        module.kernel("sample").launch(0, dispatch.zeros(1), grid=1, block=1)
    module.kernel("fill").launch(x, 3, grid=1, block=1)
    assert x.to_host() == 3


@pytest.mark.parametrize(
    ("code", "what"),
    [
        (".reg .b32 r; mov.u32 r, %pm0;", "the instruction mov.u32 with %pm0"),
        (".reg .b32 a; vadd.u32.u32.u32 a, a.b1, a;", "the instruction vadd.u32.u32.u32 on part of a word"),
        (".reg .b32 a; vadd4.u32.u32.u32 a, a, a, a;", "SIMD video instructions .*: the instruction vadd4"),
        ("wgmma.fence.sync.aligned;", "the warpgroup products of sm_90a: the instruction wgmma.fence"),
        (".reg .b64 p; alloca.u64 p, 8;", "a stack that grows at run time: the instruction alloca"),
    ],
)
@pytest.mark.vgpu("h100")
def test_nothing_is_skipped(code, what):
    with pytest.raises(dispatch.DriverError, match=rf"does not support {what}.*PTX line 6") as caught:
        dispatch.load(ptx_text("sm_90a", body=code)).kernel("k").launch(grid=1, block=1)
    assert caught.value.code == 801


def test_a_kernel_runs_though_its_library_is_trimmed_at_once(here, monkeypatch):
    bundle = saxpy("compute_70")
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(here / "cache"))
    monkeypatch.setenv("FATBIN_CACHE_SIZE", "1")
    x, y = dispatch.to_device(np.ones(1, "f4")), dispatch.zeros(1)
    dispatch.load(bundle).kernel("saxpy").launch(1, 2.0, x, y, grid=1, block=1)
    assert (y.to_host().tolist(), Cache("vgpu").size()) == ([2], 0)
    assert len(list(here.glob("cache/vgpu/.fatbin-*/*.so"))) == 1
