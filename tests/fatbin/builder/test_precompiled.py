"""The precompiled header is made when it pays, and changes nothing."""

import os
import re
import shutil
from pathlib import Path

import pytest

import fatbin
from tests.support.making import FIXTURES, toolkit
from tests.support.watching import watch_build, write

KERNEL = "__global__ void k(int *x) { *x = VALUE; }\n"


@pytest.fixture(autouse=True)
def _own_cache(here, monkeypatch):
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(here / "cache"))


def after_edits(count, source="k.cu", arch="compute_80", **options):
    """Builds of a source that gains an empty line before each."""
    builds = []
    for _ in range(count):
        with open(source, "a") as file:
            file.write("\n")
        builds.append(watch_build(source, arch=arch, **options))
    return builds


def test_it_is_made_at_the_first_edit_and_used_from_then_on():
    write("k.cu", f"#include <cstdint>\n{KERNEL}")
    builds = after_edits(3, defines={"VALUE": 1})
    assert [build.count("-emit-pch") for build in builds] == [0, 1, 0]
    assert [build.count("-include-pch") for build in builds] == [0, 1, 1]


def test_one_header_serves_every_value_of_a_macro():
    write("k.cu", KERNEL)
    builds = [watch_build("k.cu", arch="compute_80", defines={"VALUE": number}) for number in (1, 2, 3)]
    assert [build.stored for build in builds] == [[1], [2], [3]]
    assert [build.count("-emit-pch") for build in builds] == [0, 1, 0]


@pytest.mark.parametrize(
    "options",
    [{"clang_flags": ["-include", "cfg.h"]}, {"clang_flags": ["-imacros", "cfg.h"]}, {"pre_includes": ["cfg.h"]}],
)
def test_a_forced_header_sees_the_macros(options):
    write("cfg.h", "#ifdef BIG\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n")
    write("k.cu", f"#include <cstdint>\n{KERNEL}")
    assert [build.stored for build in after_edits(2, defines=["BIG"], **options)] == [[2], [2]]


def test_a_users_header_with_a_librarys_name_is_read_once():
    write("inc/cuda/v.h", "#ifdef VALUE\n#error twice\n#endif\n#define VALUE 1\n")
    write("k.cu", f"#include <cuda/v.h>\n{KERNEL}")
    assert [build.stored for build in after_edits(3, include_dirs=["inc"])] == [[1], [1], [1]]


@pytest.mark.parametrize("options", [{"include_dirs": ["inc"]}, {"clang_flags": ["-Iinc"]}])
def test_a_users_variable_that_only_the_host_uses_is_kept(options):
    write("inc/thrust/version.h")
    write("inc/config", "static __constant__ int table[2] = {3, 4};\nvoid f() { cudaMemcpyToSymbol(table, 0, 8); }\n")
    write("k.cu", f"#include <config>\n{KERNEL}")
    for build in after_edits(2, defines={"VALUE": 1}, **options):
        assert b"_ZL5table" in build.bundle.images[0].read()


def test_the_toolkits_headers_are_touched_and_then_edited(here):
    root = Path(toolkit("11.8").root)
    shutil.copytree(root / "include", "kit/include")
    for part in root.iterdir():
        if part.name != "include":
            (here / "kit" / part.name).symlink_to(part)
    write("k.cu", f"#ifndef VALUE\n#define VALUE 1\n#endif\n{KERNEL}")
    after_edits(2, cuda_paths=["kit"])
    for header in Path("kit/include").rglob("*.h*"):
        os.utime(header, (1, 1))
    (touched,) = after_edits(1, cuda_paths=["kit"])
    assert (touched.stored, touched.count("-emit-pch"), len(touched.front_ends)) == ([1], 0, 1)
    with open("kit/include/cuda_runtime.h", "a") as file:
        file.write("#define VALUE 2\n")
    assert [build.stored for build in after_edits(1, cuda_paths=["kit"])] == [[2]]


@pytest.mark.parametrize(("name", "options"), [("cub_block", {}), ("cub_block", {"cuda": "13", "lineinfo": True})])
def test_library_code_is_the_same_with_it_and_without(name, options):
    shutil.copy(FIXTURES / f"sources/{name}.cu", "k.cu")
    without, with_header = after_edits(2, arch="sm_80", **options)
    assert (without.count("-include-pch"), with_header.count("-include-pch")) == (0, 1)
    assert bytes(without.bundle) == bytes(with_header.bundle)


def test_a_users_constant_in_a_librarys_namespace_stays_visible():
    write("k.cu", "namespace cub { extern __constant__ const int t[2] = {1, 2}; }\n" + KERNEL)
    for build in after_edits(2, defines={"VALUE": "cub::t[*x]"}):
        assert re.search(rb"\.visible \.const .* _ZN3cub1tE", build.bundle.images[0].read())


@pytest.mark.parametrize(
    ("statement", "place"),
    [
        ("missing();", r"k\.cu:4:23: error"),
        ("std::array<void, 1> a;", r"included from k\.cu:3:"),
        ("tex1Dfetch<void>(0, 0);", "In file included from"),
    ],
)
def test_an_error_reads_the_same_with_it_and_without(statement, place):
    messages = set()
    for edit in range(2):
        write("k.cu", f"#include <cstdint>\n\n#include <array>\n__global__ void k() {{ {statement} }}" + "\n" * edit)
        with pytest.raises(fatbin.CompileError, match=place) as caught:
            fatbin.build("k.cu", arch="sm_80")
        messages.add(str(caught.value))
        has_precompiled = any(Path("cache/build").glob("*.file"))
        assert has_precompiled == (edit == 1)
    assert len(messages) == 1
