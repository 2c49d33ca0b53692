"""`fatbin-sdk.json`, in which a toolkit folder says what it was written for, and which of its files are ours."""

from __future__ import annotations

import json
import os
import re
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.support.files import absolute_path, read_file
from fatbin.targets.arch_list import parse_arch
from fatbin.targets.target import Target, Version
from fatbin.toolchain.toolkit import SDK_SETTINGS

FORMAT = 1

#: We remove what is listed, so nothing may lead out of the folder.
_ENTRY = re.compile(r"(?:bin|include|lib64|nvvm|targets)(?:/(?!\.\.?(?:/|\Z))[^/\0]+)+")


class FolderSettings(NamedTuple):
    path: str
    cuda: Version
    #: Those that it adds to every build.
    targets: tuple[Target, ...]
    #: The files that `fatbin sdk` wrote, such as `include/thrust/sort.h`. Any other is the user's.
    entries: tuple[str, ...]

    def to_json(self) -> bytes:
        fields = {
            "format": FORMAT,
            "cuda": str(self.cuda),
            "arch": list(map(str, self.targets)),
            "entries": self.entries,
        }
        return json.dumps(fields, indent=1).encode() + b"\n"


def read_settings(folder: str) -> FolderSettings:
    path = os.path.join(folder, SDK_SETTINGS)
    data = read_file(path)
    try:
        fields = json.loads(data)
        targets = parse_arch(fields["arch"]) if fields["arch"] else []
        settings = FolderSettings(
            absolute_path(folder), Version.parse(fields["cuda"]), tuple(targets), tuple(fields["entries"])
        )
        if fields["format"] == FORMAT and all(map(_ENTRY.fullmatch, settings.entries)):
            return settings
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        pass
    raise FormatError(
        f"{path} is damaged, or is from a newer fatbin; remove the folder, and write it again with fatbin sdk"
    )
