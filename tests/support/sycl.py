"""SYCL programs: DPC++'s own, or a stand-in with the same tables. The example plugin runs either."""

from pathlib import Path

import dispatch
from fatbin.formats.device import ptx
from fatbin.targets.target import Target, Version
from tests.support.making import FIXTURES, ROOT, cli, ptx_text, saxpy, toolkit
from tests.support.peers import from_conda, run

SYCL_SECTION = "__CLANG_OFFLOAD_BUNDLE__sycl-nvptx64"


def saxpy_ptx(target="sm_50"):
    """As DPC++ labels it with CUDA 11.8."""
    text = saxpy("compute_35").images[0].read().replace(b"saxpy", b"_ZTS5saxpy")
    return ptx.with_header(text, Version(7, 8), Target.parse(target))


def as_dpcpp_does(tools, name, text, target="sm_50", **options):
    """Make the fatbin `name` with DPC++'s two commands. `tools` are ptxas and fatbinary."""
    ptxas, fatbinary = tools
    Path(f"{name}.s").write_bytes(b"//\n" + text)  # NVIDIA's fatbinary drops the first line.
    run(ptxas, "-m64", "-O2", "--gpu-name", target, "--output-file", f"{name}.o", f"{name}.s")
    virtual = Target.parse(target).as_ptx
    images = [f"--image=profile={virtual},file={name}.s", f"--image=profile={target},file={name}.o"]
    return run(fatbinary, "-64", "--create", name, *images, **options)


def nvidias_tools():
    return toolkit("11.8").ptxas, from_conda("cuda-nvcc-tools-12.9.86-he02047a_2") / "bin/fatbinary"


def build_program(output, *flags, tools=None, section=SYCL_SECTION):
    tools = tools or nvidias_tools()
    as_dpcpp_does(tools, "other.fatbin", ptx_text("sm_50", "_ZTS5other", isa="7.8"))
    as_dpcpp_does(tools, "saxpy.fatbin", saxpy_ptx())
    link_program(output, *flags, section=section)


def link_program(output, *flags, section=SYCL_SECTION):
    defines = ['-DFIRST="other.fatbin"', '-DSECOND="saxpy.fatbin"', f'-DSECTION="{section}"']
    runtime = plugin()
    run("cc", *defines, FIXTURES / "kernels/sycl_tables.c", *flags, "-Wl,--no-as-needed", runtime, "-o", output)


def plugin():
    path = Path("libsycl_plugin.so").absolute()
    if not path.exists():
        source = ROOT / "examples/plugin/sycl_plugin.c"
        run("cc", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{dispatch.get_include()}", source, "-o", path)
    return path


def images_that_run(gpus, program, ptx_from=None, env=None):
    """The target that the plugin loads on each GPU from the program's descriptor. Its kernel has to be right."""
    command = ["env", f"LD_PRELOAD={plugin()}", Path(program).absolute()]
    lines = cli("vgpu", "--gpu", gpus, "--bundle", ptx_from or program, "--", *command, env=env).stdout.splitlines()
    assert [line.partition(": ")[2] for line in lines] == ["y[100] = 201"] * len(gpus.split(","))
    return [line.split()[3].rstrip(":") for line in lines]
