"""The headers and libraries of cuBLAS and the like, in the NVIDIA wheels that are installed.

CUDA 13's wheels share the folder `nvidia/cu13`. Earlier ones, and cuDNN's and NCCL's, each have a folder of their own,
and only the distribution's name says which CUDA it is for.
"""

from __future__ import annotations

import glob
import os
import re
import sys
from contextlib import suppress

_DISTRIBUTION = re.compile(r"nvidia_(?P<folder>\w+)_cu(?P<major>[0-9]+)-.*\.dist-info")
_RUNTIME = re.compile(r"nvidia_cuda_runtime(?:_cu[0-9]+)?-(?P<major>[0-9]+)\..*\.dist-info")


def wheel_folders(major: int) -> list[str]:
    """Those for this major version of CUDA, each of which may have `include` and `lib`."""
    folders = []
    for site, names in _site_listings().items():
        own = [
            match["folder"] for match in map(_DISTRIBUTION.fullmatch, names) if match and int(match["major"]) == major
        ]
        folders += [f"{site}/nvidia/{name}" for name in (f"cu{major}", *own)]
    return list(filter(os.path.isdir, folders))


def installed_runtime_major() -> int | None:
    """That of the runtime wheel which PyTorch, JAX or CuPy has brought along."""
    for names in _site_listings().values():
        if majors := [int(match["major"]) for match in map(_RUNTIME.fullmatch, names) if match]:
            return max(majors)
    return None


def _site_listings() -> dict[str, list[str]]:
    """The active environment counts, as well as fatbin's own: pipx keeps the two apart."""
    prefixes = filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    active = [site for prefix in prefixes for site in glob.glob(f"{glob.escape(prefix)}/lib/python3*/site-packages")]
    listings = {}
    for site in map(os.path.realpath, (*active, *sys.path)):
        if os.path.isdir(f"{site}/nvidia"):
            with suppress(OSError):
                listings[site] = sorted(os.listdir(site))
    return listings
