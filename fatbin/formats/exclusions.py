"""The globs of `--exclude`."""

from __future__ import annotations

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase


class Exclusions:
    """A glob may fit a whole path, or any part of it that runs to its end from a / or a !."""

    def __init__(self, globs: Iterable[str] = ()) -> None:
        self._globs = [glob.rstrip("/") for glob in globs]
        #: The globs that have fitted nothing yet.
        self.unused = list(self._globs)
        self.excluded: set[str] = set()

    def excludes(self, path: str, root: str = "") -> bool:
        """Whether a glob fits `path`, or a folder or archive on its way from `root`. It remembers those that do."""
        if not self._globs:
            return False
        separators = [match.start() for match in re.finditer("[/!]", path)]
        starts = [0, *(position + 1 for position in separators)]
        for end in (*(position for position in separators if position >= len(root)), len(path)):
            parts = [path[start:end] for start in starts if start < end]
            # So that */tests/* fits the tests at the top of an archive, as it does those of a folder.
            parts.append(path[:end].replace("!", "/"))
            if fitting := [glob for glob in self._globs if any(fnmatchcase(part, glob) for part in parts)]:
                self.unused = [glob for glob in self.unused if glob not in fitting]
                self.excluded.add(path[:end])
                return True
        return False
