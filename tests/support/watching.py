"""Builds that tell what they ran, and what they made."""

import re
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import fatbin
from fatbin.toolchain.process import Runner


class Watched(NamedTuple):
    bundle: fatbin.Bundle
    commands: list[list[str]]

    @property
    def front_ends(self):
        """The commands that compiled a CUDA source."""
        return [command for command in self.commands if "-xcuda" in command and "-emit-llvm" in command]

    def count(self, argument):
        return sum(argument in command for command in self.commands)

    @property
    def stored(self):
        """The constant that each PTX image stores, in a kernel such as `*x = VALUE`."""
        texts = [image.read().decode() for image in self.bundle.images if image.kind == "ptx"]
        return [int(re.search(r"(?:mov|st\.global)\.[bsu]32\s+\S+, (\d+);", text)[1]) for text in texts]


def watch_build(*sources, **options):
    with mock.patch.object(Runner, "run", autospec=True, side_effect=Runner.run) as run:
        bundle = fatbin.build(*sources, **options)
    return Watched(bundle, [list(call.args[1]) for call in run.call_args_list])


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
