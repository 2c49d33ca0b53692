"""The sources in fixtures/cases, each of which clang by itself gets wrong or refuses."""

from functools import cache

import numpy as np
import pytest

import dispatch
from tests.support.comparison import by_both, by_fatbin
from tests.support.making import FIXTURES
from tests.support.peers import system_tool
from tests.support.sass import disassemble
from tests.support.virtual import in_child

CASES = FIXTURES / "cases"


@cache
def built(name, *flags, arch="sm_80"):
    return by_fatbin(CASES / f"{name}.cu", arch, *flags)


def sass(name, *flags):
    return disassemble(built(name, *flags).images[0].read())


def result(bundle, kernel, values):
    def run():
        array = dispatch.to_device(values)
        dispatch.load(bundle).kernel(kernel).launch(array, grid=1, block=1)
        return array.to_host().tolist()

    return in_child(run, gpus="h200@620")


@pytest.fixture(params=["pinned", "clang-19"])
def clang(request):
    """The flags that choose it. An older clang is used only where it is named, and then has to be right too."""
    return () if request.param == "pinned" else ("--clang", str(system_tool(request.param)))


def test_a_product_that_is_also_used_rounded_is_not_fused(clang):
    logits = np.array([0, -3.4e38, -3.4e38, 0.088], "f4")
    assert result(built("fma_shared_product", *clang), "softmax2", logits)[0] == 0.5
    fused = {name for name, code in sass("fma_shared_product", *clang).items() if code.matching("FFMA")}
    assert fused - {"softmax2"} == {"cross"}  # expf has FMAs of its own.


def test_a_lambda_does_not_copy_a_shared_object(clang):
    assert result(built("shared_in_lambda", *clang), "k", np.zeros(2, "i4")) == [42, 42]


@pytest.mark.parametrize("flags", [[], ["-G"]])
def test_a_shared_object_is_shared_at_any_level(flags):
    assert result(built("shared_in_lambda", *flags), "k", np.zeros(2, "i4")) == [42, 42]


def test_a_tensor_map_stays_in_parameter_memory(clang):
    cubin, ptx = built("tma_descriptor_on_stack", *clang, arch="sm_90a").images
    assert cubin.kernels[0].local == 0
    assert b"cvta.param" in ptx.read()
    assert b".local" not in ptx.read()


def test_a_float_atomic_is_one_instruction():
    assert {name: code.matching("RED|ATOM") for name, code in sass("atomic_float_cas").items()} == {
        "sum": ["RED.E.ADD.F32.FTZ.RN.STRONG.GPU"],
        "sum_double": ["RED.E.ADD.F64.RN.STRONG.GPU"],
        "sum_block": ["RED.E.ADD.F32.FTZ.RN.STRONG.SM"],
    }


def test_an_atomic_has_the_scope_of_the_device(clang):
    assert [code.atomics for code in sass("atomic_sys_scope", *clang).values()] == [{"RED.E.ADD.STRONG.GPU"}] * 2


def test_a_vector_is_copied_whole(clang):
    kernels = sass("float4_copy_split", *clang)
    assert kernels.pop("stage4").accesses == {"LDG.128", "STS.128", "LDS.32", "STG.32"}
    assert [(code.accesses, len(code.matching("LDG|STG"))) for code in kernels.values()] == [
        ({"LDG.128", "STG.128"}, 2)
    ] * 4


def test_fast_math_is_as_short_as_nvccs():
    pair = by_both(CASES / "fast_math_not_fast.cu", "sm_80", "--use_fast_math")
    ours, theirs = ({name: len(code.opcodes) for name, code in side.sass.items()} for side in (pair.ours, pair.theirs))
    assert ours == theirs
    assert [ours[f"k_{name}"] for name in ("powf", "tanf", "tanhf", "expf")] == [12, 13, 9, 10]


def test_a_tile_stays_in_registers(clang):
    assert built("register_tile_in_local", *clang).images[0].kernels[0].local == 0


def test_nested_loops_are_not_unrolled_out_of_registers():
    assert built("float_loop_registers").images[0].kernels[0].registers <= 63


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("attributes_on_declaration", np.float32([2]), [3]),
        ("attributes_on_definition", np.float32([2]), [3]),
        ("std_apply", np.int32([0, 2, 3]), [5, 2, 3]),
        ("nv_atomic_builtin", np.int32([0, 7]), [7, 7]),
        ("pragma_unroll_no_loop", np.float32([1, 1]), [1, 0]),
    ],
)
def test_nvccs_dialect_computes(name, before, after):
    assert result(built(name, "--expt-relaxed-constexpr"), "k", before) == after


def test_the_traits_of_lambdas_are_known():
    (kernel,) = built("lambda_traits", "--extended-lambda").images[0].kernels
    assert kernel.name.startswith("_Z1k")


def test_a_kernel_with_an_auto_parameter_is_found_by_name():
    assert result(built("demangle_fn_param"), "fill<3>", np.zeros(1, "i4")) == [3]
    assert result(built("demangle_fn_param"), "apply", np.float32([4])) == [8]
