"""No false alarm: variants, code that is not judged, and packages. Most are stand-ins for tests/world."""

import struct

import pytest

import fatbin
from fatbin.formats.device.offload import write_offload
from tests.support.making import SAXPY, cli, cli_json, container, image
from tests.support.packing import distribution_files, host_object, library, unit, wheel, write_files
from tests.support.peers import nvcc, run

pytestmark = pytest.mark.usefixtures("here")

GENERAL = "sm_75 sm_80 sm_90 sm_100"


def outcome(path, gpu, **options):
    (result,) = fatbin.check(path, gpu, **options)
    return result.verdict, result.missing_kernels, result.variant_kernels


def packages(*arguments, **options):
    found = cli_json("check", *arguments, **options)["packages"]
    return [(item["name"], item["version"], item["gpu"], item["verdict"], item["needs_driver"]) for item in found]


@pytest.mark.parametrize(
    ("targets", "kernel", "gpu", "is_variant"),
    [
        ("sm_90a", "extra", "a100", True),
        ("sm_90a", "extra", "b200", True),
        ("sm_100f", "extra", "h100", True),
        ("sm_80 sm_90 sm_100", "extra", "t4", True),
        ("sm_75", "gemm_sm75_nn", "h100", True),
        ("sm_80", "_Z4gemmI4Sm80Evv", "h100", True),
        ("sm_75", "Volta_sgemm", "h100", True),
        ("sm_80", "ampere_sgemm", "b200", True),
        ("sm_80", "extra", "h100", False),
        ("sm_80 sm_90a", "extra", "b200", False),
        ("sm_80", "gemm_sm90", "h100", False),
        ("sm_80", "prism75", "h100", False),
        ("sm_80", "adam_step", "h100", False),
        ("sm_80", "maxwell_solver", "h100", False),
    ],
)
def test_the_evidence_for_a_variant(targets, kernel, gpu, is_variant):
    library("k.so", unit(GENERAL), unit(targets, kernel))
    missing = ("partial", (kernel,), 0)
    assert outcome("k.so", gpu) == (("native", (), 1) if is_variant else missing)
    assert outcome("k.so", gpu, strict=True) == missing


def test_nothing_is_a_variant_unless_the_general_code_serves():
    library("k.so", unit("sm_75 sm_80 sm_90a sm_120a"), unit("sm_100a", "served"), unit("sm_90a", "extra"))
    assert outcome("k.so", "b200") == ("partial", ("extra", "k"), 0)


@pytest.mark.parametrize(
    ("soname", "expected"),
    [("libcublasLt.so.13", "native"), ("libcublas-1a2b3c4d.so.12.4", "native"), ("libcublas_helpers.so", "partial")],
)
def test_nvidias_libraries_are_known_by_their_soname(soname, expected):
    library("renamed.so", unit(GENERAL), unit("sm_75", "extra"), soname=soname)
    assert outcome("renamed.so", "h100")[0] == expected


def test_code_that_waits_for_a_driver_is_no_variant_and_cannot_be_allowed():
    library("k.so", unit(GENERAL), unit("sm_90a", "extra", cuda="13"), soname="libcublas.so.13")
    assert outcome("k.so", "a100@570") == ("native", (), 1)
    (result,) = fatbin.check("k.so", "h100@570")
    assert (result.verdict, result.variant_kernels, result.passes(allow=["*"])) == ("partial", 0, False)
    assert "Update the driver to 580" in cli("check", "k.so", "--gpu", "h100@570", "--allow", "*", status=1).stdout


def test_a_registered_cubin_of_the_relocatable_type_loads():
    """cuBLASLt's kernels for Ampere are such."""
    library("k.so", unit("sm_80", flags=("-c",)))
    assert outcome("k.so", "a100")[0] == "native"


@pytest.fixture(scope="module")
def lto(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lto")
    nvcc("-fatbin", "-gencode=arch=compute_75,code=lto_75", "-rdc=true", SAXPY, "-o", "lto", cwd=folder)
    return (folder / "lto").read_bytes()


def test_lto_ir_does_not_spoil_a_library_that_is_served(lto):
    pool = [lto, unit("compute_75", "fft"), unit("sm_90", "fft"), unit("sm_100", "tuned")]
    library("libcufft.so.12", data=pool, soname="libcufft.so.12")
    library("warp.so", unit(GENERAL), data=[lto])
    report = cli_json("check", "libcufft.so.12", "warp.so", "--gpu", "h100@580")
    assert [(result["verdict"], result["variant_kernels"]) for result in report["results"]] == [
        ("native", 1),
        ("native", 0),
    ]
    assert [("lto-ir" in item["reason"], item["path"]) for item in report["not_judged"]] == [
        (True, "libcufft.so.12"),
        (True, "warp.so"),
    ]
    assert outcome(library("alone.so", data=[lto]), "h100")[0] == "unverified"


def test_inputs_to_a_linker_are_listed_and_not_judged(lto, here):
    host_object("rdc.o", data=[unit("sm_80", flags=("-c",))])
    run("ar", "rcs", "libdevice.a", "rdc.o")
    inputs = {"libdevice.a": (here / "libdevice.a").read_bytes(), "device.bc": b"BC\xc0\xde nvptx64\0", "a.lto": lto}
    runtime = wheel("runtime", inputs)
    report = cli_json("check", wheel("kernels", {"k.fatbin": unit(GENERAL)}), runtime, "--gpu", "h100")
    assert [result["path"].partition("!")[2] for result in report["results"]] == ["k.fatbin"]
    assert [item["path"].partition("!")[2] for item in report["not_judged"]] == list(inputs)

    alone = cli_json("check", "libdevice.a", "--gpu", "h100", status=1)
    assert (alone["results"], [item["path"] for item in alone["not_judged"]]) == ([], ["libdevice.a"])
    assert not all(fatbin.check("libdevice.a", "h100"))


def test_other_vendors_libraries_do_not_spoil_a_wheel(here):
    (here / "native").write_bytes(b"an Intel GPU's own format")
    host_object("empty.o")
    run("objcopy", "--add-section", "__CLANG_OFFLOAD_BUNDLE__sycl-spir64_gen=native", "empty.o", "sycl.o")
    amd = write_offload([image("sm_80")]).replace(b"nvptx64-nvidia-cuda", b"amdgcn-amd-amdhsa\0\0")
    amd = amd.replace(struct.pack("<HH", 2, 190), struct.pack("<HH", 2, 224))
    others = {"xpu.so": (here / "sycl.o").read_bytes(), "rocm.so": amd}
    assert packages(wheel("k", {"cuda.so": unit(GENERAL), **others}), "--gpu", "a100") == [
        ("k", "1.0", "A100", "native", "450.80.02")
    ]
    assert outcome(wheel("others", others), "a100")[0] == "fails"


def test_files_for_one_gpu_each():
    files = {
        "gemm_sm100f.cubin": image("sm_100f", "a").read(),
        "gemm_sm103a.cubin": image("sm_103a", "b").read(),
        "sm_90/norm.cubin": image("sm_90", "norm_new").read(),
        "sm_100/norm.cubin": image("sm_100", "norm_newer").read(),
        "first.cubin": image("sm_80", "softmax").read(),
        "second.cubin": image("sm_100", "softmax").read(),
    }
    path = wheel("cubins", files)
    assert [(bool(result), result.variant_kernels) for result in fatbin.check(path, "b200")] == [
        (True, count) for count in (0, 1, 1, 0, 1, 0)
    ]
    assert not all(fatbin.check(path, "b200", strict=True))
    assert not any(fatbin.check(path, "t4"))
    with_a_loner = wheel("cubins", {**files, "scan_sm80.cubin": image("sm_80", "scan").read()})
    assert [result.path[-15:] for result in fatbin.check(with_a_loner, "b200") if not result] == ["scan_sm80.cubin"]


def test_a_wheel_with_no_device_code_fails_only_alone():
    pure = wheel("pure", {"a.py": b"pass"})
    report = cli_json("check", pure, wheel("k", {"k.fatbin": unit(GENERAL)}), "--gpu", "a100")
    assert [item["path"] for item in report["not_judged"]] == [str(pure)]
    assert [result.verdict for result in fatbin.check([pure, wheel("purer", {})], "a100")] == ["fails", "fails"]


@pytest.fixture
def site(here):
    """PyTorch in small: its own libraries, NVIDIA's through an extra, and a package that nothing needs."""
    ours = library("torch.so", unit(GENERAL, cuda="13"), needs="libcudart.so.13").read_bytes()
    linalg = library("linalg.so", unit("sm_80 sm_90 sm_100", cuda="13")).read_bytes()
    blas = library("blas.so", unit("sm_70 " + GENERAL), unit("sm_75", "extra"), soname="libcublas.so.12").read_bytes()
    requires = ["toolkit[blas]", "absent; sys_platform == 'win32'", "old; extra == 'legacy'"]
    for files in (
        distribution_files("my-torch", "2.0", {"torch/cuda.so": ours, "torch/linalg.so": linalg}, requires),
        distribution_files("toolkit", "13", {}, ["my-blas; extra == 'blas'"]),
        distribution_files("my-blas", "12.1", {"nvidia/libcublas.so.12": blas}),
        distribution_files("old", "0.1", {"old.fatbin": container("sm_35")}),
    ):
        write_files("site", files)
    return {"PYTHONPATH": str(here / "site")}


def test_each_package_has_a_verdict_and_an_oldest_driver(site):
    assert packages("site", "--gpu", "h100@570,v100", "--exclude", "old.fatbin", status=1) == [
        ("my-blas", "12.1", "H100", "native", "520"),
        ("my-blas", "12.1", "V100", "native", "450.80.02"),
        ("my-torch", "2.0", "H100", "fails", "580"),
        ("my-torch", "2.0", "V100", "fails", None),
    ]
    assert [result.path for result in fatbin.check("site", "t4") if not result] == [
        "site/old.fatbin",
        "site/torch/linalg.so",
    ]


def test_a_distribution_is_checked_with_what_it_depends_on(site, here):
    assert [row[0] for row in packages("--package", "My_Torch", "--gpu", "h100@580", env=site)] == [
        "my-blas",
        "my-torch",
    ]
    assert "old" in [row[0] for row in packages("--package", "my-torch[legacy]", "--gpu", "h100", env=site, status=1)]
    assert "not installed" in cli("check", "--package", "absent", "--gpu", "h100", env=site, status=2).stderr
    (here / "site/my_blas-12.1.dist-info").rename("gone")
    report = cli_json("check", "--package", "my-torch", "--gpu", "h100", env=site, status=2)
    assert [item["path"] for item in report["unread"]] == ["my-blas"]


@pytest.mark.parametrize("glob", ["*/tests/*", "tests", "old.*", "pkg/tests/old.fatbin", "*.whl!pkg/tests/*"])
def test_exclude(glob):
    path = wheel("k", {"pkg/k.fatbin": unit(GENERAL), "pkg/tests/old.fatbin": container("sm_35")})
    assert [result.path for result in fatbin.check(path, "h100", exclude=glob)] == [f"{path}!pkg/k.fatbin"]


def test_exclusions_are_counted_and_cannot_make_a_pass_of_nothing():
    write_files("dist", {"k.fatbin": unit(GENERAL), "tests/a.fatbin": container("sm_35")})
    finished = cli("check", "dist", "--gpu", "h100", "--exclude", "tests/", "--exclude", "*.dll")
    assert "Excluded: 1 file or folder" in finished.stdout
    assert "*.dll matches nothing" in finished.stderr
    assert not all(fatbin.check("dist", "h100", exclude="*.fatbin"))
    with pytest.raises(fatbin.InputError, match="every file is excluded"):
        fatbin.check("dist", "h100", exclude="*")


def test_only_a_neighbour_makes_a_whole_file_a_variant():
    library("image/usr/lib/libcublas.so.12", unit(GENERAL), soname="libcublas.so.12")
    library("image/usr/lib/hopper.so", unit("sm_90a"))
    files = {"tool/general": unit(GENERAL), "tool/hopper": unit("sm_90a"), "app/hopper": unit("sm_90a")}
    write_files("image", {**files, "old/k": unit("sm_70"), "new/k": unit("sm_80")})
    failing = [result.path.removeprefix("image/") for result in fatbin.check("image", "a100") if not result]
    assert failing == ["app/hopper", "old/k", "usr/lib/hopper.so"]


def test_a_distribution_that_is_not_as_it_was_asked_for(site, here):
    assert "2.0" in cli("check", "--package", "my-torch==9", "--gpu", "h100", env=site, status=2).stderr
    (here / "site/torch/linalg.so").unlink()
    (lost,) = cli_json("check", "--package", "my-torch", "--gpu", "h100", env=site, status=2)["unread"]
    assert lost["path"].endswith("torch/linalg.so")


def test_the_active_environment_comes_before_fatbins_own(here):
    app = distribution_files("click", "99", {"k.fatbin": unit("sm_90")}, ["kernels; python_version >= '3.99'"])
    kernels = distribution_files("kernels", "1", {"old.fatbin": unit("sm_70")})
    write_files("env/lib/python3.99/site-packages", {**app, **kernels})
    found = packages("--package", "click", "--gpu", "h100", env={"VIRTUAL_ENV": str(here / "env")}, status=1)
    assert [(name, verdict) for name, _, _, verdict, _ in found] == [("click", "native"), ("kernels", "fails")]
