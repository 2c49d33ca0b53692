"""One run of clang, and the caching of its result by its inputs. The stages that run clang share this."""

from __future__ import annotations

import json
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fatbin.builder import clang_log
from fatbin.builder.command import ClangCommand
from fatbin.builder.depfile import read_depfile, with_backslashes
from fatbin.builder.headers import HostHeaders, headers_of_compiler, host_headers
from fatbin.builder.inputs import NO_INPUTS, InputTracker, Snapshot
from fatbin.builder.invocation import Invocation, ask_driver
from fatbin.builder.options import ProgramOptions
from fatbin.builder.prelude import definitions
from fatbin.errors import ToolchainError
from fatbin.support.cache import Cache, file_identity, make_key, own_code
from fatbin.support.files import read_file, write_file
from fatbin.support.once import Once
from fatbin.toolchain.clang import Clang
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain

#: The suffix of the files that we write for clang. A precompiled header lists one from an earlier build.
_GENERATED = ".fatbin-generated"
#: `-sys-header-deps` overrules a user's `-MMD`, which would leave the system's headers out.
_LIST_INPUTS = ("-MD", "-Xclang", "-sys-header-deps", "-MT", "x")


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
        return not self.code and clang_log.asks_for_newer_ptx(self.log)

    def after(self, earlier_log: str) -> StageOutput:
        return self._replace(log=earlier_log + self.log)


class Compiler:
    """Runs clang for one build, from any thread."""

    def __init__(self, runner: Runner, cache: Cache, scratch: str) -> None:
        self.runner = runner
        self.cache = cache
        self._scratch = scratch
        self._tracker = InputTracker()
        self._invocations: Once[Invocation] = Once()
        self._host_headers: Once[HostHeaders] = Once()
        self._locks: dict[str, threading.Lock] = {}
        self._files: Once[str] = Once()

    def new_folder(self) -> str:
        """An empty folder for one run, which lasts as long as the build."""
        return tempfile.mkdtemp(dir=self._scratch)

    def file_with(self, content: bytes) -> str:
        """The path of a file that holds `content` for as long as the build lasts. It is not tracked as an input."""

        def write() -> str:
            path = f"{self._scratch}/{make_key(content)}{_GENERATED}"
            write_file(path, content)
            return path

        return self._files.get(content, write)

    def default_invocation(self, clang: Clang) -> Invocation:
        """What clang does with C++ when it is given no flags."""
        line = [*clang.command, "-xc++", "-ffile-compilation-dir=."]
        invocation = self._invocations.get(clang, lambda: ask_driver(line))
        if not invocation.values_of("-resource-dir"):
            raise ToolchainError(f"{clang.path} cannot compile an empty file; check --clang and CCC_OVERRIDE_OPTIONS")
        return invocation

    def host_headers(self, clang: Clang, toolchain: Toolchain, program: ProgramOptions | None) -> HostHeaders:
        default = self.default_invocation(clang)
        if program:
            compiler = program.host_compiler
            return self._host_headers.get((clang, compiler), lambda: headers_of_compiler(compiler, default))
        return self._host_headers.get(clang, lambda: host_headers(default, toolchain))

    def invocation(self, command: ClangCommand) -> Invocation:
        """The driver's expansion of `command`. Without flags from the user, the default invocation is enough."""
        if not command.options.has_user_clang_flags:
            return self.default_invocation(command.clang)
        line = tuple(command.cuda())
        return self._invocations.get(line, lambda: ask_driver(line))

    def key(self, stage: str, command: ClangCommand, *parts: object) -> str:
        """`parts` has to hold the command line, and any input that `run` does not track."""
        folder = os.getcwd() if command.options.has_user_clang_flags else ""  # They may hold relative paths.
        tools = command.clang.identity, command.toolkit.identity, file_identity(command.toolkit.libdevice)
        settings = str(command.target), command.pass_settings, self.invocation(command).digest
        return make_key(stage, own_code(), tools, settings, folder, *parts)

    def cached(self, key: str, make: Callable[[], StageOutput]) -> StageOutput:
        """The stored result, if the files that it read are unchanged. Refusals are stored too.

        A target that asks for what another is making waits for it.
        """
        with self._locks.setdefault(key, threading.Lock()):
            return self._stored_or_made(key, make)

    def _stored_or_made(self, key: str, make: Callable[[], StageOutput]) -> StageOutput:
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

    def run(
        self, command: ClangCommand, line: Sequence[str], search: Sequence[str], base: Snapshot = NO_INPUTS
    ) -> StageOutput:
        """Compile CUDA source, and note the files that were read on top of `base`."""
        folder = self.new_folder()
        started = time.time_ns()
        depfile = f"{folder}/d"
        finished = self.runner.run([*line, *_LIST_INPUTS, "-MF", depfile, "-o", output_in(folder)])
        log = clang_log.without_builtin_includes(finished.log)
        listed = read_depfile(os.fsdecode(read_file(depfile))) if os.path.exists(depfile) else []
        macros = [*command.options.macros]
        if command.options.has_user_clang_flags:
            invocation = self.invocation(command)
            macros += invocation.values_of("-D")
            search = [*search, *invocation.folders, os.getcwd()]  # `-include` looks in the current folder first.
        paths = [with_backslashes(path, search) for path in listed if not path.endswith(_GENERATED)]
        inputs, is_complete = self._tracker.snapshot(paths, search, definitions(macros), started, base)
        cacheable = is_complete and bool(listed)
        if finished.ok:
            return StageOutput(read_file(output_in(folder)), log, inputs=inputs, cacheable=cacheable)
        return StageOutput(b"", log, inputs=inputs, cacheable=cacheable and clang_log.blames_the_source(log))

    def run_in(self, folder: str, line: Sequence[str]) -> StageOutput:
        """Run a command that reads no header, and write into `folder`."""
        finished = self.runner.run([*line, "-o", output_in(folder)])
        log = clang_log.with_places_first(finished.log)
        if not finished.ok:
            return StageOutput(b"", log, cacheable=False)
        return StageOutput(read_file(output_in(folder)), log)

    def run_on_ir(self, line: Sequence[str], ir: bytes) -> StageOutput:
        folder = self.new_folder()
        write_file(f"{folder}/module.ll", ir)
        return self.run_in(folder, [*line, f"{folder}/module.ll"])


@contextmanager
def open_compiler(runner: Runner) -> Iterator[Compiler]:
    cache = Cache("build")
    try:
        with runner.scratch() as scratch:
            yield Compiler(runner, cache, scratch)
    finally:
        cache.trim()


def without_scratch_names(text: bytes) -> bytes:
    """Preprocessed text, whose line markers name the files that we wrote for this one build."""
    return re.sub(rb'"[^"\n]*%s"' % re.escape(_GENERATED.encode()), b'"<command line>"', text)


def output_in(folder: str) -> str:
    return f"{folder}/output"
