"""Whether a command's runtime is set already. If it is not, `Toolchain.runtime` chooses one for the targets."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.sdk.command_line import CommandLine
from fatbin.sdk.folder_settings import FolderSettings
from fatbin.sdk.link_inputs import LinkedObject, runtime_of
from fatbin.targets.gencode import Gencodes
from fatbin.targets.target import Target, Version
from fatbin.toolchain.toolkit import supports


class RuntimeOrigin(Enum):
    FOLDER = auto()
    FLAG = auto()
    OBJECT = auto()


class FixedRuntime(NamedTuple):
    """A runtime version that is set by the toolkit folder, --cuda or an input object."""

    #: It may be a major version alone.
    version: str
    origin: RuntimeOrigin
    #: That of the folder or the object.
    name: str = ""

    def describe(self) -> str:
        if self.origin is RuntimeOrigin.FOLDER:
            return f"the toolkit folder {self.name} has CUDA {self.version}"
        if self.origin is RuntimeOrigin.FLAG:
            return f"--cuda asks for CUDA {self.version}"
        return f"{self.name} was compiled for CUDA {self.version}"

    def way_to_reach(self, target: Target) -> str:
        if self.origin is RuntimeOrigin.FOLDER:
            return f"Write it again with that target, as in `fatbin sdk {shlex.quote(self.name)} --arch {target}`"
        if self.origin is RuntimeOrigin.FLAG:
            return "Leave out --cuda, or that target"
        return "Compile it with that target too"


def fixed_runtime(
    line: CommandLine, folder: FolderSettings | None, objects: Sequence[LinkedObject]
) -> FixedRuntime | None:
    """Raise unless the folder, --cuda and the objects agree on its major version."""
    constraints = []
    if folder:
        constraints.append(FixedRuntime(str(folder.cuda), RuntimeOrigin.FOLDER, folder.path))
    if cuda := line.last("cuda"):
        if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3})?", cuda):
            raise InputError(f"--cuda takes the runtime's version, such as 12.9, and not {cuda!r}")
        constraints.append(FixedRuntime(cuda, RuntimeOrigin.FLAG))
    if found := runtime_of(objects):
        version, name = found
        constraints.append(FixedRuntime(str(version), RuntimeOrigin.OBJECT, name))
    if not constraints:
        return None
    first, *others = constraints
    for other in others:
        if Version.parse(other.version).major != Version.parse(first.version).major:
            raise InputError(
                f"{first.describe()}, and {other.describe()}. A program has one runtime, so use the same for all of it"
            )
    return first


def check_support(fixed: FixedRuntime, asked: Gencodes) -> None:
    for target in sorted(asked):
        if not supports(Version.parse(fixed.version), [target]):
            raise InputError(
                f"{fixed.describe()}, which does not support {target}. {fixed.way_to_reach(target.as_cubin)}"
            )
