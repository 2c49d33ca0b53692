"""What `fatbin nvcc` writes short of a program: images, preprocessed text and dependencies; and how it shares cores."""

import os
import re
from pathlib import Path

import pytest

from fatbin.sdk.command_line import CommandLine
from fatbin.sdk.nvcc import threads_to_use
from tests.support import peers
from tests.support.making import SAXPY
from tests.support.packing import write_files
from tests.support.programs import images_in, our_nvcc

SOURCES = {
    "k.cu": b"""#include <both sides.h>
#if !defined(__CUDA_ARCH__)
#include "host.h"
#elif __CUDA_ARCH__ >= 800
#include "ampere.h"
#endif
__global__ void k(int *to) { *to = ANSWER; }
""",
    "inc/both sides.h": b"#define ANSWER 42\n",
    "host.h": b"int on_the_host();\n",
    "ampere.h": b"__device__ int on_ampere();\n",
}
FLAGS = ("k.cu", "-Iinc", "--arch", "sm_75,sm_80")
HEADERS = {"k.cu", r"inc/both\ sides.h", "host.h", "ampere.h"}


def rule_in(text):
    """Its target and its prerequisites."""
    target, _, rest = text.replace("\\\n", " ").partition("\n")[0].partition(":")
    return target.strip(), set(re.findall(r"(?:\\ |\S)+", rest))


def test_images_go_through_nvidias_tools(here):
    for flag in ("-ptx", "-cubin", "-fatbin"):
        our_nvcc(flag, "-arch=sm_80", SAXPY)
    peers.run(peers.cuda_13("ptxas"), "-arch=sm_80", "saxpy.ptx", "-o", "again.cubin")
    assert "FFMA" in peers.nvdisasm("saxpy.cubin").stdout
    assert "saxpy.1.sm_80.cubin" in peers.cuobjdump("-lelf", "saxpy.fatbin").stdout
    our_nvcc("-cubin", "-arch=sm_90", "saxpy.ptx", "-o", "from_ptx.cubin")
    assert images_in("from_ptx.cubin") == {"sm_90"}


def test_dependencies_are_those_of_every_side(here):
    write_files(here, SOURCES)
    assert rule_in(our_nvcc("-MM", *FLAGS).stdout) == ("k.o", HEADERS)
    target, everything = rule_in(our_nvcc("-M", "-MT", "$(OUT)/k.o", *FLAGS).stdout)
    assert target == "$(OUT)/k.o"
    assert everything > HEADERS
    assert all(os.path.exists(name.replace("\\", "")) for name in everything)

    for _ in ("cold", "cached"):
        our_nvcc("-c", "-MMD", "-MP", *FLAGS, "-o", "out.o")
        text = Path("out.d").read_text()
        assert rule_in(text) == ("out.o", HEADERS)
        assert "\nampere.h:" in text
        Path("out.d").unlink()


def test_a_cxx_source_has_a_depfile_too(here):
    write_files(here, {"a.cpp": b'#include "host.h"', "host.h": b""})
    our_nvcc("-c", "-MD", "-MF", "a.deps", "a.cpp")
    target, files = rule_in(Path("a.deps").read_text())
    assert target == "a.o"
    assert files >= {"a.cpp", "host.h"}


def test_the_host_compilers_header_flags_reach_the_device_side(here):
    source = b'#include "a.h"\n#include <b.h>\n__global__ void k(int *to) { *to = A + B + C; }'
    headers = {"quoted/a.h": b"#define A 100", "after/b.h": b"#define B 20", "c.h": b"#define C 3"}
    write_files(here, {"k.cu": source, **headers})
    flags = ["-ptx", "k.cu", "-o", "-", "-Xcompiler=-iquote,quoted,-idirafterafter,-imacros,c.h"]
    assert " 123;" in our_nvcc(*flags).stdout
    write_files(here, {"quoted/a.h": b"#define A 400", "c.h": b"#define C 6"})
    assert " 426;" in our_nvcc(*flags).stdout


def test_preprocessed_text_is_the_device_sides(here):
    write_files(here, SOURCES)
    text = our_nvcc("-E", *FLAGS).stdout
    assert "*to = 42;" in text
    assert "on_the_host" not in text
    assert "#define ANSWER 42" in our_nvcc("-E", "-Xcompiler=-dM", *FLAGS).stdout


@pytest.mark.pure
@pytest.mark.parametrize(
    ("flags", "at_a_terminal", "variables", "threads"),
    [
        ([], False, {}, 1),
        ([], True, {}, 0),
        ([], True, {"MAKELEVEL": "1"}, 1),
        (["-t4"], False, {"MAKELEVEL": "1"}, 4),
        (["-t4", "-jobserver"], False, {"MAKEFLAGS": "-j8 --jobserver-auth=3,4"}, 1),
    ],
)
def test_it_takes_every_core_only_when_run_by_hand(flags, at_a_terminal, variables, threads, monkeypatch):
    monkeypatch.setattr(os, "environ", variables)
    assert threads_to_use(CommandLine(flags), at_a_terminal) == threads
