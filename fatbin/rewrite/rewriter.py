"""What `prune` and `retarget` share: walking a file of any kind, and writing its changed copy whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from fatbin.audit.result import Result
from fatbin.errors import InputError, reading
from fatbin.formats.buffers import Buffer, Window
from fatbin.formats.device.container import Container
from fatbin.formats.locate import ScannedFile
from fatbin.formats.packages.registry import why_unsupported
from fatbin.rewrite.editors.choice import editor_for
from fatbin.rewrite.editors.editor import InputFile
from fatbin.rewrite.patchwork import UnsafeError
from fatbin.rewrite.readback import VerdictPair, compare_verdicts
from fatbin.rewrite.rebuild import NewContents, container_size
from fatbin.support.files import StrPath, map_file, refuse_overwriting, writing
from fatbin.support.scratch import scratch_file, scratch_folder
from fatbin.targets.gpu import Gpu


class Change(NamedTuple):
    """How one binary fares on one GPU, before and after."""

    before: Result
    after: Result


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


class Proposal(NamedTuple):
    #: For the containers that change.
    contents: NewContents
    #: What the pass could not do and why, a sentence each.
    left: Sequence[str] = ()


class RewritePass(Protocol):
    """Decides what containers should hold. It knows nothing of the files around them."""

    def prepare(self, library: ScannedFile) -> None:
        """Called with a whole static library before `propose` is with each member, for work best done together."""

    def propose(self, file: ScannedFile, growable: Collection[Container]) -> Proposal:
        """Only the containers in `growable` may become larger."""

    def satisfied(self, verdicts: Sequence[VerdictPair]) -> bool:
        """Whether the result is all that was asked for."""


def rewrite(path: StrPath, output: StrPath | None, gpus: Sequence[Gpu], rewrite_pass: RewritePass) -> Rewritten:
    """With no `output`, the copy is made in a temporary folder, measured and dropped."""
    name = os.fspath(path)
    if os.path.isdir(name):
        raise InputError(f"{name} is a folder; give one bundle, object, library, program or wheel")
    destination = None if output is None else output_path(name, output)
    if destination:
        refuse_overwriting(destination, [name])
    source = InputFile(Window(map_file(name)), name)
    if cause := why_unsupported(source.data.view):
        raise InputError(f"{name}: {cause}")
    context = _Rewriting(gpus, rewrite_pass)
    with _writing_or_dropping(destination) as scratch:
        try:
            changed = context.rewrite(source, scratch)
        except UnsafeError as error:
            raise InputError(f"cannot rewrite {name}: {error}. Nothing was written") from None
        if not context.found_code:
            raise InputError(f"{name} has no device code. Nothing was written")
        if changed is None:
            with open(scratch, "wb") as file:
                file.write(source.data.view)
        shutil.copymode(name, scratch)
        size = os.path.getsize(scratch)
    return Rewritten(
        output=destination,
        size_before=len(source.data.view),
        size_after=size,
        changes=tuple(Change(pair.before, pair.after) for pair in context.verdicts),
        left=tuple(dict.fromkeys(context.left)),
        ok=rewrite_pass.satisfied(context.verdicts) and not context.skipped_member,
    )


def output_path(path: StrPath, output: StrPath) -> str:
    """In a folder, the copy keeps its name, as pip needs a wheel to."""
    name = os.fspath(output)
    if os.path.isdir(name) or name.endswith(os.sep):
        return os.path.join(name, os.path.basename(path))
    return name


@contextmanager
def _writing_or_dropping(output: str | None) -> Iterator[str]:
    if output is not None:
        with writing(output) as scratch:
            yield scratch
    else:
        with scratch_folder() as folder, writing(f"{folder}/dry-run") as scratch:
            yield scratch


class _Rewriting:
    """The `RewriteContext` of one input. It gathers what is learnt about that file and all its members."""

    def __init__(self, gpus: Sequence[Gpu], rewrite_pass: RewritePass) -> None:
        self._gpus = gpus
        self._pass = rewrite_pass
        self.verdicts: list[VerdictPair] = []
        self.left: list[str] = []
        self.found_code = False
        self.skipped_member = False

    def rewrite(self, source: InputFile, path: str) -> Buffer | None:
        """Write the changed file to `path`, check it there, and return it. Return None if nothing changes."""
        if not source.holds_separate_binaries:
            if source.scanned.failures:
                raise InputError(f"{source.scanned.failures[0].message}. Nothing was written")
            if not source.scanned.containers:
                return None
            self.found_code = True
        elif source.parent is not None and not source.has_device_code:
            return None
        editor = editor_for(source, self)
        with open(path, "wb") as output:
            changed = editor.write(output)
        result = replace(source, data=Window(map_file(path))) if changed else source
        if changed:
            editor.check(result)
        if source.gets_verdict:
            self.verdicts += compare_verdicts(source.scanned, result.scanned, self._gpus)
        return result.data.view if changed else None

    def rewrite_member(self, member: InputFile) -> Buffer | None:
        with scratch_folder() as folder, scratch_file(folder) as path:
            return self.rewrite(member, path)

    def skip_member(self, member: InputFile, error: UnsafeError) -> None:
        self.left.append(f"{member.path} was left as it was: {error}")
        self.found_code = True
        self.skipped_member = True

    def prepare(self, library: InputFile) -> None:
        self._pass.prepare(library.scanned)

    def new_contents(
        self, source: InputFile, editable: Collection[Container], growable: Collection[Container]
    ) -> NewContents:
        others = {found.format for found in source.scanned.containers if found not in editable} - {"bare"}
        if others:
            self.note(f"{source.path}: its images in {' and '.join(sorted(others))} format were left as they were")
        with reading(source.path):
            proposal = self._pass.propose(source.scanned, growable)
        self.left += proposal.left
        return {
            container: entries
            for container, entries in proposal.contents.items()
            if container in editable and (container in growable or container_size(entries) <= container.size)
        }

    def note(self, sentence: str) -> None:
        self.left.append(sentence)
