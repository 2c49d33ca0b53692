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
    #: Where a header may be looked for.
    folders: list[str]
    #: The names by which headers were, or may have been, included.
    spellings: list[str]
    #: A digest of which spellings exist in which folders.
    layout: str


NO_INPUTS = Snapshot([], [], [], "")


class _Content(NamedTuple):
    sha256: str
    #: The names that it asks `__has_include` about.
    probed: list[str]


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

    def __init__(self, fixed_folder: str | None) -> None:
        """Files under `fixed_folder`, the fetched toolchain, never change and are not watched."""
        self._fixed = (fixed_folder + os.sep,) if fixed_folder else ()
        self._contents: dict[tuple[str, str], _Content] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._layouts: dict[tuple[tuple[str, ...], tuple[str, ...]], str] = {}
        self._unchanged: dict[tuple[str, str, str], bool] = {}

    def take(
        self, paths: Iterable[str], search: Sequence[str], started_ns: int, base: Snapshot = NO_INPUTS
    ) -> tuple[Snapshot, bool]:
        """A snapshot of `paths` on top of `base`, and whether it is sound: no file changed after `started_ns`."""
        files = {path: (path, stamp, digest) for path, stamp, digest in base.files}
        spellings = set(base.spellings)
        folders = {*search, *base.folders}
        prefixes = [os.path.join(folder, "") for folder in search]
        is_sound = True
        for path in paths:
            if path in files:
                continue
            spellings.update(path.removeprefix(prefix) for prefix in prefixes if path.startswith(prefix))
            if path.startswith(self._fixed):
                continue
            try:
                status = os.stat(path)
                content = self._read(path, _stamp(status))
            except OSError:
                is_sound = False
                continue
            if status.st_ctime_ns >= started_ns:
                is_sound = False
            has_settled = status.st_ctime_ns < started_ns - _SETTLED_NS
            files[path] = (path, _stamp(status) if has_settled else "", content.sha256)
            spellings.update(content.probed)
            if not path.startswith("/usr/"):  # A quoted name is looked for beside the file that includes it.
                folders.add(os.path.dirname(path))
        watched = sorted(folder for folder in folders if not folder.startswith(self._fixed))
        names = sorted(spellings)
        return Snapshot(list(files.values()), watched, names, self._layout(watched, names)), is_sound

    def unchanged(self, snapshot: Snapshot) -> bool:
        same_files = all(self._file_is_unchanged(*file) for file in snapshot.files)
        return same_files and self._layout(snapshot.folders, snapshot.spellings) == snapshot.layout

    def _file_is_unchanged(self, path: str, stamp: str, digest: str) -> bool:
        key = path, stamp, digest
        if key not in self._unchanged:
            try:
                now = _stamp(os.stat(path))
                self._unchanged[key] = now == stamp or self._read(path, now).sha256 == digest
            except OSError:
                self._unchanged[key] = False
        return self._unchanged[key]

    def _read(self, path: str, stamp: str) -> _Content:
        if (path, stamp) not in self._contents:
            with open(path, "rb") as file:
                data = file.read()
            probed = [os.fsdecode(name) for name in _PROBED_HEADER.findall(data)]
            self._contents[path, stamp] = _Content(hashlib.sha256(data).hexdigest(), probed)
        return self._contents[path, stamp]

    def _layout(self, folders: Sequence[str], spellings: Sequence[str]) -> str:
        key = tuple(folders), tuple(spellings)
        if key not in self._layouts:
            # A folder's listing rules out most names, at the cost of one system call for them all.
            first_parts = [(name.partition("/")[0], name) for name in spellings]
            present = []
            for folder in folders:
                listing = self._listing(folder)
                candidates = [name for first_part, name in first_parts if first_part in listing]
                present += [(folder, name) for name in candidates if os.path.isfile(f"{folder}/{name}")]
            self._layouts[key] = make_key(present)
        return self._layouts[key]

    def _listing(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset([*os.listdir(folder), ".", ".."])
            except OSError:
                self._listings[folder] = frozenset()
        return self._listings[folder]
