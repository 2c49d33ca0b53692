"""A front end that targets share, and a prelude that lacks parts, give the code that the long way gives."""

import re
import shutil
from pathlib import Path

import pytest

from fatbin.builder import frontend
from fatbin.builder.prelude import PreludePart, parts_to_omit, prelude_text
from fatbin.builder.sharing import is_target_independent
from fatbin.builder.user_text import PLAIN_HEADERS, UserIdentifiers
from tests.support.making import FIXTURES, SAXPY
from tests.support.peers import run, system_tool
from tests.support.watching import watch_build, write

KERNEL = "__global__ void k(int *x) { *x = VALUE; }\n"


@pytest.fixture(autouse=True)
def _own_cache(here, monkeypatch):
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(here / "cache"))


def the_long_way(monkeypatch, *sources, **options):
    with monkeypatch.context() as patch:
        patch.setenv("FATBIN_CACHE_DIR", str(Path("long").absolute()))
        patch.setattr(frontend, "sharing_candidates", lambda *_, **__: [])
        patch.setattr(frontend, "parts_to_omit", lambda *_: frozenset())
        return watch_build(*sources, **options)


@pytest.mark.parametrize(
    ("source", "arch", "options", "front_ends"),
    [
        (SAXPY, "sm_75,sm_86,sm_90,sm_120", {}, 1),
        (SAXPY, "sm_35,sm_37,sm_50,sm_61", {"fast_math": True, "lineinfo": True}, 3),
        (FIXTURES / "kernels/algorithms.cu", "sm_80,sm_89,sm_90,sm_120", {}, 2),
    ],
)
def test_the_code_is_that_of_the_long_way(source, arch, options, front_ends, monkeypatch):
    short = watch_build(source, arch=arch, ptx="all", **options)
    long = the_long_way(monkeypatch, source, arch=arch, ptx="all", **options)
    assert (len(short.front_ends), len(long.front_ends)) == (front_ends, 4)
    assert bytes(short.bundle) == bytes(long.bundle)


def test_clang_19_gives_the_same_code_with_shortcuts(monkeypatch):
    options = {"arch": "sm_80,sm_86", "ptx": "all", "clang": system_tool("clang-19")}
    short = watch_build(SAXPY, **options)
    assert len(short.front_ends) == 1
    assert bytes(short.bundle) == bytes(the_long_way(monkeypatch, SAXPY, **options).bundle)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("#if __CUDA_ARCH__ == 860\n#define VALUE 860\n#else\n#define VALUE 800\n#endif", {}),
        ('#include "arch.h"', {}),
        ('#define HEADER "arch.h"\n#include HEADER', {}),
        ("#define JOIN(a, b) a##b\n#define VALUE JOIN(__CU, DA_ARCH__)", {}),
        ("#define VALUE __CU\\\nDA_ARCH__", {}),
        (
            "#include <nv/target>\n#define VALUE [] { NV_IF_TARGET(NV_IS_EXACTLY_SM_86, (return 860;)) return 800; }()",
            {},
        ),
        ("", {"defines": {"VALUE": "__CUDA_ARCH__"}}),
        ("", {"pre_includes": ["arch.h"]}),
        ("", {"clang_flags": ["-Xarch_sm_80", "-DVALUE=800", "-Xarch_sm_86", "-DVALUE=860"]}),
    ],
)
def test_a_source_that_asks_for_its_target_is_told(text, options):
    write("arch.h", "#define VALUE __CUDA_ARCH__\n")
    write("k.cu", f"{text}\n{KERNEL}")
    assert watch_build("k.cu", arch="compute_80,compute_86", **options).stored == [800, 860]


def test_a_header_that_shadows_one_of_the_preludes_may_ask_too():
    write("inc/assert.h", "#include_next <assert.h>\n#define VALUE __CUDA_ARCH__\n")
    write("k.cu", KERNEL)
    assert watch_build("k.cu", arch="compute_80,compute_86", include_dirs=["inc"]).stored == [800, 860]


def test_a_wrapper_of_a_library_header_may_ask_too():
    write("inc/nv/target", "#include_next <nv/target>\n")
    value = "[] { NV_IF_TARGET(NV_IS_EXACTLY_SM_86, (return 860;)) return 800; }()"
    write("k.cu", f"#include <nv/target>\n#define VALUE {value}\n{KERNEL}")
    assert watch_build("k.cu", arch="compute_80,compute_86", include_dirs=["inc"]).stored == [800, 860]


def test_a_link_to_a_header_includes_its_own_neighbour():
    write("a/c.h", '#include "cfg.h"\n')
    write("a/cfg.h")
    write("b/cfg.h", "#define VALUE __CUDA_ARCH__\n")
    Path("b/c.h").symlink_to("../a/c.h")
    write("k.cu", f'#if 0\n#include "a/c.h"\n#endif\n#include "b/c.h"\n{KERNEL}')
    assert watch_build("k.cu", arch="compute_80,compute_86").stored == [800, 860]


def test_a_texture_that_only_a_header_samples():
    write("sample.h", "__device__ float sample(cudaTextureObject_t t) { return tex2D<float>(t, 1, 2); }\n")
    write("k.cu", '#include "sample.h"\n__global__ void k(cudaTextureObject_t t, float *x) { *x = sample(t); }\n')
    (image,) = watch_build("k.cu", arch="compute_80").bundle.images
    assert b"tex.2d.v4.f32.f32" in image.read()


def preprocessed_prelude(arch, cuda, omitted_parts):
    """The prelude and every plain header, with their macros, through the command that the builder uses."""
    write("empty.cu")
    shutil.rmtree("cache", ignore_errors=True)
    (command,) = watch_build("empty.cu", arch=arch, cuda=cuda).front_ends
    includes = "".join(f"#include <{name}>\n" for name in sorted(PLAIN_HEADERS))
    write("prelude.cu", prelude_text(frozenset(omitted_parts)).decode() + includes)
    flags = command[: command.index("-emit-llvm")]
    del flags[flags.index("-include") : flags.index("-include") + 2]
    return [run(*flags, "-E", *how, "prelude.cu", "-o-").stdout for how in (["-P"], ["-dM"])]


@pytest.mark.parametrize(
    ("cuda", "omitted_parts", "first", "last"),
    [
        ("11.8", [], 35, 37),
        ("12.9", [], 50, 53),
        ("12.9", [], 60, 62),
        ("12.9", [], 70, 72),
        ("12.9", [PreludePart.INTRINSICS], 75, 121),
        ("13", [PreludePart.INTRINSICS], 75, 121),
        ("13", [], 80, 89),
        ("13", [], 90, 121),
    ],
)
def test_between_two_thresholds_only_target_macros_differ(cuda, omitted_parts, first, last):
    """A new clang or toolkit may bring a new threshold, or a new way to learn the target."""
    (code, macros), (other_code, other_macros) = (
        preprocessed_prelude(f"compute_{number}", cuda, omitted_parts) for number in (first, last)
    )
    assert code.split() == other_code.split()
    differing = {re.match(r"#define (\w+)", line)[1] for line in {*macros.splitlines()} ^ {*other_macros.splitlines()}}
    assert "__CUDA_ARCH__" in differing
    assert [name for name in differing if is_target_independent([name])] == []


@pytest.mark.parametrize("cuda", ["11.8", "12.9", "13"])
def test_each_function_of_the_intrinsics_brings_them_back(cuda):
    """A source that names one must not get another overload in silence."""
    full, lean = (preprocessed_prelude("compute_90", cuda, parts)[0] for parts in ([], [PreludePart.INTRINSICS]))
    in_lean = set(lean.splitlines())
    only_in_full = "\n".join(line for line in full.splitlines() if line not in in_lean)
    defined = set(re.findall(r"\(\(device\)\)[^;{=]*?\b(\w+)\s*\((?!\()", only_in_full)) - {"always_inline"}
    assert {"__shfl_sync", "__ldg", "atomicAdd"} <= defined
    names = [UserIdentifiers(frozenset([name]), frozenset()) for name in defined]
    assert [known.names for known in names if PreludePart.INTRINSICS in parts_to_omit(b"", known)] == []
