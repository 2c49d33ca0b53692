"""All that a folder holds, as a faithful copy needs to know it. No symbolic link is followed."""

from __future__ import annotations

import os
import stat
from dataclasses import dataclass, field
from typing import NamedTuple

from fatbin.errors import InputError


class ListedFile(NamedTuple):
    #: Several, if they are hard links.
    names: tuple[str, ...]
    size: int


@dataclass
class FolderListing:
    """Names are relative to `root`."""

    root: str
    #: Each comes before those inside it. The first is the root, whose name is empty.
    folders: list[str] = field(default_factory=lambda: [""])
    files: list[ListedFile] = field(default_factory=list)
    links: set[str] = field(default_factory=set)
    #: Pipes, sockets and devices.
    special: list[str] = field(default_factory=list)

    def real_name(self, name: str) -> str:
        """The name of what `name` leads to. It starts with .. if that lies outside the folder."""
        plain = os.path.normpath(name)
        parts = plain.split(os.sep)
        passes_a_link = any(os.sep.join(parts[: count + 1]) in self.links for count in range(len(parts)))
        if not passes_a_link and parts[0] not in ("", ".."):
            return plain
        return os.path.relpath(os.path.realpath(os.path.join(self.root, name)), os.path.realpath(self.root))


def list_folder(root: str) -> FolderListing:
    listing = FolderListing(root)
    by_inode: dict[tuple[int, int], ListedFile] = {}
    try:
        for folder in listing.folders:  # The list grows as it is walked.
            for base_name in sorted(os.listdir(os.path.join(root, folder))):
                name = os.path.join(folder, base_name)
                status = os.lstat(os.path.join(root, name))
                if stat.S_ISDIR(status.st_mode):
                    listing.folders.append(name)
                elif stat.S_ISLNK(status.st_mode):
                    listing.links.add(name)
                elif stat.S_ISREG(status.st_mode):
                    inode = status.st_dev, status.st_ino
                    other_names = by_inode[inode].names if inode in by_inode else ()
                    by_inode[inode] = ListedFile((*other_names, name), status.st_size)
                else:
                    listing.special.append(name)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}. Nothing was written") from None
    listing.files = sorted(by_inode.values())
    return listing
