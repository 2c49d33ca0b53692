"""The files of installed Python distributions, and of all that they depend on."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from glob import escape, glob
from importlib import metadata
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from fatbin.errors import InputError
from fatbin.formats.packages.ownership import recorded_files

_BINARY_NAME = re.compile(r"\.(so(\.[0-9.]+)?|dll|pyd|cubin|fatbin|ptx)$")


class Installed(NamedTuple):
    name: str
    version: str = ""
    #: The folder that it is installed in.
    root: str = ""
    #: Its files, from `root`.
    files: tuple[str, ...] = ()
    #: For an editable install, the project's folder, whose files its record does not list.
    project: str = ""
    #: If its files cannot be known, why.
    problem: str = ""

    def lost_binaries(self) -> list[str]:
        """The paths of the libraries and images that it lists, and that are gone. Other files are often deleted."""
        paths = (os.path.join(self.root, file) for file in self.files if _BINARY_NAME.search(file))
        return [path for path in paths if not os.path.exists(path)]


class _PythonEnvironment(NamedTuple):
    search_path: list[str]
    #: The values of markers in which it differs from the interpreter that runs fatbin.
    markers: dict[str, str]

    def find(self, name: str) -> metadata.Distribution | None:
        return next(iter(metadata.distributions(name=name, path=self.search_path)), None)


def with_dependencies(names: Sequence[str]) -> list[Installed]:
    """Each of `names` may have extras, as in `jax[cuda12]`. A dependency that is not installed has a `problem`."""
    named = list(map(_parse, names))
    environment = _environment_with(named)
    waiting = [(requirement, "") for requirement in named]
    found: dict[str, Installed] = {}
    followed: set[tuple[str, str]] = set()
    for requirement, dependent in waiting:  # The list grows as it is walked.
        name = canonicalize_name(requirement.name)
        distribution = environment.find(name)
        if distribution is None:
            found.setdefault(name, Installed(name, problem=f"{dependent} depends on it, and it is not installed"))
            continue
        if not dependent:
            _check_as_asked(requirement, distribution)
        if name not in found:
            found[name] = _describe(name, distribution)
        for extra in ["", *sorted(requirement.extras)]:
            if (name, extra) not in followed:
                followed.add((name, extra))
                markers = {**environment.markers, "extra": extra}
                waiting += [(needed, name) for needed in _requirements(distribution, markers)]
    return list(found.values())


def _parse(requirement: str) -> Requirement:
    try:
        return Requirement(requirement)
    except InvalidRequirement:
        raise InputError(f"{requirement!r} is not the name of a distribution, such as torch or jax[cuda12]") from None


def _environment_with(requirements: Sequence[Requirement]) -> _PythonEnvironment:
    """fatbin may have an environment of its own, as under pipx. conda's comes last, since its base is always active."""
    own = _PythonEnvironment(sys.path, {})
    for environment in (*_active("VIRTUAL_ENV"), own, *_active("CONDA_PREFIX")):
        if all(environment.find(requirement.name) for requirement in requirements):
            return environment
    names = " with ".join(requirement.name for requirement in requirements)
    raise InputError(
        f"{names} is not installed for {sys.executable} or in an active environment; "
        "activate the one that has it, or give its site-packages as a path"
    )


def _active(variable: str) -> Iterator[_PythonEnvironment]:
    prefix = os.environ.get(variable)
    if not prefix or os.path.realpath(prefix) == os.path.realpath(sys.prefix):
        return
    ahead = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    for folder in glob(f"{escape(prefix)}/lib/python3.*/site-packages"):
        library = os.path.dirname(folder)
        if not os.path.islink(library) and (version := re.search(r"python(3\.[0-9]+)t?$", library)):
            markers = {"python_version": version[1], "python_full_version": f"{version[1]}.99"}
            yield _PythonEnvironment([*ahead, folder], markers)


def _check_as_asked(requirement: Requirement, distribution: metadata.Distribution) -> None:
    if not requirement.specifier.contains(distribution.version, prereleases=True):
        raise InputError(f"{requirement} was asked for, and version {distribution.version} is installed")
    known = {canonicalize_name(extra) for extra in distribution.metadata.get_all("Provides-Extra") or ()}
    if known and (unknown := sorted(set(map(canonicalize_name, requirement.extras)) - known)):
        raise InputError(f"{requirement.name} has no extra {unknown[0]!r}; it has {', '.join(sorted(known))}")


def _requirements(distribution: metadata.Distribution, markers: dict[str, str]) -> Iterator[Requirement]:
    for line in distribution.requires or ():
        requirement = _parse(line)
        if requirement.marker is None or requirement.marker.evaluate(markers):
            yield requirement


def _describe(name: str, distribution: metadata.Distribution) -> Installed:
    record = distribution.read_text("RECORD")
    if not record:
        return Installed(name, problem="it was installed with no RECORD of its files; give its folder as a path")
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    is_editable = origin.get("dir_info", {}).get("editable", False)
    project = unquote(urlparse(origin["url"]).path) if is_editable else ""
    files = tuple(map(os.path.normpath, recorded_files(record)))
    return Installed(name, distribution.version, str(distribution.locate_file("")), files, project)
