"""Runs what the manual shows, each page in a folder that starts with saxpy.cu, saxpy.fatbin and the examples.

`sh` blocks are run, and so are `console` blocks, whose output has to match. A page's `python` blocks are one program,
on a virtual V100; that of the page on PyTorch is run in tests/world. `c` is saved as main.c and `cuda` as kernels.cu,
and `cmake` is built. `toml` is saved as pyproject.toml, and the steps of `yaml` are run, on a wheel in dist/. `shell`
is for installing, and for work on the project.
"""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.making import ROOT, SAXPY, cli, saxpy
from tests.support.manual import blocks, python_program
from tests.support.packing import distribution_files, unit, write_files, zipped
from tests.support.peers import run, system_tool

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAVED_AS = {"c": "main.c", "cuda": "kernels.cu", "toml": "pyproject.toml"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def wheel_for_a_gate():
    """It passes only with the manual's policy."""
    files = {"k/_C.so": bytes(saxpy()), "k/_hopper.so": unit("sm_90", "fast"), "k/tests/old.so": unit("sm_60")}
    return zipped(distribution_files("k", "1.0", files))


def build_with_cmake(text):
    Path("CMakeLists.txt").write_text(text)
    for name in ("plugin.c", "launch.h"):
        shutil.copy(ROOT / "examples/plugin" / name, ".")
    run(system_tool("cmake"), "-GNinja", "-Bout")
    run("ninja", "-Cout")
    cli("verify", "out/saxpy.fatbin")


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_work(page, here, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)
    monkeypatch.setenv("COLUMNS", "120")
    for file in (SAXPY, ROOT / "examples/saxpy.py", ROOT / "examples/sort.cu"):
        shutil.copy(file, here)
    saxpy().save("saxpy.fatbin")
    write_files("dist", {"k-1.0-py3-none-any.whl": wheel_for_a_gate()})
    for language, text in blocks(page):
        assert language in ("sh", "console", "python", "c", "cuda", "cmake", "toml", "yaml", "shell", "text", "json")
        if language == "sh":
            run("sh", "-ec", text)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                assert run("sh", "-c", f"{command} 2>&1", check=False).stdout == shown
        elif language in SAVED_AS:
            Path(SAVED_AS[language]).write_text(text)
        elif language == "yaml":
            for step in filter(lambda step: "run" in step, yaml.safe_load(text)):
                run("sh", "-ec", step["run"], env={**os.environ, "GITHUB_STEP_SUMMARY": "summary.md"})
            assert "nothing is worse" in Path("summary.md").read_text()
        elif language == "cmake":
            build_with_cmake(text)
        elif language == "shell":
            for target in re.findall(r"^make ([\w-]+)", text, re.MULTILINE):
                run("make", "--dry-run", target, cwd=ROOT)
    if (program := python_program(page)) and "import torch" not in program:
        cli("vgpu", "--gpu", "v100", "--bundle", "saxpy.fatbin", "--", sys.executable, "-c", program)


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
