"""Tools and libraries that we did not write, installed by package name when a test first needs them."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from functools import cache
from pathlib import Path

import platformdirs
from filelock import FileLock

HOME = platformdirs.user_cache_path("fatbin-tests")

NVCC_13_0 = (
    "nvidia-cuda-nvcc==13.0.88",
    "nvidia-cuda-crt==13.0.88",
    "nvidia-nvvm==13.0.88",
    "nvidia-cuda-runtime==13.0.96",
    "nvidia-cuda-cccl==13.0.85",
)


def run(*command, check=True, text=True, timeout=300, **options):
    words = [str(word) for word in command]
    finished = subprocess.run(words, capture_output=True, text=text, timeout=timeout, **options)
    assert not (check and finished.returncode), f"{command} failed:\n{finished.stdout}{finished.stderr}"
    return finished


def _once(name, make):
    folder = HOME / name
    with FileLock(HOME / f"{name}.lock"):
        if not folder.exists():
            partial = HOME / f"{name}.partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial)
            partial.rename(folder)
    return folder


@cache
def installed(*specs, deps=False):
    flags = [] if deps else ["--no-deps"]
    return _once(specs[0], lambda to: run(sys.executable, "-m", "pip", "install", *flags, "--target", to, *specs))


@cache
def wheel(spec, platform=None):
    flags = ["--no-deps", "--only-binary=:all:", *(["--platform", platform] if platform else [])]
    folder = _once(
        f"wheel-{spec}-{platform}", lambda to: run(sys.executable, "-m", "pip", "download", *flags, "-d", to, spec)
    )
    return next(folder.glob("*.whl"))


@cache
def source_of(spec):
    """The unpacked source distribution."""

    def unpack(folder):
        name = spec.partition("==")[0]
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", name, "-d", folder, spec)
        with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
            archive.extractall(folder / "source")

    return next((_once(f"source-{spec}", unpack) / "source").iterdir())


@cache
def from_conda(file, subdir="linux-64"):
    from fatbin.toolchain import conda

    def make(folder):
        conda.download([f"{subdir}/{file}.conda"], folder)
        conda.extract(folder / f"{file}.conda", folder)

    return _once(file, make)


def conda_environment(*specs):
    """It is made in place, since its files name their own folder."""
    folder = HOME / f"conda-{specs[0]}"
    if not folder.exists():
        run(system_tool("micromamba"), "create", "--yes", "--prefix", folder, "--channel", "conda-forge", *specs)
    return folder


def cuda_13(tool):
    """nvcc, ptxas, fatbinary or nvlink of CUDA 13.0."""
    return installed(*NVCC_13_0) / "nvidia/cu13/bin" / tool


def nvcc(*arguments, **options):
    return run(cuda_13("nvcc"), f"-L{cuda_13('nvcc').parents[1] / 'lib'}", *arguments, **options)


def cuobjdump_path():
    return installed("nvidia-cuda-cuobjdump==13.5.76") / "nvidia/cu13/bin/cuobjdump"


def cuobjdump(*arguments, old=False, **options):
    """Version 13.5, which aborts on Kepler; or 12.9."""
    if old:
        return run(from_conda("cuda-cuobjdump-12.9.82-hffce074_1") / "bin/cuobjdump", *arguments, **options)
    return run(cuobjdump_path(), *arguments, **options)


def nvdisasm(*arguments, **options):
    return run(installed("nvidia-cuda-nvdisasm==13.5.76") / "nvidia/cu13/bin/nvdisasm", *arguments, **options)


def system_tool(name):
    """A program from the packages in .ci/run. Outside CI, a test that lacks one is skipped."""
    path = shutil.which(name)
    require(path, f"{name} is not installed")
    return Path(path)


def require(present, complaint):
    if not present and not os.environ.get("CI"):
        import pytest

        pytest.skip(complaint)
    assert present, complaint


def require_sanitizers(clang):
    """Debian has their libraries in a package of their own."""
    for name in ("asan", "fuzzer"):
        library = run(clang, f"-print-file-name=libclang_rt.{name}-{os.uname().machine}.a").stdout.strip()
        per_target = run(clang, f"-print-file-name=libclang_rt.{name}.a").stdout.strip()
        require(os.path.isabs(library) or os.path.isabs(per_target), f"{clang} lacks its sanitizer libraries")


LIBRARY_WHEELS = {
    "curand-11": ("nvidia-curand-cu11==10.3.0.86",),
    "curand-12": ("nvidia-curand-cu12==10.3.10.19",),
    "curand-13": ("nvidia-curand==10.4.5.76",),
    "nvjpeg": ("nvidia-nvjpeg-cu12==12.4.0.76",),
    "nvjpeg-windows": ("nvidia-nvjpeg-cu12==12.4.0.76", "win_amd64"),
    "nvjpeg-arm": ("nvidia-nvjpeg-cu12==12.4.0.76", "manylinux2014_aarch64"),
}


@cache
def library(name):
    """The shared library or DLL in one of `LIBRARY_WHEELS`."""

    def unpack(folder):
        with zipfile.ZipFile(wheel(*LIBRARY_WHEELS[name])) as archive:
            largest = max(archive.infolist(), key=lambda member: member.file_size)
            (folder / Path(largest.filename).name).write_bytes(archive.read(largest))

    return next(_once(f"library-{name}", unpack).iterdir())
