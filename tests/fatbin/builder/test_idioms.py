"""The standing comparison with nvcc 13.0: each kernel's instructions, and its results on the virtual GPU.

docs/building.md gives the reason for each difference that is expected here.
"""

import re
from functools import cache

import numpy as np
import pytest

import dispatch
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain
from tests.support.comparison import by_both, differences_in_code, run_both, with_nvccs_ptxas
from tests.support.making import FIXTURES
from tests.support.virtual import in_child

IDIOMS = sorted((FIXTURES / "idioms").glob("*.cu"))
#: Thrust's kernels are all CUB's.
SOURCES = sorted(path for path in (FIXTURES / "sources").glob("*.cu") if path.stem != "thrust_algorithms")
#: `make test` builds the other sources for sm_80 alone.
ALWAYS_FOR_SM_90 = {"atomics", "warps", "hopper"}


def case(source, arch):
    marks = [pytest.mark.xdist_group(source.stem)]
    if arch == "sm_90" and source.stem not in ALWAYS_FOR_SM_90:
        marks.append(pytest.mark.exhaustive)
    return pytest.param(source, arch, id=f"{source.parent.name}-{source.stem}-{arch}", marks=marks)


CASES = [
    case(source, arch)
    for source in (*IDIOMS, *SOURCES)
    for arch in ("sm_80", "sm_90")
    if not source.read_text().startswith("// from sm_90") or arch == "sm_90"
]

REWRITTEN_IN_CUDA_13 = {"float_acosh", "float_asinh", "float_atan2", "float_cbrt", "double_asinh", "double_atan2"}
FUSE_THE_OTHER_PRODUCT = {"complex_multiply", "cube_matrix"}
LONGER = {
    *REWRITTEN_IN_CUDA_13,
    *("float_erfinv", "double_acosh"),  # These were rewritten too, to the same results.
    *("sliding_window", "sweep_transpose"),  # They are unrolled further.
}
OTHER_ACCESSES = {
    "sort_tiles<float, 256, 2>",  # The toolkits have different versions of CUB.
    "swap_ends<32>",  # One store serves two neighbours.
    "measure",  # The object never reaches the heap.
}
#: The virtual GPU lacks their instructions, or the video instructions that nvcc makes of them, or they take a struct.
NOT_RUN = re.compile(r"w?mma_|async_copy|double_buffer|add_float[24]|vabs\w*4|(mix|share|bits|tally|tile)$")
THREADS = {"sort_tiles<float, 256, 2>": 256, "scan_tiles": 256, "sum_tiles": 256, "swap_ends<32>": 32, "lanes": 32}


@cache
def built(source, arch, *flags):
    extras = []
    if source in SOURCES:
        parts = Toolchain(Runner()).require([f"{name}-13.5" for name in ("curand", "nvtx", "profiler")])
        extras = [f"-I{part.folder}/include" for part in parts]
    pair = by_both(source, arch, *flags, nvcc_flags=extras)
    return pair._replace(kernels=[kernel for kernel in pair.kernels if "3cub" not in kernel.name])


def idioms(name, *flags):
    return built(FIXTURES / f"idioms/{name}.cu", "sm_80", *flags)


def unexpected(differences):
    excused = {"instructions": LONGER, "accesses": OTHER_ACCESSES}
    return {(name, what): values for (name, what), values in differences.items() if name not in excused.get(what, ())}


@pytest.mark.parametrize(("source", "arch"), CASES)
def test_instructions_are_nvccs(source, arch):
    pair = built(source, arch)
    ours, theirs = ({name for name in side.sass if "cub::" not in name} for side in (pair.ours, pair.theirs))
    assert ours == theirs
    assert len(pair.ours.sass) == len(pair.theirs.sass) > 0
    assert unexpected(differences_in_code(with_nvccs_ptxas(pair, arch))) == {}
    by_our_ptxas = unexpected(differences_in_code(pair))
    for (name, what), (ours, theirs) in by_our_ptxas.items():
        assert what == "atomics", name
        assert as_ptxas_11_has_them(ours) == as_ptxas_11_has_them(theirs), name


def as_ptxas_11_has_them(atomics):
    """It makes no reduction of most 64-bit atomics, and on sm_90 it spells fences and a fallback loop otherwise."""
    kept = {opcode for opcode in atomics if opcode not in ("MEMBAR.CTA", "MEMBAR.ALL.CTA", "ATOM.E.CAST.SPIN")}
    return {re.sub(r"^REDG?(?=\.E\.(AND|OR|XOR|MIN|MAX)\.S?64)", "ATOMG", opcode) for opcode in kept}


@pytest.mark.parametrize(("source", "arch"), CASES)
def test_results_are_nvccs(source, arch):
    pair = built(source, arch)
    if arch == "sm_90" and source in IDIOMS:  # A kernel takes long to run, and most have the same PTX as for sm_80.
        earlier = built(source, "sm_80")
        changed = (entries(pair.ours) - entries(earlier.ours)) | (entries(pair.theirs) - entries(earlier.theirs))
        pair = only(pair, {name for name, _ in changed})
    outcomes = run_both(pair, THREADS)
    assert outcomes.different <= REWRITTEN_IN_CUDA_13 | FUSE_THE_OTHER_PRODUCT
    assert [name for name in outcomes.not_run if not NOT_RUN.match(name)] == []


def entries(compiled):
    """The name and the PTX of each kernel, without the comments, and without the numbers of its labels."""
    text = re.sub(r"//.*|(?<=\$L__BB)\d+", "", compiled.ptx)
    return set(re.findall(r"\.entry (\w+)(.*?)(?=\.visible \.entry|\Z)", text, re.DOTALL))


def only(pair, names):
    chosen = pair._replace(kernels=[kernel for kernel in pair.kernels if kernel.name in names])
    assert len(chosen.kernels) == len(names)
    return chosen


@pytest.mark.xdist_group("math")
def test_rewritten_functions_agree_with_cuda_13s_library():
    pair = by_both(FIXTURES / "idioms/math.cu", "sm_80", fatbin_flags=["--cuda=13"])
    assert run_both(only(pair, REWRITTEN_IN_CUDA_13)).equal == REWRITTEN_IN_CUDA_13


@pytest.mark.parametrize("name", ["arithmetic", "tiles"])
def test_without_fusion_no_product_is_left_to_choice(name):
    pair = idioms(name, "-fmad=false")
    chosen = FUSE_THE_OTHER_PRODUCT & pair.ours.sass.keys()
    assert chosen
    assert run_both(only(pair, chosen)).equal == chosen


@pytest.mark.xdist_group("arithmetic")
def test_the_machine_code_fuses_what_nvccs_does():
    """The comparison of results rests on a model of the fusion that ptxas does, and this does not."""
    pair = idioms("arithmetic")
    ours, theirs = (
        {name: {opcode[:4] for opcode in code.matching("[FD](FMA|MUL|ADD)")} for name, code in side.sass.items()}
        for side in (pair.ours, pair.theirs)
    )
    assert ours == theirs


@pytest.mark.xdist_group("math")
@pytest.mark.parametrize("stride", [4, pytest.param(1, marks=pytest.mark.exhaustive)])
def test_fast_math_is_nvccs(stride):
    pair = idioms("math", "--use_fast_math")
    assert unexpected(differences_in_code(pair)) == {}
    floats = sorted(kernel.name for kernel in pair.kernels if "double" not in kernel.params[0].declared)
    chosen = set(floats[::stride])
    assert run_both(only(pair, chosen)).equal >= chosen - REWRITTEN_IN_CUDA_13


@pytest.mark.xdist_group("copies")
def test_restrict_and_ldg_take_the_read_only_path():
    ours = idioms("copies").ours.sass
    for name in ("copy_restrict", "copy_ldg", "gather_restrict", "stencil_restrict"):
        assert {"CONSTANT" in load for load in ours[name].matching("LDG")} == {True}


@pytest.mark.xdist_group("simd")
def test_simd_intrinsics_that_nvccs_ptx_cannot_show():
    """Against NumPy, since the virtual GPU lacks the video instructions."""
    words = np.random.default_rng(13).integers(0, 1 << 32, 256, "u4")
    masked = words & np.resize(np.array([0xFFFFFFFF, 0x80808080, 0x81018001, 0x7FFF80FF], "u4"), 256)
    a, b = masked.view("i1").astype(int).reshape(2, -1)
    expected = {"vabs4": abs(a), "vabsss4": np.minimum(abs(a), 127), "vabsdiffs4": abs(a - b)}

    def compare(ptx):
        module, out = dispatch.load(ptx.encode()), dispatch.to_device(np.zeros(128, "u4"))
        for name, values in expected.items():
            module.kernel(name).launch(out, dispatch.to_device(words), grid=1, block=128)
            assert out.to_host().tobytes() == values.astype("u1").tobytes(), name

    in_child(compare, idioms("simd").ours.ptx, gpus="h200@620")
