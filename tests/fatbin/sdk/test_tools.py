"""The toolkit folder's ptxas, nvlink and fatbinary. tests/fatbin/rewrite has whole OpenMP and SYCL programs."""

import os
from pathlib import Path

import pytest

import fatbin
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.ptx_trailer import read_trailer
from fatbin.toolchain.toolkit import installed_toolkits
from tests.support import sycl
from tests.support.making import FIXTURES, SAXPY, cli, ptx_text, targets, toolkit
from tests.support.openmp import LLVM_LIBRARIES, OPENMP_SUM, clang_openmp
from tests.support.peers import nvdisasm, run, system_tool
from tests.support.programs import images_in

pytestmark = pytest.mark.xdist_group("offloading")


@pytest.fixture
def tool(sdk_folder, here):
    def call(name, *words, fails=False):
        finished = run(sdk_folder / "bin" / name, *words, check=not fails)
        assert bool(finished.returncode) == fails
        assert "Traceback" not in finished.stderr
        return " ".join((finished.stdout + finished.stderr).split())

    return call


@pytest.fixture
def tools(sdk_folder, here):
    return sdk_folder / "bin/ptxas", sdk_folder / "bin/fatbinary"


def ptx_after(path):
    data = Path(path).read_bytes()
    return read_trailer(data, Cubin(data).length)


@pytest.mark.parametrize(("target", "cuda", "isa"), [("sm_35", "11.8", "3.1"), ("sm_120", "12.9", "8.7")])
def test_ptxas_writes_what_the_oldest_real_one_does(target, cuda, isa, tool):
    Path("k.ptx").write_bytes(ptx_text(target, isa="9.0"))
    said = tool("ptxas", "-m64", "-O1", "--maxrregcount", "40", f"-arch={target}", "k.ptx", "-o", "k.cubin", "-v")
    assert f"Compiling entry function 'k' for '{target}'" in said
    Path("input.ptx").write_bytes(ptx_text(target, isa=isa))
    run(toolkit(cuda).ptxas, "-arch", target, "-m64", "-O1", "--maxrregcount", "40", "-v", "input.ptx", "-o", "real")
    assert Path("k.cubin").read_bytes().startswith(Path("real").read_bytes())
    assert str(ptx_after("k.cubin").ptx_isa) == isa


def test_a_stored_cubin_of_each_version_gives_its_ptx_and_nvdisasm_reads_it():
    sample = FIXTURES / "formats/with-ptx-v1.cubin"
    assert (ptx_after(sample).kernel_names, ptx_after(sample).options) == ({"saxpy"}, "-m64 -O2")
    assert "FFMA" in nvdisasm(sample).stdout


@pytest.mark.parametrize(
    ("name", "words", "complaint"),
    [
        ("ptxas", "-arch sm_70 absent.ptx", "no file is named in `absent.ptx`"),
        ("ptxas", "-arch sm_70 text", "text is not PTX"),
        ("ptxas", "-arch sm_20 k.ptx", "cannot make a cubin for sm_20"),
        ("ptxas", "-arch sm_50 k.ptx", "k.ptx cannot be assembled for sm_50"),
        ("ptxas", "k.ptx --no-such-flag", "Unknown option"),
        ("ptxas", "k.ptx -o k.ptx", "is also an input"),
        ("ptxas", "k.ptx -o", "-o needs a value"),
        ("nvlink", "k.ptx", "needs both -o FILE and -arch"),
        ("nvlink", "-o b -arch sm_35 absent.o", "absent.o: no such file"),
        ("nvlink", "-o b -arch sm_35", "needs a file to link"),
        ("nvlink", "-o b -arch sm_35 text", "of text, which has no PTX, for sm_35 needs NVIDIA's nvlink"),
        ("nvlink", "-o b -arch sm_35 text -lm", "Leave out -lm"),
        ("nvlink", "-o b -arch sm_35 text k.ptx", "link with -foffload-lto"),
        ("fatbinary", "--create b --image=file=text", "text: neither a cubin nor PTX"),
        ("fatbinary", "--create b --image=file=k.ptx --embedded-fatbin=b.c", "--embedded-fatbin=b.c is not supported"),
        ("fatbinary", "--create b --image=file=k.ptx --image=file=./k.ptx", "are both for compute_70"),
        ("fatbinary", "--create b --image=profile=sm_70", "names no file"),
        ("fatbinary", "--create b --image=file=k.ptx", "adds sm_35, but its oldest PTX is compute_70"),
    ],
)
def test_a_wrong_call_is_named_and_writes_nothing(name, words, complaint, tool):
    Path("k.ptx").write_bytes(ptx_text("sm_70"))
    Path("text").write_text("words")
    assert complaint in tool(name, *words.split(), fails=True)
    assert sorted(os.listdir()) == ["k.ptx", "text"]
    assert Path("k.ptx").read_bytes() == ptx_text("sm_70")


@pytest.mark.parametrize("name", ["ptxas", "nvlink", "fatbinary"])
def test_meson_finds_the_release_after_the_last_v(name, tool):
    assert tool(name, "--version").rpartition("V")[2].startswith("11.8.89")
    assert tool(name, "--help").startswith(f"Usage: {name} ")


def test_fatbinary_adds_the_folders_targets_and_lowers_only_with_a_warning(tools):
    assert sycl.as_dpcpp_does(tools, "b", sycl.saxpy_ptx("sm_35"), "sm_35").stderr == ""
    assert sorted(targets(fatbin.Bundle.open("b"))) == ["compute_35", "sm_35", "sm_70", "sm_80"]
    assert fatbin.check("b", "p100@470")[0].verdict == "jit"
    assert "sm_35 is assembled from compute_50" in sycl.as_dpcpp_does(tools, "b", sycl.saxpy_ptx()).stderr
    assert sorted(targets(fatbin.Bundle.open("b"))) == ["compute_50", "sm_35", "sm_50", "sm_70", "sm_80"]


def test_fatbinary_takes_cuda_13s_spelling_and_finds_the_ptx_after_a_cubin(tool):
    Path("k.ptx").write_bytes(ptx_text("sm_35"))
    tool("ptxas", "--maxrregcount=40", "--warn-on-spills", "k.ptx", "-o", "a,b.cubin")
    tool("fatbinary", "-64", "--create=b", "--image3=kind=elf,sm=35,file=a,b.cubin")
    (text,) = [image for image in fatbin.Bundle.open("b").images if image.kind == "ptx"]
    assert text.options == "--maxrregcount=40"
    assert images_in("b") == {"sm_35", "sm_70", "sm_80", "compute_35"}


@pytest.mark.parametrize("flags", [[], ["--offload-new-driver", "-fgpu-rdc", "-foffload-lto"]])
def test_clang_compiles_cuda_with_it(flags, sdk_folder, here):
    arguments = [f"--cuda-path={sdk_folder}", "--offload-arch=sm_35", *flags, "-shared", "-fPIC", SAXPY, "-o", "k.so"]
    run(system_tool("clang++-19"), *arguments)
    assert [result.verdict for result in fatbin.check("k.so", "k40,v100,a100,h100")] == ["native"] * 3 + ["jit"]


@pytest.mark.parametrize(
    ("declaration", "use", "complaint"),
    [
        (".extern .global .u32 absent;", "ld.global.u32 r, [absent];", "undefined reference to absent"),
        (".extern .const .u32 absent;", "ld.const.u32 r, [absent];", "undefined reference to absent"),
        (".extern .func absent();", "call absent;", "Unresolved extern function 'absent'"),
    ],
)
def test_nvlink_refuses_what_is_not_defined(declaration, use, complaint, tool):
    assemble_with(declaration, use, tool)
    assert complaint in tool("nvlink", "-o", "k.img", "-arch", "sm_70", "k.o", fails=True)


def test_nvlink_takes_dynamic_shared_memory_as_defined(tool):
    assemble_with(".extern .shared .b32 dynamic[];", "ld.shared.u32 r, [dynamic];", tool)
    tool("nvlink", "-o", "k.img", "-arch", "sm_70", "-L", "/usr/lib", "k.o")
    assert [Cubin(Path(name).read_bytes()).relocatable for name in ("k.o", "k.img")] == [True, False]


def test_nvlink_refuses_an_object_for_another_gpu(tool):
    assemble_with("", "", tool)
    assert "k.o is for sm_70, and not for sm_80" in tool("nvlink", "-o", "k.img", "-arch", "sm_80", "k.o", fails=True)


def assemble_with(declaration, use, tool):
    text = ptx_text("sm_70", body=f".reg .u32 r; .reg .u64 a; {use} st.global.u32 [a], r; ret;").decode()
    Path("k.ptx").write_text(text.replace(".visible", f"{declaration}\n.visible"))
    tool("ptxas", "-c", "k.ptx", "-o", "k.o")


def test_a_link_without_lto_needs_a_real_nvlink(sdk_folder, cuda_with_nvlink, here):
    flags = ["--offload-arch=sm_70", f"--libomptarget-nvptx-bc-path={LLVM_LIBRARIES}", OPENMP_SUM, "-o", "app"]
    refused = clang_openmp(sdk_folder, *flags, check=False)
    assert refused.returncode
    assert "link with -foffload-lto" in " ".join(refused.stderr.split())
    said = clang_openmp(sdk_folder, *flags, env={"CUDA_HOME": str(cuda_with_nvlink)}).stderr
    assert "has no PTX for `fatbin retarget`" in " ".join(said.split())
    assert (images_in("app"), fatbin.check("app", "v100")[0].verdict) == ({"sm_70"}, "native")


def test_the_folder_is_never_taken_for_nvidias_toolkit(sdk_folder, cuda_with_nvlink, monkeypatch, here):
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{sdk_folder}/bin:{cuda_with_nvlink}/bin:/usr/bin:/bin")
    found = {os.path.realpath(kit.ptxas) for kit in installed_toolkits()}
    assert os.path.realpath(toolkit("12.9").ptxas) in found
    assert str(sdk_folder / "bin/ptxas") not in found
    said = cli("build", SAXPY, "--arch", "sm_70", "--cuda-path", sdk_folder, status=2).stderr
    assert "has fatbin's own ptxas" in " ".join(said.split())
