"""What `prune` and `retarget` share: walking a file of any kind, and writing its changed copy whole or not at all."""

from __future__ import annotations

import mmap
import os
import shutil
import struct
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Protocol

from fatbin.errors import InputError, reading
from fatbin.formats import elf
from fatbin.formats.buffers import Buffer, Window
from fatbin.formats.device import entry
from fatbin.formats.device.container import Container
from fatbin.formats.host import host_file as host
from fatbin.formats.locate import Binary
from fatbin.formats.packages import zip_archive as archives
from fatbin.formats.scan import refuse_unopened, scan_content
from fatbin.rewrite.editors import zip_editor as packages
from fatbin.rewrite.editors.elf_editor import ElfEditor
from fatbin.rewrite.patchwork import Patchwork, Pieces, UnsafeError, size_of
from fatbin.rewrite.readback import Change, check_elf, compare_verdicts
from fatbin.rewrite.rebuild import Entries, as_container, container_size
from fatbin.support.files import StrPath, map_file, refuse_overwriting, replacing
from fatbin.targets.gpu import Gpu


@dataclass(frozen=True)
class Rewritten:
    """What `prune` or `retarget` did. `output` is None after a dry run."""

    output: str | None
    size_before: int
    size_after: int
    #: For each binary and GPU.
    changes: tuple[Change, ...]
    #: What was left as it was and why, a sentence each.
    left: tuple[str, ...]
    #: Whether every GPU is served: after `prune`, by anything; after `retarget`, natively.
    ok: bool

    def __bool__(self) -> bool:
        return self.ok


class Treatment(Protocol):
    def prepare(self, binary: Binary) -> None:
        """Called with a whole static library before `plan` is with each member, for work best done together."""

    def plan(self, binary: Binary, growable: Collection[Container], left: list[str]) -> dict[Container, Entries]:
        """New entries for the containers that change."""

    def satisfied(self, changes: Sequence[Change]) -> bool: ...


def mend(path: StrPath, output: StrPath | None, gpus: Sequence[Gpu], treatment: Treatment) -> Rewritten:
    """With no `output`, the copy is made in a temporary folder, measured and dropped."""
    name = os.fspath(path)
    if os.path.isdir(name):
        raise InputError(f"{name} is a folder; give one bundle, object, library, program or wheel")
    if output is not None:
        output = os.fspath(output)
        if os.path.isdir(output) or output.endswith(os.sep):  # pip needs a wheel to keep its name.
            output = os.path.join(output, os.path.basename(name))
        refuse_overwriting(output, [name])
    data, walk = Window(map_file(name)), _Walk(gpus, treatment)
    refuse_unopened(data, name)
    with _scratch(output) as scratch:
        with open(scratch, "w+b") as file:
            try:
                walk.write(data, name, file)
            except UnsafeError as error:
                raise InputError(f"cannot rewrite {name}: {error}. Nothing was written") from None
        if not walk.found_code:
            raise InputError(f"{name} has no device code. Nothing was written")
        shutil.copymode(name, scratch)
        size = os.path.getsize(scratch)
    ok = treatment.satisfied(walk.changes) and not walk.refused
    return Rewritten(output, len(data.view), size, tuple(walk.changes), tuple(dict.fromkeys(walk.left)), ok)


@contextmanager
def _scratch(output: str | None) -> Iterator[str]:
    if output is not None:
        with replacing(output) as scratch:
            yield scratch
    else:
        with tempfile.TemporaryDirectory(prefix="fatbin-") as folder, replacing(f"{folder}/dry-run") as scratch:
            yield scratch


class _Walk:
    def __init__(self, gpus: Sequence[Gpu], treatment: Treatment) -> None:
        self._gpus, self._treatment = gpus, treatment
        self.changes: list[Change] = []
        self.left: list[str] = []
        self.found_code = self.refused = False

    def write(self, data: Window, path: str, file: IO[bytes]) -> None:
        if bytes(data.view[:4]) in archives.ZIP_MAGICS:
            with reading(path):
                packages.rewrite_zip(
                    data.view, lambda member, name: self._zip_member(member, archives.member_path(path, name)), file
                )
        elif self._binary(data, path, file, alone=True) is None:
            file.write(data.view)

    def _zip_member(self, data: Window, path: str) -> Buffer | None:
        """One member that cannot be changed does not stop the others."""
        try:
            if bytes(data.view[:4]) in archives.ZIP_MAGICS:
                if any(binary.containers for binary in scan_content(data, path, 1)):
                    raise UnsafeError("it is an archive inside an archive; rewrite it by itself")
                return None
            with tempfile.TemporaryFile() as spool:
                return self._binary(data, path, spool)
        except UnsafeError as error:
            self.left.append(f"{path} was left as it was: {error}")
            self.found_code = self.refused = True
            return None

    def _binary(self, data: Window, path: str, file: IO[bytes], *, alone: bool = False) -> Buffer | None:
        """Write the changed binary to `file`, check it there, and return it. None if nothing changes."""
        before = _read(data, path)
        if not before.containers:
            return None
        self.found_code = True
        if data.view[:8] == archives.AR_MAGIC:
            self._treatment.prepare(before)
            pieces = packages.rewrite_library(
                data, lambda member, name: self._object(member, archives.member_path(path, name))
            )
        else:
            pieces = self._edit(data, before, alone)
        if pieces is None:
            self.changes += compare_verdicts(before, before, self._gpus)
            return None
        file.writelines(pieces)
        file.flush()
        # A mapping made through `file` would count as a writer, and a program that has one cannot be started.
        written = Window(map_file(file.name) if alone else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self.changes += compare_verdicts(before, self._checked(data, written, before), self._gpus)
        return written.view

    def _object(self, data: Window, path: str) -> Buffer | None:
        if not host.is_host_file(data.view):
            return None
        before = _read(data, path)
        if not before.containers or (pieces := self._edit(data, before)) is None:
            return None
        written = Window(b"".join(pieces))
        self._checked(data, written, before)
        return written.view

    def _checked(self, old: Window, new: Window, before: Binary) -> Binary:
        (after,) = scan_content(new, before.path)
        if elf.machine_of(old.view) and host.is_host_file(old.view) and not after.errors:
            check_elf(old.view, new.view, before, after)
        return after

    def _edit(self, data: Window, binary: Binary, alone: bool = False) -> Pieces | None:
        fatbins = [found for found in binary.containers if data.view[found.offset :][:8] == entry.MAGIC]
        if others := {found.format for found in binary.containers if found not in fatbins} - {"bare"}:
            self.left.append(
                f"{binary.path}: its images in {' and '.join(sorted(others))} format were left as they were"
            )
        if host.is_host_file(data.view) and fatbins:
            editor = ElfEditor(data.view, fatbins)
            growable = editor.growable
        elif binary.containers[0].format == "bare" and alone:  # A file of another name may become a bundle.
            fatbins, growable = binary.containers, set(binary.containers)
        else:
            growable = set(fatbins) if sum(found.size for found in fatbins) == len(data.view) else set()
        with reading(binary.path):
            planned = self._treatment.plan(binary, growable, self.left)
        changes = {
            c: new for c, new in planned.items() if c in fatbins and (c in growable or container_size(new) <= c.size)
        }
        if not changes:
            return None
        if host.is_host_file(data.view):
            try:
                pieces = editor.apply(changes)
            except (OverflowError, struct.error):
                raise UnsafeError("it is damaged: an address or a size in it is out of range") from None
            if (
                size_of(pieces)
                == len(data.view)
                > sum(c.size - container_size(new) for c, new in changes.items())
                > 1 << 20
            ):
                self.left.append(
                    f"{binary.path} keeps its size, because its containers cannot move; it compresses better"
                )
            return pieces
        output = Patchwork(data.view)
        for found, new in changes.items():
            output.replace(found.offset, found.size, as_container(new, None if growable else found.size))
        return output.pieces()


def _read(data: Window, path: str) -> Binary:
    (binary,) = scan_content(data, path)
    if binary.errors:
        raise InputError(f"{binary.errors[0]}. Nothing was written")
    return binary
