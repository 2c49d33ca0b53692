"""What `prune` and `retarget` share: walking a file of any kind, and writing its changed copy whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from fatbin.errors import FormatError, InputError, reading
from fatbin.formats.buffers import Buffer, Window
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import is_for_nvidia
from fatbin.formats.packages.registry import why_unsupported
from fatbin.rewrite.editors.choice import editor_for
from fatbin.rewrite.editors.editor import InputFile
from fatbin.rewrite.job import RewriteJob
from fatbin.rewrite.outcome import BinarySize, Change, Rewritten, StayCause, Stayed
from fatbin.rewrite.patchwork import UnsafeError
from fatbin.rewrite.readback import VerdictPair, compare_verdicts
from fatbin.rewrite.rebuild import NewContents, growth
from fatbin.support.files import StrPath, map_file, refuse_overwriting, writing
from fatbin.support.progress import Progress
from fatbin.support.scratch import scratch_file, scratch_folder

#: A file is cut in whole pages, so one that shrinks may keep this much of what was freed. That is not worth a word.
_LOST_TO_PAGES = 1 << 17


def rewrite_file(path: StrPath, output: StrPath | None, job: RewriteJob) -> Rewritten:
    """With no `output`, the copy is made in a temporary folder, measured and dropped."""
    name = os.fspath(path)
    destination = None if output is None else output_path(name, output)
    if destination:
        refuse_overwriting(destination, [name])
    source = InputFile(Window(map_file(name)), name)
    if cause := why_unsupported(source.data.view):
        raise InputError(f"{name}: {cause}")
    rewriting = Rewriting(job, job.runner.progress)
    with _writing_or_dropping(destination) as scratch:
        try:
            changed = rewriting.rewrite(source, scratch)
        except UnsafeError as error:
            raise InputError(f"cannot rewrite {name}: {error}. Nothing was written") from None
        except FormatError as error:
            raise FormatError(f"{error}. Nothing was written") from None
        if not rewriting.tally.found_code:
            raise InputError(f"{name} has no device code. Nothing was written")
        if changed is None:
            with open(scratch, "wb") as file:
                file.write(source.data.view)
        shutil.copymode(name, scratch)
        size = os.path.getsize(scratch)
    return rewriting.tally.as_result(job, destination, len(source.data.view), size)


def output_path(path: StrPath, output: StrPath) -> str:
    """In a folder, the copy of a file keeps its name, as pip needs a wheel to."""
    name = os.fspath(output)
    if not os.path.isdir(path) and (os.path.isdir(name) or name.endswith(os.sep)):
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


class Tally:
    """What has been learnt about some files and their members. It holds none of their bytes."""

    def __init__(self) -> None:
        self.verdicts: list[VerdictPair] = []
        self.left: list[str] = []
        self.warnings: list[str] = []
        self.binaries: list[BinarySize] = []
        self.stayed: Counter[tuple[str, StayCause]] = Counter()
        self.skipped_any = False

    @property
    def found_code(self) -> bool:
        return bool(self.binaries) or self.skipped_any

    def add(self, other: Tally) -> None:
        self.verdicts += other.verdicts
        self.left += other.left
        self.warnings += other.warnings
        self.binaries += other.binaries
        self.stayed.update(other.stayed)
        self.skipped_any = self.skipped_any or other.skipped_any

    def skip(self, file: InputFile, cause: str) -> None:
        """Report a file that has device code, or may have, and had to be left as it was."""
        self.left.append(f"{file.path} was left as it was: {cause}")
        self.stayed[file.path, "left_whole"] = len(file.data.view)
        self.skipped_any = True

    def as_result(self, job: RewriteJob, output: str | None, size_before: int, size_after: int) -> Rewritten:
        return Rewritten(
            output,
            size_before,
            size_after,
            changes=tuple(Change(pair.before, pair.after) for pair in self.verdicts),
            left=tuple(dict.fromkeys(self.left)),
            ok=job.make_pass(Progress()).satisfied(self.verdicts) and not self.skipped_any,
            binaries=tuple(self.binaries),
            stayed=tuple(Stayed(path, cause, size) for (path, cause), size in self.stayed.most_common() if size),
            warnings=tuple(dict.fromkeys(self.warnings)),
        )


class Rewriting:
    """The `RewriteContext` of one file on disk."""

    def __init__(self, job: RewriteJob, progress: Progress) -> None:
        self.job = job
        self.tally = Tally()
        self._pass = job.make_pass(progress)
        #: By how much the containers of each file that is being written have shrunk.
        self._freed: dict[InputFile, int] = {}

    def rewrite(self, source: InputFile, path: str) -> Buffer | None:
        """Write the changed file to `path`, check it there, and return it. Return None if nothing changes."""
        if not source.holds_separate_binaries:
            if source.scanned.failures:
                raise FormatError(source.scanned.failures[0].message)
            if not source.scanned.containers:
                return None
        elif source.parent is not None and not source.has_device_code:
            return None
        editor = editor_for(source, self)
        with open(path, "wb") as output:
            changed = editor.write(output)
        result = replace(source, data=Window(map_file(path))) if changed else source
        if changed:
            editor.check(result)
        if source.gets_verdict:
            self.tally.verdicts += compare_verdicts(source.scanned, result.scanned, self.job.gpus)
            self.tally.binaries.append(BinarySize(source.path, len(source.data.view), len(result.data.view)))
        self._count_zeros(source, result)
        return result.data.view if changed else None

    def rewrite_member(self, member: InputFile) -> Buffer | None:
        with scratch_folder() as folder, scratch_file(folder) as path:
            return self.rewrite(member, path)

    def try_member(self, member: InputFile) -> Buffer | None:
        so_far = self.tally
        self.tally = Tally()
        try:
            content = self.rewrite_member(member)
            so_far.add(self.tally)
            return content
        except UnsafeError as error:
            so_far.skip(member, str(error))
            return None
        finally:
            self.tally = so_far

    def prepare(self, library: InputFile) -> None:
        self._pass.prepare(library.scanned)

    def new_contents(
        self, source: InputFile, editable: Collection[Container], growable: Collection[Container]
    ) -> NewContents:
        can_edit = set(editable)
        can_grow = set(growable)
        for_nvidia = (found for found in source.scanned.containers if any(map(is_for_nvidia, found.images)))
        others = {found.format for found in for_nvidia if found not in can_edit} - {"bare", "loose"}
        if others:
            self.note(f"{source.path}: its images in {' and '.join(sorted(others))} format were left as they were")
        with reading(source.path):
            proposal = self._pass.propose(source.scanned, can_grow)
        self.tally.left += proposal.left
        self.tally.warnings += proposal.warnings
        self.tally.stayed.update({(source.binary_path, cause): size for cause, size in proposal.stayed.items()})
        contents = {
            container: entries
            for container, entries in proposal.contents.items()
            if container in can_edit and (container in can_grow or growth(container, entries) <= 0)
        }
        if proposal.stayed:
            self._freed[source] = -sum(growth(container, entries) for container, entries in contents.items())
        return contents

    def note(self, sentence: str) -> None:
        self.tally.left.append(sentence)

    def _count_zeros(self, source: InputFile, result: InputFile) -> None:
        """What the containers lost, and the file did not."""
        freed = self._freed.pop(source, 0)
        saved = max(len(source.data.view) - len(result.data.view), 0)
        zeros = freed - saved
        is_only_rounding = saved > 0 and zeros <= _LOST_TO_PAGES
        if zeros > 0 and not is_only_rounding:
            self.tally.stayed[source.binary_path, "cannot_move"] += zeros
