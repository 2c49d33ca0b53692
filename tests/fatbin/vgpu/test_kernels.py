"""Kernels from clang and from nvcc, optimised and not, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
import fatbin
from tests.support.making import FIXTURES
from tests.support.peers import nvcc

CASES = []
case = CASES.append
rng = np.random.default_rng(7)
INTS = rng.integers(-1000, 1000, 1024, dtype=np.int32)
FLOATS = rng.uniform(-4, 4, 1024).astype(np.float32)
DOUBLES = rng.uniform(-4, 4, 1024)


def zeros(count, dtype=np.int32):
    return np.zeros(count, dtype)


@case
def tree_sum(run):
    assert_array_equal(run(INTS, zeros(8), shared=512), INTS.reshape(8, -1).sum(1))


@case
def lockstep_sum(run):
    assert_array_equal(run(INTS, zeros(16), block=64), INTS.reshape(16, -1).sum(1))


@case
def dot(run):
    assert_allclose(run(1000, DOUBLES, DOUBLES[::-1], zeros(1, float), grid=3), DOUBLES[:1000] @ DOUBLES[::-1][:1000])


@case
def last_block_max(run):
    assert run(INTS, zeros(8), zeros(1)) == INTS.max()


@case
def softmax_rows(run):
    rows = np.exp(FLOATS.reshape(-1, 32))
    assert_allclose(run(FLOATS, FLOATS), (rows / rows.sum(1, keepdims=True)).ravel(), rtol=1e-5)


@case
def block_votes(run):
    rows = INTS.reshape(8, -1)
    assert_array_equal(run(INTS, zeros(8)), 4 * (rows > 0).sum(1) + 2 * (rows > -990).all(1) + (rows > 990).any(1))


@case
def segment_scan(run):
    assert_array_equal(run(INTS), INTS.reshape(-1, 8).cumsum(1).ravel())


@case
def chained_scan(run):
    assert_array_equal(run(INTS.astype(np.int64), zeros(1, np.int64), zeros(1), result=0), INTS.cumsum())


@case
def compact_positive(run):
    kept = run(INTS, zeros(1024), zeros(1), result=1)
    assert_array_equal(np.sort(kept), np.sort(np.maximum(INTS, 0)))


@case
def bitonic_sort(run):
    assert_array_equal(run(FLOATS, block=256), np.sort(FLOATS.reshape(4, -1)).ravel())


@case
def insertion_sort(run):
    rows = INTS[:768].astype(np.int16).reshape(64, 12)
    assert_array_equal(run(rows, grid=2, block=32), np.sort(rows))


@case
def smooth(run):
    assert_allclose(run(1024, FLOATS, FLOATS)[1:-1], np.convolve(FLOATS, [0.25, 0.5, 0.25], "valid"), atol=1e-6)


@case
def laplace3d(run):
    u = FLOATS[:512].reshape(8, 8, 8)
    expected = sum(np.roll(u, shift, axis) for axis in range(3) for shift in (1, -1)) - 6 * u
    assert_allclose(run(u, u, grid=(2, 4, 2), block=(4, 2, 4)), expected, atol=1e-5)


@case
def matmul(run):
    a = FLOATS.reshape(32, 32)
    assert_allclose(run(32, a, a.T, a, grid=(2, 2), block=(16, 16)), a @ a.T, atol=1e-4)


@case
def transpose_bytes(run):
    a = INTS.astype(np.int8).reshape(32, 32)
    assert_array_equal(run(a, a, grid=(2, 2), block=(16, 16)), a.T)


@case
def reverse_quads(run):
    assert_array_equal(run(FLOATS, FLOATS, grid=2), FLOATS.reshape(-1, 4)[:, ::-1].ravel())


@case
def histogram(run):
    data = FLOATS.view(np.uint8)
    assert_array_equal(run(data.size, data, zeros(256, np.uint32), grid=3, block=256), np.bincount(data, minlength=256))


@case
def matched_histogram(run):
    assert_array_equal(run(INTS, zeros(8)), np.bincount(INTS & 7, INTS) * (np.arange(8) != 3))


@case
def locked_sum(run):
    assert run(INTS, zeros(1), zeros(1), grid=4, block=64) == INTS[:256].sum()


@case
def float_math(run):
    v = FLOATS.astype(float)
    expected = np.sin(1e6 * np.floor(v)) + np.log(abs(v) + 1) + np.tanh(v) + np.arctan2(v, 2) + abs(v) ** 1.5
    assert_allclose(run(FLOATS, FLOATS), expected + np.cbrt(v) + np.fmod(v, 0.75), atol=1e-5)


@case
def double_math(run):
    v = DOUBLES
    expected = np.cos(1e12 * np.floor(v)) + np.exp(v) + np.log1p(v * v) + (v * v + 1) ** -0.5 + np.arcsinh(v)
    assert_allclose(run(v, v), expected + np.hypot(v, 3) + np.rint(v), atol=1e-13)


@case
def half_math(run):
    pairs = FLOATS.astype(np.float16).reshape(-1, 2)
    assert_array_equal(
        run(pairs, pairs, zeros(512, np.uint16), grid=4, result=1), np.maximum(pairs + pairs[:, ::-1], -pairs)
    )
    bits = (pairs[:, 0].astype(np.float32) * 3).view(np.uint32)
    assert_array_equal(run(pairs, pairs, zeros(512, np.uint16), grid=4), (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@case
def wide_hash(run):
    def hashed(v):
        return (
            (v * 0x9E3779B97F4A7C16 >> 64)
            ^ (v << 13 | v >> 51) % 2**64
            ^ v // 1000003
            ^ v.bit_count()
            ^ 64 - v.bit_length()
        )

    assert run(DOUBLES.view(np.uint64)).tolist() == list(map(hashed, DOUBLES.view(np.uint64).tolist()))


@case
def collatz(run):
    n, steps = abs(INTS.astype(np.int64)) + 1, zeros(1024)
    while (going := n != 1).any():
        n, steps = np.where(going, np.where(n % 2, 3 * n + 1, n // 2), 1), steps + going
    assert_array_equal(run(INTS, INTS), steps)


@case
def recursion(run):
    assert_array_equal(run(INTS), np.rint(((1 + 5**0.5) / 2) ** (INTS & 15) / 5**0.5))


@case
def structs(run):
    affine = np.array(
        (1, 1.5, [10, 20, 30]), np.dtype([("flip", "i1"), ("scale", "f8"), ("shift", "i4", 3)], align=True)
    )
    assert_allclose(run(affine[()], DOUBLES), -2.25 * DOUBLES + 10 + 10 * (np.arange(1024) % 128 % 3))


@case
def function_pointers(run):
    place = np.arange(1024)
    assert_array_equal(run(INTS), np.where(place // 128 % 2, INTS[place ^ 1], -INTS))


@case
def generic_pointers(run):
    assert_array_equal(run(INTS, block=32), INTS + 32 + np.array([10, 15, 5])[np.arange(1024) % 32 % 3])


@case
def heap_lists(run):
    assert_array_equal(run(zeros(64), grid=2, block=32), np.tile(np.arange(-1, 31).clip(0).cumsum(), 2))


def launcher(module, name):
    """Launches over 1,024 elements unless told otherwise, and returns the last array."""

    def run(*arguments, block=128, grid=None, shared=0, result=-1):
        values = [dispatch.to_device(item) if isinstance(item, np.ndarray) else item for item in arguments]
        module.kernel(name).launch(*values, grid=grid or 1024 // block, block=block, shared=shared)
        return values[result].to_host()

    return run


def compiled(source, compiler, folder):
    """As PTX, so that the virtual GPU needs no --bundle."""
    if compiler.startswith("clang"):
        return fatbin.build(source, arch="compute_80", optimize=int(compiler[-1]))
    nvcc("-ptx", "-arch=sm_80", *(["-G"] if compiler == "nvcc -O0" else []), source, "-o", folder / "k.ptx")
    return folder / "k.ptx"


each_compiler = pytest.mark.parametrize("compiler", ["clang -O3", "clang -O0", "nvcc -O3", "nvcc -O0"])


@pytest.mark.vgpu("a100")
@each_compiler
def test_algorithms(compiler, tmp_path, capfd):
    module = dispatch.load(compiled(FIXTURES / "kernels/algorithms.cu", compiler, tmp_path))
    for check in CASES:
        check(launcher(module, check.__name__))
    capfd.readouterr()
    module.kernel("greet").launch(2.5, grid=1, block=2)
    dispatch.synchronize()
    lines = [f"thread 00{i}| 2.50|{letter}  |-1099511627776|  7|%" for i, letter in enumerate("ab")]
    assert capfd.readouterr().out.splitlines() == lines


@pytest.mark.vgpu("a100")
@each_compiler
def test_cub_block_algorithms(compiler, tmp_path):
    module = dispatch.load(compiled(FIXTURES / "sources/cub_block.cu", compiler, tmp_path))
    assert_array_equal(launcher(module, "scan_tiles")(INTS, block=256), INTS.reshape(4, -1).cumsum(1).ravel())
    assert_allclose(launcher(module, "sum_tiles")(DOUBLES, zeros(4, float), block=256), DOUBLES.reshape(4, -1).sum(1))
    assert_array_equal(launcher(module, "sort_tiles<int, 128, 4>")(INTS, grid=2), np.sort(INTS.reshape(2, -1)).ravel())
    sort_floats = launcher(module, "sort_tiles<float,256,2>")
    assert_array_equal(sort_floats(FLOATS, grid=2, block=256), np.sort(FLOATS.reshape(2, -1)).ravel())


@pytest.mark.vgpu("k40@470")
def test_keplers_shuffles_and_votes_have_no_mask():
    text = """.version 4.2\n.target sm_35\n.address_size 64
    .visible .entry k(.param .u64 out) {
      .reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .pred %p;
      ld.param.u64 %rd0, [out]; mov.u32 %r0, %tid.x; mov.u32 %r1, 0;
      setp.ge.u32 %p, %r0, 8; @%p bra joined;
      vote.ballot.b32 %r1, !%p;
    joined:
      shfl.bfly.b32 %r2, %r1, 8, 31;
      mad.wide.u32 %rd1, %r0, 4, %rd0; st.global.u32 [%rd1], %r2;
    }"""
    assert (
        launcher(dispatch.load(text.encode()), "k")(zeros(32), grid=1, block=32).tolist()
        == [0] * 8 + [255] * 8 + [0] * 16
    )
