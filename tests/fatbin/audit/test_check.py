import sys

import pytest

import fatbin
from fatbin.vgpu.launcher import environment
from tests.support import peers
from tests.support.making import cli, cli_json, container, image, saxpy
from tests.support.peers import nvcc, run
from tests.support.virtual import in_child


def verdict(path, gpu, **options):
    (result,) = fatbin.check(path, gpu, **options)
    return result


@pytest.mark.parametrize(
    ("images", "gpu", "expected", "error", "words"),
    [
        (["sm_35"], "v100", "fails", 209, "--arch sm_35,sm_70"),
        (["sm_37", "sm_70", "compute_70"], "k40", "fails", 209, "every image is newer than the GPU"),
        (["sm_80", "sm_90a"], "rtx5090", "fails", 209, "sm_90a is for 9.0 only"),
        (["compute_75"], "gtx1070", "fails", 209, "compute_75 is for 7.5 and later"),
        (["compute_89"], "l4@520", "jit", None, "built for 8.9"),
        (["sm_80"], "orin", "unverified", None, "Add sm_87 to the build, or compute_80"),
        (["compute_52"], "rtx3060", "jit", None, "built for 5.2"),
        (["sm_35"], "k40@535", "fails", 100, "Install driver 470"),
        (["sm_90"], "h100@470", "fails", 100, "Update the driver to 520"),
    ],
)
def test_cases_that_users_have_met(images, gpu, expected, error, words, here):
    (here / "b").write_bytes(container(*images))
    result = verdict("b", gpu)
    assert (result.verdict, result.error) == (expected, error)
    assert words in result.reason + result.fix


def test_bare_ptx_above_the_gpu_is_218(here):
    (here / "b").write_bytes(image("compute_75").read())
    assert verdict("b", "gtx1070").error == 218


def test_ptx_too_new_for_the_driver(here):
    (here / "b").write_bytes(container(image("compute_70", isa="7.8")))
    result = verdict("b", "v100@515")
    assert (result.verdict, result.error) == ("fails", 222)
    assert "update the driver to 520" in result.fix


def test_two_gpus_each_get_their_own_image(here):
    (here / "b").write_bytes(container("sm_80", "sm_86"))
    assert [list(map(str, result.targets)) for result in fatbin.check("b", "a100,a40")] == [["sm_80"], ["sm_86"]]


@pytest.mark.parametrize(("compress", "error"), [("zstd", 200), ("solid", 209)])
def test_our_loader_unpacks_what_the_driver_cannot(compress, error, here):
    (here / "b").write_bytes(container("sm_70", "sm_80", compress=compress))
    assert verdict("b", "a100@535").error == error
    assert verdict("b", "a100@535", loader="dispatch").verdict == "native"


def test_a_changed_image_does_not_pass(here):
    (here / "b").write_bytes(bytes(saxpy(compress="none")).replace(b"fma.rn.f32", b"fma.rz.f32"))
    assert (verdict("b", "h100").verdict, verdict("b", "a100").verdict) == ("fails", "fails")


def test_curand_13():
    results = fatbin.check(peers.library("curand-13"), "h100,v100,t4,l4,rtx5090")
    assert [result.verdict for result in results] == ["native", "fails", "native", "native", "native"]


def link(folder, sources, *flags):
    """A library of `sources`: the text of each, and its -gencode codes."""
    for index, (text, codes) in enumerate(sources):
        (folder / f"{index}.cu").write_text(text)
        gencode = [f"-gencode=arch=compute_{code.partition('_')[2]},code={code}" for code in codes.split()]
        nvcc("-c", "-Xcompiler=-fPIC", *gencode, *flags, f"{index}.cu", cwd=folder)
    return [folder / f"{index}.o" for index in range(len(sources))]


STATIC = "static __global__ void same() {}\nvoid launch%d() { same<<<1, 1>>>(); }"
NAMED_BY_TARGET = "#define N(a) M(a)\n#define M(a) n##a\nnamespace N(__CUDA_ARCH_LIST__) { __global__ void k() {} }"


def test_each_source_file_is_judged_alone(here):
    objects = link(here, [(STATIC % 0, "sm_80 sm_90"), (STATIC % 1, "sm_80"), ("__device__ int no_kernel;", "sm_75")])
    run("g++", "-shared", *objects, "-o", "lib.so")
    run("ar", "rcs", "lib.a", *objects)
    for path in ("lib.so", "lib.a"):
        assert verdict(path, "a100").verdict == "native"
        result = verdict(path, "h100")
        assert (result.verdict, result.error, result.missing_kernels) == ("partial", 209, ("_Z4samev",))
    cli("check", "lib.so", "--gpu", "h100", status=1)
    cli("check", "lib.so", "--gpu", "h100", "--allow", "sam*")
    cli("check", "lib.so", "--gpu", "v100", "--allow", "*", status=1)


def test_names_may_differ_between_the_images_of_a_container(here):
    for number in (80, 90):
        (here / "k.cu").write_text(NAMED_BY_TARGET)
        nvcc("-cubin", f"-arch=sm_{number}", "k.cu", "-o", f"{number}.cubin")
    assert "kernels differ" in cli("pack", "80.cubin", "90.cubin", "-o", "b").stderr
    assert [result.verdict for result in fatbin.check("b", "a100,h100")] == ["native", "native"]


def test_containers_elsewhere_are_merged_by_kernel_name(here):
    parts = [container(image("sm_80", "a")), container(image("sm_90", "a")), container(image("sm_90", "b"))]
    (here / "d.cu").write_text(
        "".join(f"unsigned char d{i}[] = {{{','.join(map(str, p))}}};\n" for i, p in enumerate(parts))
    )
    nvcc("-shared", "-Xcompiler=-fPIC", "-cudart=none", "d.cu", "-o", "lib.so")
    hopper, ampere = fatbin.check("lib.so", "h100,a100")
    assert (hopper.verdict, ampere.verdict, ampere.missing_kernels) == ("native", "partial", ("b",))


@pytest.mark.parametrize("kind", ["-shared", "-Xcompiler=-no-pie"])
@pytest.mark.parametrize(("helper", "on_hopper"), [("sm_80 compute_80", "jit"), ("sm_80", "fails")])
def test_device_linked_code(kind, helper, on_hopper, here):
    main = "__device__ int f(); __global__ void k(int *x) { *x = f(); } int main() {}"
    objects = link(here, [(main, "sm_80 compute_80"), ("__device__ int f() { return 1; }", helper)], "-rdc=true")
    nvcc(kind, "-Xcompiler=-fPIC", "-arch=sm_80", *objects, "-o", "linked")
    assert [result.verdict for result in fatbin.check("linked", "a100,h100")] == ["native", on_hopper]


def test_the_command(here):
    saxpy().save("all.fatbin")
    (here / "old|*.fatbin").write_bytes(container(image("sm_35", "saxpy")))
    assert cli_json("check", "old|*.fatbin", "--gpu", "v100@470", status=1)["results"] == [
        {
            "path": "old|*.fatbin",
            "gpu": "V100",
            "capability": "7.0",
            "driver": "470",
            "driver_assumed": False,
            "verdict": "fails",
            "error": 209,
            "targets": [],
            "missing_kernels": ["saxpy"],
            "reason": "No image for 1 kernel: sm_35 is for 3.5 to 3.7.",
            "fix": "Rebuild with --arch sm_35,sm_70.",
            "unreadable": False,
            "variant_kernels": 0,
            "warning": "",
            "passes": False,
            "allowed": None,
            "oldest_driver": None,
        }
    ]
    cli("check", "all.fatbin", "--gpu", "k40,h100")
    cli("check", "all.fatbin", "--gpu", "k40,h100", "--no-jit", status=1)
    assert "./old|*.fatbin native fails" in " ".join(cli("check", ".", "--gpu", "k40,h100", status=1).stdout.split())
    markdown = cli("check", ".", "--gpu", "k40,h100", "--markdown", status=1).stdout
    assert "| ./old&#124;&#42;.fatbin | ✅ native | ❌ fails |" in markdown
    assert "cannot read gone" in cli("check", "gone", "all.fatbin", "--gpu", "k40", status=2).stderr


def test_with_no_gpu_named(here):
    (here / "b").write_bytes(container("sm_70"))
    report = cli("check", "b", env={"CUDA_VISIBLE_DEVICES": ""}).stdout
    assert all(name in report for name in ("K40", "V100", "H100", "RTX 5090"))
    local = cli("vgpu", "--gpu", "v100@535,a100", "--", sys.executable, "-m", "fatbin", "check", "b", status=1).stdout
    assert [line.split()[:4] for line in local.splitlines()[2:4]] == [
        ["V100", "7.0", "535", "native"],
        ["A100", "8.0", "535", "fails"],
    ]


@pytest.mark.parametrize("driver", [440, 470, None])
def test_the_function_and_the_command_put_this_machines_gpus_on_the_named_driver(driver, here):
    saxpy("sm_70", ptx="none").save("k")
    flags = ["--driver", driver] if driver else []
    (printed,) = cli_json("check", "k", *flags, env=environment("v100@535"), status=(0, 1))["results"]
    (returned,) = in_child(lambda: fatbin.check("k", driver=driver), gpus="v100@535")
    expected = (str(driver or 535), "fails" if driver == 440 else "native")
    assert (returned.gpu.driver.version, returned.verdict) == (printed["driver"], printed["verdict"]) == expected


@pytest.mark.parametrize("name", ["plain", "cannot read.fatbin", "solid group", "has to be linked", "sm_70"])
def test_a_files_name_decides_nothing(name, here):
    (here / name).write_bytes(container("sm_70")[:-9])
    (damaged,) = fatbin.check(name, "v100")
    assert (damaged.verdict, damaged.error, damaged.unreadable) == ("fails", 200, True)
    (here / name).write_bytes(container("sm_80", "sm_90"))
    assert not fatbin.prune(name, None, "v100")
