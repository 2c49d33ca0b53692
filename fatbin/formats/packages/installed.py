"""The files of installed Python distributions, and of all that they depend on."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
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
        """The paths of the libraries and images that it lists, and that are gone. People delete other files to save room."""
        paths = (os.path.join(self.root, file) for file in self.files if _BINARY_NAME.search(file))
        return [path for path in paths if not os.path.exists(path)]


def with_dependencies(names: Iterable[str]) -> list[Installed]:
    """Each of `names` may have extras, as in `jax[cuda12]`. A dependency that is not installed has a `problem`."""
    waiting = [(_parse(name), "") for name in names]
    found: dict[str, Installed] = {}
    followed: set[tuple[str, str]] = set()
    for requirement, dependent in waiting:  # The list grows as it is walked.
        name = canonicalize_name(requirement.name)
        distribution = next(iter(metadata.distributions(name=name, path=_search_path())), None)
        if distribution is None and not dependent:
            raise InputError(
                f"{requirement.name} is not installed for {sys.executable} or in an active environment; "
                "activate the one that has it, or give its site-packages as a path"
            )
        if distribution is None:
            found.setdefault(name, Installed(name, problem=f"{dependent} depends on it, and it is not installed"))
            continue
        if not dependent and not requirement.specifier.contains(distribution.version, prereleases=True):
            raise InputError(f"{requirement} is not installed; the version that is, is {distribution.version}")
        if name not in found:
            found[name] = _describe(name, distribution)
        for extra in ["", *sorted(requirement.extras)]:
            if (name, extra) not in followed:
                followed.add((name, extra))
                waiting += [(needed, name) for needed in _requirements(distribution, extra)]
    return list(found.values())


def _parse(requirement: str) -> Requirement:
    try:
        return Requirement(requirement)
    except InvalidRequirement:
        raise InputError(f"{requirement!r} is not the name of a distribution, such as torch or jax[cuda12]") from None


def _search_path() -> list[str]:
    """fatbin may have an environment of its own, as under pipx, so an active one is searched too."""
    prefixes = [os.environ[name] for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    active = [folder for prefix in prefixes for folder in sorted(glob(f"{escape(prefix)}/lib/python3*/site-packages"))]
    return [*sys.path, *active]


def _requirements(distribution: metadata.Distribution, extra: str) -> Iterator[Requirement]:
    for line in distribution.requires or ():
        requirement = _parse(line)
        if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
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
