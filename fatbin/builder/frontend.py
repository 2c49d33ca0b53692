"""Sources to PTX with clang. Each result is cached by its inputs, refusals included."""

from __future__ import annotations

import json
import os
import re
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fatbin.builder.annotations import add_directives, kernel_types, read_dump
from fatbin.builder.command import Command, hide_folders
from fatbin.builder.headers import HostHeaders, extra_folders, extras_for, extras_included_by, host_headers
from fatbin.builder.inputs import InputTracker, Snapshot, read_depfile
from fatbin.builder.options import Options
from fatbin.builder.source_patches import mend
from fatbin.builder.sources import Source
from fatbin.support.cache import Cache, make_key
from fatbin.support.files import read_file, write_file
from fatbin.targets.target import Target
from fatbin.toolchain.parts import toolchain_folder
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.tools import Clang

#: Raise this when the same command comes to give another result, such as after a change to mends.py.
_REVISION = 1
_NEEDS_NEWER_PTX = re.compile(r"needs target feature .*ptx|Cannot select|requires PTX|PTX ISA version")
_NOT_FOUND = re.compile(r"fatal error: '([^']+)' file not found")
_SOURCE_ERROR = re.compile(r":\d+:\d+: error:")
_PREFIX = "fatbin_precompiled.h"
_NOTHING = Snapshot([], [], [], "")


class Output(NamedTuple):
    """PTX, bitcode or a precompiled header's path. `code` is empty if clang refused."""

    code: bytes
    log: str
    #: The mangled C++ type of each kernel.
    types: dict[str, str]
    inputs: Snapshot
    #: Whether the same inputs are sure to give this result again.
    lasting: bool = True


class Frontend:
    def __init__(self, clang: Clang, toolchain: Toolchain, options: Options, cache: Cache, scratch: str) -> None:
        self._clang, self._toolchain, self._options, self._cache = clang, toolchain, options, cache
        self._scratch = scratch
        self._tracker = InputTracker(toolchain_folder())
        self._precompiled: dict[str, Output] = {}
        self._lock = threading.Lock()
        self._host_headers: HostHeaders | None = None

    def command(self, target: Target) -> Command:
        return Command(self._clang, self._toolchain.headers(target, self._clang), target, self._options)

    def compile(self, sources: Sequence[Source], target: Target) -> Output:
        """The PTX of all `sources`, linked into one module."""
        command = self.command(target)
        if len(sources) == 1 and sources[0].language == "cuda":
            return self._compile_cuda(command, sources[0], None)
        modules = [
            self._compile_cuda(command, source, index)
            if source.language == "cuda"
            else Output(source.content, "", {}, _NOTHING)
            for index, source in enumerate(sources)
        ]
        log = "".join(module.log for module in modules)
        inputs = _NOTHING._replace(files=[file for module in modules for file in module.inputs.files])
        if any(not module.code and source.language == "cuda" for module, source in zip(modules, sources, strict=True)):
            return Output(b"", log, {}, inputs)
        key = make_key("link", self._identity(command), command.link(["-"]), *(module.code for module in modules))
        linked = self._cached(key, lambda: self._link(command, sources, [module.code for module in modules]))
        return linked._replace(log=log + linked.log, inputs=inputs)

    @property
    def _host(self) -> HostHeaders:
        with self._lock:
            self._host_headers = self._host_headers or host_headers(self._clang, self._toolchain)
            return self._host_headers

    def _identity(self, command: Command) -> object:
        """What a result depends on besides its command line and its files."""
        folder = os.getcwd() if self._options.clang_flags else ""
        return _REVISION, self._clang.identity, command.toolkit.identity, str(command.target), folder

    def _cached(self, key: str, make: Callable[[], Output]) -> Output:
        if stored := self._cache.get(key):
            head, _, code = stored.partition(b"\0")
            log, types, inputs = json.loads(head)
            output = Output(code, log, types, Snapshot(*inputs))
            if output.inputs == _NOTHING or self._tracker.unchanged(output.inputs):
                return output
        output = make()
        if output.lasting:
            self._cache.put(key, json.dumps(output[1:4]).encode() + b"\0" + output.code)
        return output

    def _compile_cuda(self, command: Command, source: Source, index: int | None) -> Output:
        """`index` is the source's place among those to be linked, or None if it stands alone."""
        flags = [*command.cuda(self._host, (), index is not None), *self._options.defines]
        key = make_key("cuda", self._identity(command), flags, self._host.folders, source.path, index, source.content)
        return self._cached(key, lambda: self._mend_and_compile(command, source, index))

    def _mend_and_compile(self, command: Command, source: Source, index: int | None) -> Output:
        """Compile, and again if the error is one that we can mend."""
        extras = extras_included_by(source.content)
        patches: dict[str, bytes] = {}
        unpatched, warnings = None, ""
        while True:
            output = self._run_cuda(command, source, index, extras, patches)
            if output.code:
                return output._replace(log=warnings + output.log)
            if lacking := extras_for(_NOT_FOUND.findall(output.log)) - extras:
                extras |= lacking
            elif _NEEDS_NEWER_PTX.search(output.log) and replace(command, newest_isa=True).isa > command.isa:
                command = replace(command, newest_isa=True)
            elif (mended := mend(output.log, patches))[0]:
                unpatched = unpatched or output
                patches, warnings = patches | mended[0], warnings + mended[1]
            else:  # An error in the text of a patch would mean nothing to the user.
                return unpatched if unpatched and "__room" in output.log else output

    def _run_cuda(
        self, command: Command, source: Source, index: int | None, extras: frozenset[str], patches: dict[str, bytes]
    ) -> Output:
        folders = extra_folders(extras, command.toolkit, self._options.include_folders, self._toolchain)
        flags = command.cuda(self._host, folders, index is not None)
        search = command.search_path(self._host, folders)
        header = self._precompile(command, flags, search, source.leading_includes)
        if not header.code and source.leading_includes:  # Let the error come from the source's own #include line.
            header = self._precompile(command, flags, search, ())
        if not header.code:
            return header
        work = tempfile.mkdtemp(dir=self._scratch)
        flags += ["-Xclang", "-include-pch", "-Xclang", os.fsdecode(header.code), "-Xclang", "-fno-validate-pch"]
        flags += [f"-D{define}" for define in self._options.macros(early=False)]
        flags += hide_folders([os.path.dirname(source.path)])
        for number, (path, content) in enumerate(patches.items()):
            write_file(f"{work}/patch{number}", content)
            flags += ["-Xclang", "-remap-file", "-Xclang", f"{path};{work}/patch{number}"]
        flags += ["-S", *command.dump_ir(work)] if index is None else [f"-cuid={index}", "-emit-llvm", "-c"]
        output = self._run([*flags, source.path], work, [*search, os.path.dirname(source.path)], header.inputs)
        # The key holds the source as it was read when the build began.
        return output._replace(lasting=output.lasting and header.lasting and read_file(source.path) == source.content)

    def _precompile(self, command: Command, flags: list[str], search: list[str], includes: tuple[str, ...]) -> Output:
        """Most of a compile goes on headers. The result differs a little without this step, so it is never skipped."""
        macros = [define.partition("=") for define in self._options.macros(early=False)] if includes else []
        lines = [f"#define {name} {value if equals else 1}" for name, equals, value in macros]
        text = "\n".join(
            ["#include <fatbin_prelude.h>", *lines, *(f"#include <{name}>" for name in includes), ""]
        ).encode()
        key = make_key("precompiled", self._identity(command), flags, search, text)
        if key in self._precompiled:
            return self._precompiled[key]
        file_key, work = make_key(key, "file"), tempfile.mkdtemp(dir=self._scratch)
        # The header is used from here, because another build may trim it from the cache at any moment.
        path = f"{work}/output"

        def make() -> Output:
            write_file(f"{work}/{_PREFIX}", text)
            emit = ["-S", "-Xclang", "-emit-pch", "-fpch-instantiate-templates"]
            emit += ["-Xclang", f"-fmodules-embed-file={work}/{_PREFIX}"]  # It outlives the scratch folder.
            output = self._run([*flags, *emit, *hide_folders([work]), f"{work}/{_PREFIX}"], work, search, None)
            if not output.code:
                return output
            kept = output.lasting and self._cache.put_file(file_key, output.code)
            return output._replace(code=os.fsencode(path), lasting=bool(kept))

        header = self._cached(key, make)
        if header.code and not os.path.exists(path):
            header = header._replace(code=os.fsencode(path)) if self._cache.copy_file(file_key, path) else make()
        self._precompiled[key] = header
        return header

    def _link(self, command: Command, sources: Sequence[Source], modules: list[bytes]) -> Output:
        work = tempfile.mkdtemp(dir=self._scratch)
        paths = [f"{work}/{index}.module" for index in range(len(modules))]
        for path, module in zip(paths, modules, strict=True):
            write_file(path, module)
        output = self._link_files(command, paths, work)
        if not output.code and _NEEDS_NEWER_PTX.search(output.log):
            output = self._link_files(replace(command, newest_isa=True), paths, work)
        log = output.log
        for path, source in zip(paths, sources, strict=True):
            log = log.replace(path, source.name)
        return output._replace(log=log)

    def _link_files(self, command: Command, paths: list[str], work: str) -> Output:
        run = self._toolchain.runner.run
        for index, path in enumerate(paths):
            if index and read_file(path)[:2] != b"BC":  # Only the first module may be text.
                text = [*command.link([path])[: len(self._clang.command) + 2], "-Wno-override-module", "-xir", path]
                finished = run([*text, "-Xclang", "-disable-llvm-passes", "-emit-llvm", "-c", "-o", path])
                if not finished.ok:
                    return Output(b"", finished.log, {}, _NOTHING, lasting=False)
        finished = run([*command.link(paths), *command.dump_ir(work), "-o", f"{work}/output"])
        if not finished.ok:
            return Output(b"", finished.log, {}, _NOTHING, lasting=False)
        return _collect(work, finished.log, _NOTHING)

    def _run(self, command: list[str], work: str, search: Sequence[str], base: Snapshot | None) -> Output:
        started = time.time_ns()
        finished = self._toolchain.runner.run([*command, "-MD", "-MT", "x", "-MF", f"{work}/d", "-o", f"{work}/output"])
        listed = read_depfile(os.fsdecode(read_file(f"{work}/d"))) if os.path.exists(f"{work}/d") else []
        here = os.getcwd()
        paths = [os.path.join(here, path) for path in listed if not path.endswith(_PREFIX)]
        inputs, sound = self._tracker.take(paths, search, started, base)
        if finished.ok:
            return _collect(work, finished.log, inputs)._replace(lasting=sound and bool(listed))
        about_the_source = bool(listed and _SOURCE_ERROR.search(finished.log) and "fatal error" not in finished.log)
        return Output(b"", finished.log, {}, inputs, sound and about_the_source)


def _collect(work: str, log: str, inputs: Snapshot) -> Output:
    module = read_dump(work)
    return Output(add_directives(read_file(f"{work}/output"), module), log, kernel_types(module), inputs)
