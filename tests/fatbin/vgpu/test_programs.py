"""Whole programs on our runtime. Each checks its own results, and prints the parts that passed."""

import re
import shutil
import sys

import pytest

from tests.support import peers
from tests.support.making import cli
from tests.support.programs import PROGRAMS, by_clang, by_nvcc, real_runtime, run_on

RUNTIME_PARTS = [
    *("properties", "variables", "rows_and_slices", "pointers", "launches"),
    *("streams_and_events", "graphs", "per_thread_stream", "each_device_and_a_reset"),
]
WHOLE_GRID_PARTS = ["grid_sync", "wide_tiles", "asynchronous_copies", "clusters"]


def test_thrust_and_cub(here):
    program = by_nvcc(here / "program", "thrust_and_cub.cu", "-arch=sm_80")
    assert run_on("a100", program).stdout.split() == ["sort", "reduce", "scan"]


def test_the_runtimes_calls_under_nvcc_with_a_stream_for_each_thread(here):
    program = by_nvcc(here / "program", "runtime_api.cu", "-arch=sm_75", "--default-stream=per-thread")
    finished = run_on("t4,h100", program)
    assert (finished.stdout.split(), finished.stderr) == (RUNTIME_PARTS, "")


@pytest.mark.parametrize(("cuda", "arch", "gpu"), [("11.8", "sm_35", "k40@470"), ("12.9", "sm_70", "v100@535")])
def test_the_older_runtimes(cuda, arch, gpu, here):
    finished = run_on(gpu, by_clang(here / "program", "runtime_api.cu", cuda, arch))
    assert (finished.stdout.split(), finished.stderr) == (RUNTIME_PARTS, "")


def test_floats_of_8_bits_equal_those_of_nvidias_software(here):
    program = by_nvcc(here / "program", "small_floats.cu", "-arch=sm_89")
    assert b"cvt.rn.satfinite.e4m3x2.f32" in peers.cuobjdump("-ptx", program, text=False).stdout
    assert run_on("l4", program).stdout == "conversions\n"


def test_linked_device_code_with_constant_and_managed_variables(here):
    """The static variables are in the second file. The host code has AddressSanitizer, which finds no leak of ours."""
    sources = ["linked_part.cu", "linked_main.cu"]
    program = by_nvcc(here / "program", *sources, "-rdc=true", "-arch=sm_80", "-Xcompiler=-fsanitize=address")
    for gpu in ("a100", "h100"):  # On the second, the driver links the objects' PTX.
        assert run_on(gpu, program).stdout == "linked\n"


@pytest.mark.parametrize(
    ("gpu", "flags", "count"), [("a100", ["-arch=sm_80"], 3), ("h100", ["-arch=sm_90", "-DCLUSTERS"], 4)]
)
def test_a_grid_wide_sync_asynchronous_copies_and_clusters(gpu, flags, count, here):
    program = by_nvcc(here / "program", "whole_grid.cu", *flags)
    assert run_on(gpu, program).stdout.split() == WHOLE_GRID_PARTS[:count]


@pytest.fixture(scope="module")
def mistakes(tmp_path_factory):
    """It has a cubin for sm_80 and no PTX. The second has PTX."""
    folder = tmp_path_factory.mktemp("mistakes")
    return (
        by_nvcc(folder / "cubin", "mistakes.cu", "-gencode=arch=compute_80,code=sm_80"),
        by_nvcc(folder / "ptx", "mistakes.cu", "-arch=compute_80"),
    )


@pytest.mark.xdist_group("mistakes")
def test_no_image_is_209_at_the_launch_and_an_old_driver_is_35(mistakes):
    alone, _ = mistakes
    assert run_on("h100", alone, "launch").stdout == (
        "0 no error\n209 no kernel image is available for execution on the device\n0 no error\n"
    )
    assert run_on("a100@570", alone, "launch").stdout.startswith("35 CUDA driver version is insufficient")


@pytest.mark.xdist_group("mistakes")
def test_a_kernel_that_we_cannot_run_fails_every_wait_until_its_error_is_read(mistakes):
    finished = run_on("a100", mistakes[0], "unchecked")
    assert re.findall(r"\d+", finished.stdout) == ["801", "801", "0"]
    assert "Build it with PTX for compute_80" in finished.stderr
    assert re.findall(r"\d+", run_on("a100", mistakes[0], "polled").stdout) == ["801", "801"]


@pytest.mark.xdist_group("mistakes")
@pytest.mark.parametrize(
    ("mistake", "codes", "message"),
    [
        ("overrun", [0, 700, 700], "out-of-bounds access to 4 bytes of global memory"),
        ("texture", [801, 801, 0], "cudaMallocArray is not supported"),
        ("wait_in_capture", [900, 901], "waited for a captured stream"),
        ("allocate_in_capture", [900, 901], "allocated, freed or waited during a capture"),
        ("default_stream_in_capture", [906, 901], "used the default stream"),
        ("unjoined", [904], "before its first stream had waited"),
        ("managed_on_two_devices", [0, 801], "managed variable shared_count on a second device"),
        ("unchecked_on_two_devices", [0, 801], "a kernel that could not be run"),
        ("event_of_another_device", [400], "recorded in another context's stream"),
        ("copy_in_capture", [900, 901], "waited for a captured stream"),
    ],
)
def test_a_mistake_gives_its_error_and_says_why(mistake, codes, message, mistakes):
    finished = run_on("a100,a100", mistakes[1], mistake)
    assert [int(line.split()[0]) for line in finished.stdout.splitlines()] == codes
    assert message in finished.stderr


@pytest.mark.xdist_group("mistakes")
def test_deferred_work_is_done_for_a_program_that_waits_without_calling_cuda(mistakes):
    assert run_on("a100", mistakes[1], "no_wait", timeout=60).stdout == "0 no error\n"


@pytest.mark.xdist_group("mistakes")
def test_an_injected_failure_reaches_the_program_and_reloads_nothing(mistakes, here):
    options = ["--fail", "cuModuleGetFunction=400x1", "--trace", "calls"]
    finished = cli("vgpu", "--gpu", "a100", *options, "--", mistakes[1], "unchecked")
    assert re.findall(r"\d+", finished.stdout) == ["0", "400", "0"]
    calls = (here / "calls").read_text().split()
    assert calls.count("cuModuleGetFunction") == 2
    assert sum(call.startswith("cuModuleLoad") for call in calls) == 1


def test_a_library_runs_through_the_ptx_of_its_linked_objects(here):
    sources = {
        "kernel": 'extern __device__ int seven(); extern "C" __global__ void k(int *out) { *out = seven(); }',
        "callee": "__device__ int seven() { return 7; }",
    }
    for name, text in sources.items():
        (here / f"{name}.cu").write_text(text)
        peers.nvcc("-arch=sm_80", "-rdc=true", "-fatbin", f"{name}.cu")
    peers.nvcc("-arch=sm_80", "-dlink", "-cubin", "kernel.fatbin", "callee.fatbin", "-o", "linked.cubin")
    script = """import ctypes, struct, sys, dispatch
from cuda.bindings import driver
images = [ctypes.create_string_buffer(open(name, "rb").read()) for name in sys.argv[1:]]
linked, *objects = map(ctypes.addressof, images)
table = (ctypes.c_void_p * 3)(*objects)
out = dispatch.zeros(1, "i4")
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
wrapper = struct.pack("IIPP", 0x466243B1, 2, linked, ctypes.addressof(table))
_, library = driver.cuLibraryLoadData(wrapper, [], [], 0, [], [], 0)
_, kernel = driver.cuLibraryGetKernel(library, b"k")
driver.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, ((int(out.pointer),), (ctypes.c_void_p,)), 0)
print(out.to_host())"""
    finished = run_on("a100", sys.executable, "-c", script, "linked.cubin", "kernel.fatbin", "callee.fatbin")
    assert finished.stdout == "[7]\n"


def test_a_program_with_the_static_runtime_is_told_how_to_link(here):
    peers.nvcc(PROGRAMS / "mistakes.cu", "-arch=sm_80", "-o", "static")
    finished = run_on("a100", "./static", "launch")
    assert re.search(r"static needs the private tables .* -cudart shared", finished.stderr)
    assert not finished.stdout.startswith("0 ")


def test_nvidias_runtime_is_replaced_under_any_path_and_a_wheels_name(here):
    shutil.copy(real_runtime(12), "libcudart-9335f6a2.so.12.9.79")
    (here / "libcudart.so").symlink_to(real_runtime(11))
    paths = [str(real_runtime(13)), "./libcudart-9335f6a2.so.12.9.79", "./libcudart.so", "libcudart.so.12"]
    script = f"""import ctypes
for path in {paths}:
    library, count, version = ctypes.CDLL(path), ctypes.c_int(), ctypes.c_int()
    library.cudaRuntimeGetVersion(ctypes.byref(version))
    print(version.value // 1000, library.cudaGetDeviceCount(ctypes.byref(count)), count.value)"""
    assert run_on("t4,t4", sys.executable, "-c", script).stdout == "13 0 2\n12 0 2\n11 0 2\n12 0 2\n"


def test_a_library_with_much_static_thread_local_storage_still_loads(here):
    source = '__attribute__((tls_model("initial-exec"))) __thread char big[20000]; int peek(void) { return big[7]; }'
    peers.run("cc", "-xc", "-", "-shared", "-fPIC", "-o", "libbig.so", input=source)
    main = "int peek(void); int main(void) { return peek() + 3; }"
    peers.run("cc", "-xc", "-", "-xnone", here / "libbig.so", "-o", "program", input=main)
    run_on("t4", "./program", status=3)
