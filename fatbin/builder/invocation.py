"""What clang's driver makes of a command line.

Response files, configuration files, `CPATH`, `CCC_OVERRIDE_OPTIONS` and the installed GCC all change what is compiled
without showing in our command. So every build asks the driver, and its answer goes into the keys of the cache.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.support.cache import file_identity, files_named_in, make_key
from fatbin.support.files import absolute_unresolved
from fatbin.toolchain.process import Runner

#: With these, clang prints its front end's arguments and its search path, and stops. A user's `-MD` writes no file.
_ONLY_REPORT = ("-v", "-fsyntax-only", "-Xclang", "-init-only", "-MD", "-MF", "-", os.devnull)


class Invocation(NamedTuple):
    #: It changes with the front end's arguments, the files that they name, and the folders that exist.
    digest: str
    #: The front end's, with all that the driver has added. They are empty if the driver refused the command.
    arguments: tuple[str, ...]
    #: Where headers are looked for, in order.
    folders: tuple[str, ...]

    def values_of(self, *options: str) -> list[str]:
        """The argument that follows each of these options."""
        return [value for option, value in zip(self.arguments, self.arguments[1:], strict=False) if option in options]


def ask_driver(line: Sequence[str]) -> Invocation:
    """`line` is a command that lacks its input. The answer is never cached."""
    log = Runner().run([*line, *_ONLY_REPORT]).log
    front_end = next((text for text in log.splitlines() if " -cc1 " in text), "")
    try:
        arguments = shlex.split(front_end)
    except ValueError:  # An argument holds a new line.
        arguments = front_end.split()
    folders = search_list(log)
    named = [file_identity(path) for path in files_named_in([*line[1:], *arguments[1:]])]
    return Invocation(make_key(log, folders, named), tuple(arguments), folders)


def search_list(log: str) -> tuple[str, ...]:
    """The include folders that `-v` makes clang or GCC print."""
    listed = log.partition('#include "..." search starts here:')[2].partition("End of search list")[0]
    return tuple(absolute_unresolved(text[1:]) for text in listed.split("\n") if text.startswith(" "))
