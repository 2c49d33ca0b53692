import pytest

import fatbin
from fatbin.formats.device import ptx
from fatbin.targets.target import Version
from tests.support.making import SAXPY, cli, cli_json, saxpy, targets, toolkit
from tests.support.peers import run

SHUFFLE = 'extern "C" __global__ void k(int *x) { *x = __shfl_down_sync(~0u, *x, 1); }\n'


def test_the_main_job(here):
    (here / "saxpy.cu").write_bytes(SAXPY.read_bytes())
    summary = cli("build", "--arch", "sm_35,sm_70,sm_80").stdout
    assert "oldest driver" in summary
    (found,) = cli_json("inspect", "saxpy.fatbin")["containers"]
    assert [(i["kind"], i["target"], i.get("ptx_isa"), i["compression"]) for i in found["images"]] == [
        ("cubin", "sm_35", None, "lz4"),
        ("cubin", "sm_70", None, "lz4"),
        ("cubin", "sm_80", None, "lz4"),
        ("ptx", "compute_35", "3.1", "lz4"),
        ("ptx", "compute_80", "7.0", "lz4"),
    ]
    assert (here / "saxpy.fatbin").read_bytes() == bytes(saxpy())


@pytest.mark.parametrize(
    ("arch", "choice", "expected"),
    [
        ("sm_35,sm_70,sm_80", "none", "sm_35 sm_70 sm_80"),
        ("sm_35,sm_70,sm_80", "all", "sm_35 sm_70 sm_80 compute_35 compute_70 compute_80"),
        ("sm_35,sm_80", "compute_70", "sm_35 sm_80 compute_70"),
        ("sm_80,compute_70", "none", "sm_80 compute_70"),
        ("sm_90a", "auto", "sm_90a compute_90"),
    ],
)
def test_which_targets_get_ptx(arch, choice, expected):
    assert targets(saxpy(arch, ptx=choice)) == expected.split()


def test_ptx_has_the_lowest_version_that_ptxas_takes(here):
    (here / "k.cu").write_text(SHUFFLE)
    text = fatbin.build("k.cu", arch="sm_35").images[1]
    assert str(text.ptx_isa) == "6.0"
    (here / "older.ptx").write_bytes(ptx.with_header(text.read(), Version(5, 0), text.target))
    assert run(toolkit("11.8").ptxas, "-arch", "sm_35", "older.ptx", check=False).returncode


def test_the_oldest_ptxas_that_takes_the_code_assembles_it(here):
    (here / "k.cu").write_text(
        'extern "C" __global__ void k(int *x) {\n#if __CUDA_ARCH__ >= 900\n'
        '  asm volatile("{ .reg .pred p; elect.sync %0|p, -1; }" : "=r"(*x));\n#endif\n}\n'
    )
    bundle = fatbin.build("k.cu", arch="sm_80,sm_90")
    assert [str(image.toolkit or image.ptx_isa) for image in bundle.images] == ["11.8", "12.9", "7.0", "8.0"]


def test_an_error_is_shown_once_with_its_targets_and_the_output_stays(here):
    (here / "k.cu").write_text("__global__ void k() {\n#if __CUDA_ARCH__ != 700\n  oops();\n#endif\n}\n")
    (here / "k.fatbin").write_text("precious")
    said = cli("build", "k.cu", "--arch", "sm_35,sm_70,sm_80", status=1).stderr
    assert said.count("undeclared identifier") == 1
    assert "k.cu:3:3: error: use of undeclared identifier 'oops' [sm_35, sm_80]" in said
    assert (here / "k.fatbin").read_text() == "precious"
    assert sorted(path.name for path in here.iterdir()) == ["k.cu", "k.fatbin"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--arch", "sm_80"], "there is no .cu file"),
        (["gone.cu", "--arch", "sm_80"], "cannot read gone.cu"),
        ([SAXPY], "Name the targets"),
        ([SAXPY, "--arch", "sm_80", "-o", SAXPY], "is also an input"),
        ([SAXPY, "--arch", "sm_80", "-o", "/dev/null/x"], "cannot write /dev/null/x"),
    ],
)
def test_a_wrong_call_exits_with_2(arguments, message, here):
    assert message in cli("build", *arguments, status=2).stderr
