import pytest

import fatbin
from tests.support.making import cli, cli_json, image, saxpy
from tests.support.peers import cuobjdump, run, system_tool

DUMP = """
#include <stdio.h>
extern const unsigned char kernels[];
extern const size_t kernels_size;
int main(void) { return fwrite(kernels, 1, kernels_size, stdout) != kernels_size || (size_t)kernels % 8; }
"""


@pytest.mark.parametrize("output", ["b.o", "b.c", "b.cpp"])
@pytest.mark.parametrize("form", ["fatbin", "llvm-offload"])
def test_a_program_gets_the_bytes_and_inspect_finds_them(output, form, here):
    bundle = fatbin.pack([saxpy()], format=form)
    bundle.save("b.fatbin")
    cli("embed", "b.fatbin", "--symbol", "kernels", "-o", output)
    (here / "main.c").write_text(DUMP)
    run(system_tool("gcc"), "-Wall", "-Werror", "-Wl,--fatal-warnings", "-s", "main.c", output)
    assert run("./a.out", text=False).stdout == bytes(bundle)
    (found,) = cli_json("inspect", "a.out")["containers"]
    assert [item["target"] for item in found["images"]] == [str(item.target) for item in bundle.images]
    assert "RWE" not in run("readelf", "-lW", "a.out").stdout


def test_links_into_a_shared_library_that_cuobjdump_reads(here):
    fatbin.embed(image("sm_80").read(), "b.o", symbol="kernels")
    run(system_tool("gcc"), "-shared", "-Wl,-z,text,-z,cet-report=error", "-nostdlib", "b.o", "-o", "b.so")
    assert "sm_80.cubin" in cuobjdump("-lelf", "b.so").stdout


def test_aarch64(here):
    fatbin.embed(saxpy(), "b.o", symbol="kernels", machine="aarch64")
    run(system_tool("aarch64-linux-gnu-ld"), "-shared", "--fatal-warnings", "-z", "force-bti", "b.o", "-o", "b.so")
    listing = run("readelf", "-lsW", "b.so").stdout
    assert "kernels_size" in listing
    assert "RWE" not in listing
    assert fatbin.check("b.so", "v100")[0].verdict == "native"


@pytest.mark.parametrize(
    ("symbol", "output", "words"), [("9x", "b.o", "not a C identifier"), ("x", "b.obj", "end its name with .o or .c")]
)
def test_wrong_calls(symbol, output, words, here):
    saxpy().save("b.fatbin")
    assert words in cli("embed", "b.fatbin", "--symbol", symbol, "-o", output, status=2).stderr
    assert not (here / output).exists()
