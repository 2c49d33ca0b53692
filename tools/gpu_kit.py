"""Write the GPU kit: one file that runs every GPU test on a machine with no network. docs/testing.md has its use.

It is a Python zip application that holds the project, its GPU tests, and the packages that such a machine lacks.
"""

from __future__ import annotations

import platform
import shutil
import subprocess
import sys
import tempfile
import zipapp
from importlib.metadata import requires
from pathlib import Path

import click
from packaging.requirements import Requirement

from fatbin.support.files import writing

_ROOT = Path(__file__).parents[1]
#: The tests of tests/hardware may use any of these.
_CONTENTS = (
    "dispatch",
    "examples",
    "fatbin",
    "fixtures",
    "pyproject.toml",
    "tests/__init__.py",
    "tests/conftest.py",
    "tests/hardware",
    "tests/support",
)
#: The dependencies that the machine has to have, besides pytest.
_NOT_CARRIED = ("click", "cuda-python", "filelock", "numpy", "rich")
_GLIBC_MINORS = range(17, 29)
_SIZE_LIMIT = 50_000_000


@click.command()
@click.argument("output", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--python", default="3.12", show_default=True, help="The version of Python on the GPU's machine.")
@click.option("--machine", default=platform.machine(), show_default=True, help="Its processor: x86_64 or aarch64.")
@click.option("--programs/--no-programs", default=True, help="Build whole programs, for this processor only.")
def main(output: Path, python: str, machine: str, programs: bool) -> None:
    with tempfile.TemporaryDirectory() as folder, writing(output) as scratch:
        stage = Path(folder)
        _copy_project(stage)
        _install_dependencies(stage / "site", python, machine)
        if programs and machine == platform.machine():
            _build_programs(stage / "programs")
        (stage / "made-for").write_text(f"Python {python} on {machine}")
        shutil.copy(_ROOT / "tools/gpu_kit_main.py", stage / "__main__.py")
        zipapp.create_archive(stage, scratch, "/usr/bin/env python3", compressed=True)
        size = Path(scratch).stat().st_size
        if size >= _SIZE_LIMIT:
            raise click.ClickException(f"the kit would have {size:,} bytes, and the limit is {_SIZE_LIMIT:,}")
    click.echo(f"{output}: {size / 1e6:.1f} MB. On the GPU's machine, run: python{python} {output.name}")


def _copy_project(stage: Path) -> None:
    for name in _CONTENTS:
        source = _ROOT / name
        (stage / name).parent.mkdir(exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, stage / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, stage / name)


def _build_programs(folder: Path) -> None:
    """They hold NVIDIA's runtime, so they are built for each kit, and are not stored among the fixtures."""
    if subprocess.run([sys.executable, "-m", "tests.hardware.programs", folder], cwd=_ROOT, check=False).returncode:
        raise click.ClickException("the whole programs do not build; --no-programs leaves them out")


def _install_dependencies(site: Path, python: str, machine: str) -> None:
    carried = []
    for requirement in map(Requirement, requires("fatbin") or ()):
        applies = not requirement.marker or requirement.marker.evaluate({"python_version": python, "extra": ""})
        if applies and requirement.name not in _NOT_CARRIED:
            carried.append(f"{requirement.name}{requirement.specifier}")
    tags = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in _GLIBC_MINORS)]
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary=:all:"]
    command += ["--disable-pip-version-check", "--no-warn-conflicts", "--root-user-action=ignore"]
    command += [f"--target={site}", f"--python-version={python}", *(f"--platform={tag}" for tag in tags), *carried]
    if subprocess.run(command, check=False).returncode:
        raise click.ClickException(f"pip could not fetch the dependencies for Python {python} on {machine}")
    shutil.rmtree(site / "bin", ignore_errors=True)  # Its scripts name the Python that made the kit.


if __name__ == "__main__":
    main()
