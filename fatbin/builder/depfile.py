"""Depfiles: the Make rule in which clang lists the files that it read, and the one that we write for the user."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence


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


def write_depfile(output: str, inputs: Sequence[str], *, literal_target: str | None = None, phony: bool = False) -> str:
    """`literal_target` is as -MT: it stands for `output`, and is not escaped. `phony` is as -MP."""

    def escape(path: str) -> str:
        return re.sub(r"([ \t#])", r"\\\1", path).replace("$", "$$")

    text = " \\\n  ".join([f"{literal_target or escape(output)}:", *map(escape, inputs)]) + "\n"
    if phony:  # So that Make does not stop at a header that has been removed.
        text += "".join(f"\n{escape(header)}:\n" for header in inputs[1:])
    return text
