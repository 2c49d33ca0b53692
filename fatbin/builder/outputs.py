"""Writing a build's bundle and depfile, but never over a source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.builder.depfile import write_depfile
from fatbin.errors import InputError
from fatbin.support.files import STANDARD_OUTPUT, absolute_path, refuse_overwriting, write_file

_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".c", ".cc", ".cpp", ".ll", ".bc")


class OutputFiles(NamedTuple):
    bundle: str | None
    depfile: str | None

    def check(self, inputs: Sequence[str]) -> None:
        for path in filter(None, self):
            refuse_overwriting(path, inputs)
            if path.endswith(_SOURCE_SUFFIXES):
                raise InputError(f"{path} is named like a source file, so it is not written; choose another name")
        if self.bundle and self.bundle.endswith((".ptx", ".cubin")):
            raise InputError(
                f"{self.bundle} would hold a bundle; build a .fatbin, and take its images out with fatbin extract"
            )
        if not self.depfile:
            return
        if not self.bundle or self.bundle == STANDARD_OUTPUT:
            raise InputError("a depfile has to name the file that it is about; give the bundle an output file")
        if os.path.realpath(self.depfile) == os.path.realpath(self.bundle):
            raise InputError(f"{self.bundle} is both the output and the --depfile; choose another name for one")

    def write(self, content: bytes, inputs: Sequence[str]) -> None:
        self.check(inputs)
        if self.bundle and self.depfile:
            write_file(self.depfile, os.fsencode(write_depfile(self.bundle, sorted(set(map(absolute_path, inputs))))))
        if self.bundle:
            write_file(self.bundle, content)
