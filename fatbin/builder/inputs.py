"""The files that a compilation read, and whether it would read the same again.

Besides each file's content, a snapshot holds every place where a header of the same name could be found.
A new file in one of those places may shadow the old one, so it counts as a change.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fatbin.support.cache import make_key

_PROBED_HEADER = re.compile(rb'__has_include(?:_next)?\s*\(\s*[<"]([^>"\n]+)')
#: Some file systems stamp files in whole seconds, so only an older file's stamp proves that it is unchanged.
_SETTLED_NS = 2 * 10**9


class Snapshot(NamedTuple):
    #: Path, stamp and SHA-256 of each file that can change.
    files: list[tuple[str, str, str]]
    folders: list[str]
    spellings: list[str]
    #: A digest of which spellings exist in which folders.
    layout: str


def read_depfile(text: str) -> list[str]:
    """The prerequisites in a Make rule as clang writes it."""
    words = re.findall(r"(?:\\[ #]|\S)+", text.replace("\\\n", " ").partition(": ")[2])
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def write_depfile(output: str, inputs: Iterable[str]) -> str:
    def escape(path: str) -> str:
        return re.sub(r"([ #])", r"\\\1", path).replace("$", "$$")

    return " \\\n  ".join([f"{escape(output)}:", *map(escape, inputs)]) + "\n"


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class InputTracker:
    """Takes and checks snapshots during one build. The targets share most headers, so each is looked at once."""

    def __init__(self, fixed_folder: str) -> None:
        """Files under `fixed_folder`, the fetched toolchain, never change and are not watched."""
        self._fixed = fixed_folder + os.sep
        self._contents: dict[tuple[str, str], tuple[str, list[str]]] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._layouts: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}
        self._verdicts: dict[tuple[str, str, str], bool] = {}

    def take(
        self, paths: Iterable[str], search: Sequence[str], started_ns: int, base: Snapshot | None = None
    ) -> tuple[Snapshot, bool]:
        """A snapshot of `paths` on top of `base`, and whether it is sound: no file changed after `started_ns`."""
        files = {file[0]: file for file in base.files} if base else {}
        spellings = set(base.spellings if base else ())
        folders = {*search, *(base.folders if base else ())}
        prefixes = [os.path.join(folder, "") for folder in search]
        sound = True
        for path in paths:
            if path in files:
                continue
            spellings.update(path[len(prefix) :] for prefix in prefixes if path.startswith(prefix))
            if path.startswith(self._fixed):
                continue
            try:
                status = os.stat(path)
                digest, probed = self._read(path, _stamp(status))
            except OSError:
                sound = False
                continue
            sound = sound and status.st_ctime_ns < started_ns
            files[path] = path, _stamp(status) if status.st_ctime_ns < started_ns - _SETTLED_NS else "", digest
            spellings.update(probed)
            if not path.startswith("/usr/"):  # A quoted name is looked for beside the file that includes it.
                folders.add(os.path.dirname(path))
        watched = sorted(folder for folder in folders if not folder.startswith(self._fixed))
        names = sorted(spellings)
        return Snapshot(list(files.values()), watched, names, self._layout(watched, names)), sound

    def unchanged(self, snapshot: Snapshot) -> bool:
        same_files = all(self._same(path, stamp, digest) for path, stamp, digest in snapshot.files)
        return same_files and self._layout(snapshot.folders, snapshot.spellings) == snapshot.layout

    def _same(self, path: str, stamp: str, digest: str) -> bool:
        key = path, stamp, digest
        if key not in self._verdicts:
            try:
                now = _stamp(os.stat(path))
                self._verdicts[key] = now == stamp or self._read(path, now)[0] == digest
            except OSError:
                self._verdicts[key] = False
        return self._verdicts[key]

    def _read(self, path: str, stamp: str) -> tuple[str, list[str]]:
        if (path, stamp) not in self._contents:
            with open(path, "rb") as file:
                content = file.read()
            probed = [os.fsdecode(name) for name in _PROBED_HEADER.findall(content)]
            self._contents[path, stamp] = hashlib.sha256(content).hexdigest(), probed
        return self._contents[path, stamp]

    def _layout(self, folders: Sequence[str], spellings: Sequence[str]) -> str:
        key = tuple(folders), tuple(spellings)
        if key not in self._layouts:
            starts = [(name.partition("/")[0], name) for name in spellings]
            self._layouts[key] = make_key(
                [
                    (folder, name)
                    for folder, listing in zip(folders, map(self._listing, folders), strict=True)
                    for start, name in starts
                    if start in listing and os.path.isfile(f"{folder}/{name}")
                ]
            )
        return self._layouts[key]

    def _listing(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset([*os.listdir(folder), ".", ".."])
            except OSError:
                self._listings[folder] = frozenset()
        return self._listings[folder]
