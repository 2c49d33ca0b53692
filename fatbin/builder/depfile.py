"""Depfiles: the Make rule in which clang lists the files that it read, and the one that we write for the user."""

from __future__ import annotations

import re
from collections.abc import Iterable


def read_depfile(text: str) -> list[str]:
    """The prerequisites of the first rule, as clang writes it. Only an ASCII space parts two of them."""
    rule = text.replace("\\\n", " ").partition("\n")[0]
    words = re.findall(r"(?:\\[ #]|[^ ])+", rule.partition(": ")[2])
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words]


def with_backslashes(path: str, folders: Iterable[str]) -> str:
    """clang lists each backslash in a path as a slash. Put back those that are in the name of one of `folders`."""
    for folder in folders:
        if "\\" in folder and path.startswith(folder.replace("\\", "/") + "/"):
            return folder + path[len(folder) :]
    return path


def write_depfile(output: str, inputs: Iterable[str]) -> str:
    def escape(path: str) -> str:
        return re.sub(r"([ \t#])", r"\\\1", path).replace("$", "$$")

    return " \\\n  ".join([f"{escape(output)}:", *map(escape, inputs)]) + "\n"
