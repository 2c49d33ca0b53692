"""The files that a compilation read, and whether it would read the same again.

Besides each file's content, a snapshot holds every place where a header of the same name could be found.
A new file in one of those places may shadow the old one, so it counts as a change.
"""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from fatbin.builder.has_include import Probes, probes_in
from fatbin.support.cache import make_key
from fatbin.support.files import absolute_unresolved

#: Some file systems stamp files in whole seconds, so only an older file's stamp proves that it is unchanged.
_SETTLED_NS = 2 * 10**9


class Snapshot(NamedTuple):
    #: Path, stamp and SHA-256 of each file.
    files: list[tuple[str, str, str]]
    #: Where a header may be looked for.
    folders: list[str]
    #: The names by which headers were, or may have been, included.
    spellings: list[str]
    #: The macros that stand for `__has_include`.
    probing_macros: list[str]
    #: A digest of which spellings exist in which folders.
    layout: str
    #: The groups of paths that lead to one file, which `#pragma once` lets in only once.
    aliases: list[list[str]]

    @property
    def digests(self) -> dict[str, str]:
        return {path: digest for path, _, digest in self.files}


NO_INPUTS = Snapshot([], [], [], [], "", [])


class _Content(NamedTuple):
    data: bytes
    sha256: str


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


class InputTracker:
    """Takes and checks snapshots during one build. The targets share most headers, so each is looked at once."""

    def __init__(self) -> None:
        self._contents: dict[tuple[str, str], _Content] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._layouts: dict[tuple[tuple[str, ...], tuple[str, ...]], tuple[str, int]] = {}
        self._status = cache(_file_status)

    def snapshot(
        self, paths: Iterable[str], search: Sequence[str], macros: bytes, started_ns: int, base: Snapshot = NO_INPUTS
    ) -> tuple[Snapshot, bool]:
        """A snapshot of `paths` on top of `base`, and whether it is complete. `macros` defines the command line's.

        It is incomplete if a file changed after `started_ns`, or if the name of a header that was sought is unknown.
        """
        files = {path: (path, stamp, digest) for path, stamp, digest in base.files}
        prefixes = [absolute_unresolved(f"{folder}/") for folder in search]
        folders = {*(os.path.dirname(prefix) for prefix in prefixes), *base.folders}
        spellings = set(base.spellings)
        texts = [macros]
        is_complete = True
        for path in map(absolute_unresolved, paths):
            if path in files:
                continue
            try:
                status = os.stat(path)
                content = self._read(path, _stamp(status))
            except OSError:
                is_complete = False
                continue
            if status.st_ctime_ns >= started_ns:
                is_complete = False
            has_settled = status.st_ctime_ns < started_ns - _SETTLED_NS
            files[path] = (path, _stamp(status) if has_settled else "", content.sha256)
            texts.append(content.data)
            spellings.update(path.removeprefix(prefix) for prefix in prefixes if path.startswith(prefix))
            folders.add(os.path.dirname(path))  # A quoted name is looked for beside the file that includes it.
        probes = probes_in(texts, base.probing_macros)
        if probes is None:
            is_complete = False
            probes = Probes(set(), [])
        watched = sorted(folders)
        names = sorted(spellings | probes.headers)
        layout, last_change_ns = self._layout(watched, names)
        snapshot = Snapshot(list(files.values()), watched, names, probes.macros, layout, self._aliases(files))
        return snapshot, is_complete and last_change_ns < started_ns

    def unchanged(self, snapshot: Snapshot) -> bool:
        return (
            all(self._file_is_unchanged(*file) for file in snapshot.files)
            and self._layout(snapshot.folders, snapshot.spellings)[0] == snapshot.layout
            and self._aliases(snapshot.digests) == snapshot.aliases
        )

    def _aliases(self, paths: Iterable[str]) -> list[list[str]]:
        by_inode: dict[tuple[int, int], list[str]] = {}
        for path in paths:
            if status := self._status(path):
                by_inode.setdefault((status.st_dev, status.st_ino), []).append(path)
        return [group for group in by_inode.values() if len(group) > 1]

    def _file_is_unchanged(self, path: str, stamp: str, digest: str) -> bool:
        status = self._status(path)
        if status is None:
            return False
        now = _stamp(status)
        try:
            return now == stamp or self._read(path, now).sha256 == digest
        except OSError:
            return False

    def _read(self, path: str, stamp: str) -> _Content:
        if (path, stamp) not in self._contents:
            with open(path, "rb") as file:
                data = file.read()
            self._contents[path, stamp] = _Content(data, hashlib.sha256(data).hexdigest())
        return self._contents[path, stamp]

    def _layout(self, folders: Sequence[str], spellings: Sequence[str]) -> tuple[str, int]:
        """A digest of which spellings exist in which folders, and when the last of those files changed."""
        key = tuple(folders), tuple(spellings)
        if key not in self._layouts:
            # A folder's listing rules out most names, at the cost of one system call for them all.
            by_first_part: dict[str, list[str]] = {}
            for name in spellings:
                by_first_part.setdefault(name.partition("/")[0], []).append(name)
            candidates = by_first_part.pop("", [])  # These are absolute.
            for folder in folders:
                for first_part in sorted(self._listing(folder) & by_first_part.keys()):
                    candidates += [f"{folder}/{name}" for name in by_first_part[first_part]]
            present = {path: status.st_ctime_ns for path in candidates if (status := self._status(path))}
            self._layouts[key] = make_key(list(present)), max(present.values(), default=0)
        return self._layouts[key]

    def _listing(self, folder: str) -> frozenset[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = frozenset([*os.listdir(folder), ".", ".."])
            except OSError:
                self._listings[folder] = frozenset()
        return self._listings[folder]


def _file_status(path: str) -> os.stat_result | None:
    """None if there is no file at `path`."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return None if stat.S_ISDIR(status.st_mode) else status
