"""One run of clang, and the caching of its result by its inputs. The stages that run clang share this."""

from __future__ import annotations

import glob
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from fatbin.builder.command import ClangCommand
from fatbin.builder.inputs import NO_INPUTS, InputTracker, Snapshot, read_depfile
from fatbin.support.cache import Cache, make_key
from fatbin.support.files import read_file, write_file
from fatbin.toolchain.parts import toolchain_folder
from fatbin.toolchain.process import Runner

#: Raise this when the same command comes to give another result, such as after a change to a source patch.
_REVISION = 4
#: What is made of the text that gets precompiled. It lives in a scratch folder, and is no input.
PREFIX_HEADER = "fatbin_precompiled.h"
_SOURCE_ERROR = re.compile(r":\d+:\d+: error:")
_NEEDS_NEWER_PTX = re.compile(r"needs target feature .*ptx|Cannot select|requires PTX|PTX ISA version")
#: How clang words a message when its input is IR. Editors expect the place first.
_PLACE_AFTER_SEVERITY = re.compile(r"^(?P<severity>error|warning|remark): (?P<place>[^:\n]+:\d+:\d+): ", re.MULTILINE)


class StageOutput(NamedTuple):
    #: LLVM IR, PTX or a precompiled header. It is empty if the stage refused its input.
    code: bytes
    log: str = ""
    #: The mangled C++ type of each kernel.
    types: Mapping[str, str] = {}
    inputs: Snapshot = NO_INPUTS
    #: Whether the same inputs are sure to give this result again.
    cacheable: bool = True

    @property
    def needs_newer_ptx(self) -> bool:
        return not self.code and _NEEDS_NEWER_PTX.search(self.log) is not None

    def after(self, earlier_log: str) -> StageOutput:
        return self._replace(log=earlier_log + self.log)


class Compiler:
    """Runs clang for one build, from any thread."""

    def __init__(self, runner: Runner, cache: Cache, scratch: str) -> None:
        self.runner = runner
        self.cache = cache
        self._scratch = scratch
        self._tracker = InputTracker(toolchain_folder())

    def new_folder(self) -> str:
        """An empty folder for one run, which lasts as long as the build."""
        return tempfile.mkdtemp(dir=self._scratch)

    def key(self, stage: str, command: ClangCommand, *parts: object) -> str:
        """`parts` has to hold the command line, and any input that `run` does not track."""
        folder = os.getcwd() if command.options.clang_flags else ""  # Those flags may hold relative paths.
        tools = command.clang.identity, command.toolkit.identity
        return make_key(stage, _REVISION, tools, str(command.target), folder, *parts)

    def key_with_passes(self, stage: str, command: ClangCommand, *parts: object) -> str:
        """As `key`, for a stage that runs our passes."""
        return self.key(stage, command, _digest_of_passes(), command.pass_settings, *parts)

    def cached(self, key: str, make: Callable[[], StageOutput]) -> StageOutput:
        """The stored result, if the files that it read are unchanged. Refusals are stored too."""
        if stored := self.cache.get(key):
            head, _, code = stored.partition(b"\0")
            log, types, inputs = json.loads(head)
            snapshot = Snapshot(*inputs)
            if snapshot == NO_INPUTS or self._tracker.unchanged(snapshot):
                return StageOutput(code, log, types, snapshot)
        output = make()
        if output.cacheable:
            self.cache.put(key, json.dumps([output.log, output.types, output.inputs]).encode() + b"\0" + output.code)
        return output

    def run(self, line: Sequence[str], folder: str, search: Sequence[str], base: Snapshot = NO_INPUTS) -> StageOutput:
        """Compile into `folder`, and note the files that were read on top of `base`."""
        started = time.time_ns()
        depfile = f"{folder}/d"
        finished = self.runner.run([*line, "-MD", "-MT", "x", "-MF", depfile, "-o", output_in(folder)])
        listed = read_depfile(os.fsdecode(read_file(depfile))) if os.path.exists(depfile) else []
        here = os.getcwd()
        paths = [os.path.join(here, path) for path in listed if not path.endswith(PREFIX_HEADER)]
        inputs, is_sound = self._tracker.take(paths, search, started, base)
        cacheable = is_sound and bool(listed)
        if finished.ok:
            return StageOutput(read_file(output_in(folder)), finished.log, inputs=inputs, cacheable=cacheable)
        is_about_the_source = _SOURCE_ERROR.search(finished.log) is not None and "fatal error" not in finished.log
        return StageOutput(b"", finished.log, inputs=inputs, cacheable=cacheable and is_about_the_source)

    def run_in(self, folder: str, line: Sequence[str]) -> StageOutput:
        """Run a command that reads no header, and write into `folder`."""
        finished = self.runner.run([*line, "-o", output_in(folder)])
        log = _PLACE_AFTER_SEVERITY.sub(r"\g<place>: \g<severity>: ", finished.log)
        if not finished.ok:
            return StageOutput(b"", log, cacheable=False)
        return StageOutput(read_file(output_in(folder)), log)

    def run_on_ir(self, line: Sequence[str], ir: bytes) -> StageOutput:
        folder = self.new_folder()
        write_file(f"{folder}/module.ll", ir)
        return self.run_in(folder, [*line, f"{folder}/module.ll"])


def output_in(folder: str) -> str:
    return f"{folder}/output"


@cache
def _digest_of_passes() -> str:
    """They are read and not imported, because a build that the cache answers has no use for them."""
    folder = os.path.join(os.path.dirname(__file__), "passes")
    return make_key(*map(read_file, sorted(glob.glob(f"{glob.escape(folder)}/*.py"))))
