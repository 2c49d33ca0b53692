"""The cache never gives old code, whichever way an input reaches clang."""

import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from fatbin.builder.depfile import read_depfile
from fatbin.toolchain.parts import toolchain_folder
from fatbin.toolchain.process import Runner
from tests.support.making import ROOT, cli
from tests.support.peers import run
from tests.support.watching import watch_build, write

KERNEL = "__global__ void k(int *x) { *x = VALUE; }\n"

pytestmark = pytest.mark.usefixtures("here")


def value(source="k.cu", **options):
    (stored,) = watch_build(source, arch="compute_80", **options).stored
    return stored


def define(path, number):
    write(path, f"#define VALUE {number}\n")


@pytest.mark.parametrize("flag", ["@outer.rsp", "--config=./outer.rsp"])
def test_a_file_of_flags_is_edited(flag):
    write("k.cu", KERNEL)
    write("outer.rsp", "@inner.rsp")
    for number in (1, 2):
        write("inner.rsp", f"-DVALUE={number}")
        assert value(clang_flags=[flag]) == number


@pytest.mark.parametrize(
    "probe",
    [
        '#define NAME "new.h"\n#if __has_include(NAME)',
        "#define HAS(name) __has_include(name)\n#if HAS(<new.h>)",
        '#if __has_include("../inc/new.h")',
        "#if FOUND",
    ],
)
def test_a_header_that_was_probed_for_appears(probe):
    write("k.cu", f"{probe}\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n{KERNEL}")
    os.mkdir("inc")
    options = {"include_dirs": ["inc"], "defines": ["FOUND=__has_include(<new.h>)"] if "FOUND" in probe else []}
    assert value(**options) == 1
    write("inc/new.h")
    assert value(**options) == 2


@pytest.mark.parametrize("way", ["CPATH", "CPLUS_INCLUDE_PATH", "--include-directory=", "-iquote", "-Wp,-I"])
def test_a_folder_appears_and_then_a_header_that_shadows(way, monkeypatch):
    write("k.cu", f'#include "value.h"\n{KERNEL}')
    define("last/value.h", 1)
    flags = ["-idirafter", "last"]
    if way.startswith("-"):
        flags += [f"{way}first", f"{way}second"]
    else:
        monkeypatch.setenv(way, f"{Path('first').absolute()}:{Path('second').absolute()}")
    os.mkdir("first")
    assert value(clang_flags=flags) == 1
    define("second/value.h", 2)
    assert value(clang_flags=flags) == 2
    define("first/value.h", 3)
    assert value(clang_flags=flags) == 3


def test_a_project_inside_the_toolchain_folder(here, monkeypatch):
    for part in Path(toolchain_folder()).iterdir():
        (here / part.name).symlink_to(part)
    monkeypatch.setenv("FATBIN_TOOLCHAIN_DIR", str(here))
    write("project/k.cu", f'#include "value.h"\n{KERNEL}')
    for number in (1, 2):
        define("project/value.h", number)
        assert value("project/k.cu", depfile="k.d", output="k.fatbin") == number
    assert "project/value.h" in Path("k.d").read_text()


def test_the_variable_that_edits_clangs_flags(monkeypatch):
    write("k.cu", KERNEL)
    for number in (1, 2):
        monkeypatch.setenv("CCC_OVERRIDE_OPTIONS", f"# +-DVALUE={number}")
        assert value() == number


def test_a_link_to_a_folder_is_moved():
    write("k.cu", f"#include <value.h>\n{KERNEL}")
    for number in (1, 2):
        define(f"v{number}/value.h", number)
    for number in (1, 2):
        Path("current").unlink(missing_ok=True)
        Path("current").symlink_to(f"v{number}")
        assert value(include_dirs=["current"]) == number


def test_a_copy_of_a_header_becomes_a_link_to_it():
    write("one.h", "#pragma once\n#ifdef VALUE\n#undef VALUE\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n")
    write("k.cu", f'#include "one.h"\n#include "two.h"\n{KERNEL}')
    for make_second, expected in [(shutil.copy, 2), (os.symlink, 1), (shutil.copy, 2), (os.link, 1)]:
        Path("two.h").unlink(missing_ok=True)
        make_second("one.h", "two.h")
        assert value() == expected


@pytest.mark.parametrize("file", ["value.h", "k.cu"])
def test_a_file_is_edited_during_a_build(file, monkeypatch):
    """What clang read is not what a later build finds, and must not be stored as if it were."""
    write("k.cu", f'#include "value.h"\n{KERNEL}')
    define("value.h", 1)
    before = Path(file).read_text()
    real = Runner.run

    def edit_around_clang(runner, command, **options):
        if "-xcuda" not in command:
            return real(runner, command, **options)
        write(file, before.replace("VALUE 1", "VALUE 2").replace("= VALUE", "= 2"))
        finished = real(runner, command, **options)
        if file == "value.h":
            write(file, before)
        return finished

    with monkeypatch.context() as patch:
        patch.setattr(Runner, "run", edit_around_clang)
        assert value() == 2
    write(file, before)
    assert value() == 1


def test_a_change_to_our_own_code_rebuilds(here):
    shutil.copytree(ROOT / "fatbin", "copy/fatbin", ignore=shutil.ignore_patterns("__pycache__"))
    write("k.cu", KERNEL)
    command = [sys.executable, "-m", "fatbin", "build", "k.cu", "--arch", "compute_80", "-DVALUE=1", "-v"]

    def compiles():
        return "-xcuda" in run(*command, env={**os.environ, "PYTHONPATH": "copy", "TMPDIR": str(here)}).stderr

    assert [compiles(), compiles()] == [True, False]
    with open("copy/fatbin/formats/device/ptx.py", "a") as file:
        file.write("# An edit.\n")
    assert compiles()


def test_the_users_own_depfile_flags_hide_no_input():
    write("k.cu", f"#include <value.h>\n{KERNEL}")
    write("outer.rsp", "-MMD -MP @'inner flags.rsp'")
    write("inner flags.rsp", "-isystem sys")
    options = {"arch": "compute_80", "clang_flags": ["@outer.rsp"], "output": "k.fatbin", "depfile": "k.d"}
    for number in (1, 2):
        define("sys/value.h", number)
        assert watch_build("k.cu", **options).stored == [number]
    assert watch_build("k.cu", **options).front_ends == []
    assert {"value.h", "outer.rsp", "inner flags.rsp"} <= set(
        map(os.path.basename, read_depfile(Path("k.d").read_text()))
    )
    assert list(Path().glob("*.d")) == [Path("k.d")]


def test_the_current_folder_is_not_an_input(here, monkeypatch):
    write("a/k.cu", f"#define VALUE 1\n{KERNEL}")
    watch_build(here / "a/k.cu", arch="compute_80")
    monkeypatch.chdir("a")
    assert watch_build(here / "a/k.cu", arch="compute_80").front_ends == []


def test_dot_dot_after_a_link_is_the_parent_of_its_target():
    write("m.cu", f"#define VALUE 1\n{KERNEL}")
    write("real/m.cu", f"#define VALUE 2\n{KERNEL}")
    write("k.cu", f"#include <value.h>\n{KERNEL}")
    define("inc/value.h", 1)
    define("real/inc/value.h", 2)
    os.mkdir("real/deep")
    os.symlink("real/deep", "link")
    assert value("link/../m.cu", output="link/../m.fatbin") == 2
    assert os.path.exists("real/m.fatbin")
    assert value(include_dirs=["link/../inc"]) == 2


@pytest.mark.parametrize("name", ["全角\u3000空白.h", "no\u00a0break.h", "a b#c$d.h", "a\\b/v.h"])
def test_make_follows_a_header_with_an_odd_name(name):
    folder = str(Path(name).parent)
    write("k.cu", f'#include "{Path(name).name}"\n{KERNEL}')
    define(name, 1)
    cli("build", "k.cu", "--arch", "compute_80", "-I", folder, "--depfile", "k.d", "-o", "k.fatbin")
    write("Makefile", "k.fatbin:\n\tfalse\ninclude k.d\n")
    assert run("make", "-q", check=False).returncode == 0
    define(name, 2)
    os.utime("k.fatbin", ns=(os.stat(name).st_mtime_ns - 1,) * 2)
    assert run("make", "-q", check=False).returncode == 1
    assert value(include_dirs=[folder]) == 2


#: In the order in which they are searched. `link` leads to `v1` or `v2`, and `last` always has a.h and b.h.
FOLDERS = (".", "inc", "link", "long", "env", "sys")
#: Each with the macro that it defines.
HEADERS = {"a.h": "A", "b.h": "B", "maybe.h": "MAYBE", "cuda/v.h": "V"}


class Project:
    """A source in whose code every header and macro shows, with the edits that a user makes between two builds."""

    def __init__(self, seed, monkeypatch):
        self.random = random.Random(seed)
        self.monkeypatch = monkeypatch
        self.options = {"arch": "sm_80,sm_86", "include_dirs": ["inc", "link"], "system_include_dirs": ["sys", "last"]}
        self.source = {"first": "", "probe": '"maybe.h"', "term": "0"}
        for header in ("a.h", "b.h", "cuda/v.h"):
            self.write_header("last", header)
        for folder in ("v1", "v2"):
            os.mkdir(folder)
        os.symlink("v1", "link")
        write("flags.rsp", "-DFLAG=1")
        write("pre.h", "#ifdef BIG\n#define PRE 7\n#endif\n")
        monkeypatch.setenv("CPATH", os.path.abspath("env"))
        self.write_source()

    def write_source(self):
        macros = [*HEADERS.values(), "FLAG", "PRE", "BIG"]
        lines = [self.source["first"], '#include "a.h"', "#include <b.h>", '#define COMPUTED "maybe.h"']
        lines += [f"#if __has_include({self.source['probe']})", '#include "maybe.h"', "#endif"]
        lines += ["__global__ void k(int *x) {", f"x[0] = {self.source['term']};"]
        lines += [f"#ifdef {name}\nx[{place}] = {name};\n#endif" for place, name in enumerate(macros, 1)]
        write("k.cu", "\n".join([*lines, "}\n"]))

    def write_header(self, folder, header):
        write(f"{folder}/{header}", f"#define {HEADERS[header]} {self.random.randrange(1000, 10000)}\n")

    def existing_headers(self):
        return [(folder, name) for folder in FOLDERS for name in HEADERS if os.path.exists(f"{folder}/{name}")]

    def add_a_header(self):
        self.write_header(self.random.choice(FOLDERS), self.random.choice(list(HEADERS)))

    def edit_a_header_and_keep_its_size_and_time(self):
        folder, header = self.random.choice([("last", "b.h"), *self.existing_headers()])
        before = os.stat(f"{folder}/{header}")
        self.write_header(folder, header)
        os.utime(f"{folder}/{header}", ns=(before.st_atime_ns, before.st_mtime_ns))

    def remove_a_header(self):
        if headers := self.existing_headers():
            os.remove(os.path.join(*self.random.choice(headers)))

    def hide_or_restore_a_folder(self):
        folder = self.random.choice(["inc", "long", "env", "sys"])
        if os.path.exists(folder):
            shutil.rmtree(f"{folder}.away", ignore_errors=True)
            os.rename(folder, f"{folder}.away")
        elif os.path.exists(f"{folder}.away"):
            os.rename(f"{folder}.away", folder)

    def move_the_link(self):
        other = "v2" if os.readlink("link") == "v1" else "v1"
        os.remove("link")
        os.symlink(other, "link")

    def edit_the_response_file(self):
        write("flags.rsp", f"-DFLAG={self.random.randrange(100)} {self.random.choice(['', '-Ilong'])}")

    def edit_the_source(self):
        choices = {
            "first": ["", "#include <cuda/v.h>", "#include <cstdint>"],
            "probe": ['"maybe.h"', "<maybe.h>", "COMPUTED"],
            "term": ["0", "__CUDA_ARCH__", "__ldg(x + 9)"],
        }
        part = self.random.choice(list(choices))
        self.source[part] = self.random.choice(choices[part])
        self.write_source()

    def change_a_flag(self):
        choices = {
            "arch": ["sm_80,sm_86", "sm_86", "sm_75,sm_86"],
            "defines": [[], ["BIG"], ["BIG=2"]],
            "clang_flags": [[], ["@flags.rsp"], ["--include-directory=long", "@flags.rsp"], ["-include", "pre.h"]],
        }
        name = self.random.choice([*choices, "clang_flags"])
        self.options[name] = self.random.choice(choices[name])

    def change_a_variable(self):
        choices = {"CPATH": ["env", os.path.abspath("env"), "long:env"], "CCC_OVERRIDE_OPTIONS": ["", "# +-DPRE=3"]}
        name = self.random.choice(list(choices))
        self.monkeypatch.setenv(name, self.random.choice(choices[name]))

    def edit(self):
        """Most edits leave the command as it is, because those are the ones that a cache can miss."""
        weights = {
            self.add_a_header: 6,
            self.edit_a_header_and_keep_its_size_and_time: 2,
            self.remove_a_header: 2,
            self.hide_or_restore_a_folder: 2,
            self.move_the_link: 1,
            self.edit_the_response_file: 2,
            self.edit_the_source: 2,
            self.change_a_flag: 3,
            self.change_a_variable: 1,
        }
        (chosen,) = self.random.choices(list(weights), list(weights.values()))
        chosen()
        return chosen.__name__

    def build(self, cache):
        self.monkeypatch.setenv("FATBIN_CACHE_DIR", str(cache))
        return watch_build("k.cu", **self.options)


@pytest.mark.parametrize(("seed", "builds"), [(2, 10), pytest.param(2, 24, marks=pytest.mark.exhaustive)])
def test_after_any_edits_a_warm_build_equals_a_cold_one(seed, builds, tmp_path_factory, monkeypatch):
    project = Project(seed, monkeypatch)
    kept = tmp_path_factory.mktemp("cache")
    edits, results, compiled = [], set(), []
    for _ in range(builds):
        warm = project.build(kept)
        cold = project.build(tmp_path_factory.mktemp("cache"))
        assert bytes(warm.bundle) == bytes(cold.bundle), edits
        results.add(bytes(cold.bundle))
        compiled.append(bool(warm.front_ends))
        edits.append(project.edit())
    shutil.rmtree(kept)
    assert len(results) >= builds / 3, "The edits have to show in the code."
    assert not all(compiled), "The cache has to be used."
