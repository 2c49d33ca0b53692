"""Copying a folder, such as a site-packages, with each binary and wheel in it rewritten. Files are done side by side.

The copy is made beside the output, and gets its name only once it is whole.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

from fatbin.errors import FormatError, InputError
from fatbin.formats.buffers import HEAD_SIZE, Window
from fatbin.formats.packages.registry import why_unsupported
from fatbin.formats.scan import Scanner, may_hold_device_code
from fatbin.rewrite.dist_info import HISTORY, RecordRow, read_record, updated_history, updated_record
from fatbin.rewrite.editors.editor import InputFile
from fatbin.rewrite.folder_listing import FolderListing, ListedFile, list_folder
from fatbin.rewrite.job import RewriteJob
from fatbin.rewrite.outcome import Rewritten
from fatbin.rewrite.patchwork import UnsafeError
from fatbin.rewrite.rewriter import Rewriting, Tally
from fatbin.support.files import STANDARD_OUTPUT, map_file, read_file, write_file
from fatbin.support.heap import trim_heap
from fatbin.support.progress import Meter, Progress
from fatbin.support.scratch import scratch_file, scratch_folder

#: Reading a large library takes up to 300 MB, so memory would otherwise grow with the number of cores.
#: Each of them still unpacks, compresses and assembles on several.
_LARGE_FILE = 8 << 20
_LARGE_FILES_AT_ONCE = 2


class _FileOutcome(NamedTuple):
    tally: Tally
    #: Its new hash and size, if it has changed.
    row: RecordRow | None = None


def rewrite_folder(folder: str, output: str | None, job: RewriteJob) -> Rewritten:
    """With no `output`, each binary is rewritten in a temporary folder, measured and dropped."""
    if output is not None:
        _check_output(folder, output)
    listing = list_folder(folder)
    with _staging(output) as stage:
        copy = _FolderCopy(listing, stage, job, dry_run=output is None)
        tally = copy.make()
        if not tally.found_code:
            raise InputError(f"{folder} has no device code. Nothing was written")
    size_before = sum(file.size for file in listing.files)
    return tally.as_result(job, output, size_before, size_before + copy.growth)


def _check_output(folder: str, output: str) -> None:
    if output == STANDARD_OUTPUT:
        raise InputError(f"{folder} is a folder, which cannot go to standard output; give its copy a name")
    source = os.path.realpath(folder)
    if os.path.commonpath([source, os.path.realpath(output)]) == source:
        raise InputError(f"the output {output} is the input or lies inside it; choose a place outside {folder}")
    is_empty_folder = os.path.isdir(output) and not os.listdir(output)
    if os.path.lexists(output) and not is_empty_folder:
        raise InputError(f"{output} exists, and is not an empty folder; remove it, or choose another name")


@contextmanager
def _staging(output: str | None) -> Iterator[str]:
    """Yield an empty folder, which becomes `output` if the block succeeds."""
    try:
        if output is None:
            with scratch_folder() as stage:
                yield stage
            return
        final = os.path.realpath(output)
        os.makedirs(os.path.dirname(final), exist_ok=True)
        with scratch_folder(os.path.dirname(final)) as stage:
            yield stage
            os.rename(stage, final)
    except OSError as error:
        raise InputError(f"cannot write {output or 'a temporary copy'}: {error.strerror or error}") from None


class _ShareOfFolder(Progress):
    """Counts the progress of one file's pass as a part of the folder's."""

    def __init__(self, meter: Meter, file: ListedFile) -> None:
        self._meter = meter
        self._file = file

    def update(self, task: str, done: int, total: int) -> None:
        if done < total:
            self._meter.reach(self._file, self._file.size * done // total)


class _FolderCopy:
    def __init__(self, listing: FolderListing, stage: str, job: RewriteJob, dry_run: bool) -> None:
        self._listing = listing
        self._stage = stage
        self._job = job
        self._dry_run = dry_run
        self._tally = Tally()
        #: How much larger the copy's files are than the input's.
        self.growth = 0

    def make(self) -> Tally:
        listing = self._listing
        if not self._dry_run:
            for name in listing.folders:
                os.makedirs(self._new(name), exist_ok=True)
        changed = self._copy_files()
        for file in listing.files:
            for name in file.names:
                if name.endswith(".dist-info/RECORD"):
                    self._update_metadata(name, changed)
        self._tally.left += [
            f"{self._old(name)} was not copied: it is a pipe, socket or device" for name in listing.special
        ]
        for name in sorted(listing.links):
            self._copy_link(name)
        if not self._dry_run:
            for name in reversed(listing.folders):  # Last, since a folder may be read-only.
                self._copy_attributes(name, name)
        return self._tally

    def _copy_files(self) -> dict[str, RecordRow]:
        """Return the new hash and size of each file that has changed, by each of its names."""
        files = self._listing.files
        runner = self._job.runner
        meter = Meter(runner.progress, "Rewriting", {file: file.size for file in files})
        largest_first = sorted(files, key=lambda file: file.size, reverse=True)  # So that none is left to run alone.
        large = [file for file in largest_first if file.size >= _LARGE_FILE]
        small = largest_first[len(large) :]
        outcomes: dict[ListedFile, _FileOutcome] = {}
        for batch, most in ((large, _LARGE_FILES_AT_ONCE), (small, runner.jobs)):
            outcomes.update(zip(batch, runner.map(partial(self._copy_file, meter), batch, most), strict=True))
        changed: dict[str, RecordRow] = {}
        for file in files:
            tally, row = outcomes[file]
            self._tally.add(tally)
            if row:
                changed.update(dict.fromkeys(file.names, row))
                self.growth += row.size - file.size
        return changed

    def _copy_file(self, meter: Meter, file: ListedFile) -> _FileOutcome:
        name, *hard_links = file.names
        progress = _ShareOfFolder(meter, file)
        if self._dry_run:
            with scratch_file(self._stage) as scratch:
                outcome = self._rewrite(name, scratch, progress)
        else:
            outcome = self._rewrite(name, self._new(name), progress)
            if not outcome.row:
                shutil.copyfile(self._old(name), self._new(name))
            self._copy_attributes(name, name, keep_times=not outcome.row)
            for other in hard_links:
                os.link(self._new(name), self._new(other))
        if file.size >= _LARGE_FILE:
            trim_heap()
        meter.finish(file)
        return outcome

    def _rewrite(self, name: str, destination: str, progress: Progress) -> _FileOutcome:
        """One file that is damaged, or cannot be changed safely, does not stop the others."""
        path = self._old(name)
        source = InputFile(Window(map_file(path)), path)
        tally = Tally()
        if not may_hold_device_code(bytes(source.data.view[:HEAD_SIZE])):
            return _FileOutcome(tally)
        if cause := why_unsupported(source.data.view):
            tally.left.append(f"{path} was left as it was: {cause}")
            return _FileOutcome(tally)
        if source.holds_separate_binaries:
            has_device_code, damage = _look_into(source)
            if not has_device_code:
                if damage:
                    tally.skip(source, damage.removeprefix(f"{path}: "))
                return _FileOutcome(tally)
        rewriting = Rewriting(self._job, progress)
        try:
            content = rewriting.rewrite(source, destination)
        except (UnsafeError, FormatError) as error:
            tally.skip(source, str(error).removeprefix(f"{path}: "))
            return _FileOutcome(tally)
        return _FileOutcome(rewriting.tally, None if content is None else RecordRow.of(content))

    def _update_metadata(self, record_name: str, changed: Mapping[str, RecordRow]) -> None:
        """A RECORD lists files from the folder above its own."""
        dist_info = os.path.dirname(record_name)
        history_name = os.path.join(dist_info, HISTORY)
        record = read_file(self._old(record_name))
        old_history = read_file(self._old(history_name)) if os.path.isfile(self._old(history_name)) else None
        try:
            listed = (row[0] for row in read_record(record) if row)
            real_names = {
                name: self._listing.real_name(os.path.join(os.path.dirname(dist_info), name)) for name in listed
            }
            rows = {name: changed[real_name] for name, real_name in real_names.items() if real_name in changed}
            if not rows:
                return
            history = updated_history(old_history, self._job, rows)
            history_as_listed = f"{os.path.basename(dist_info)}/{HISTORY}"
            new_record = updated_record(record, {**rows, history_as_listed: RecordRow.of(history)}, history_as_listed)
        except FormatError as error:
            self._tally.left.append(f"{self._old(dist_info)} was not brought up to date: {error}")
            self._tally.skipped_any = True
            return
        self.growth += len(new_record) - len(record) + len(history) - len(old_history or b"")
        if not self._dry_run:
            self._replace(record_name, new_record, like=record_name)
            self._replace(history_name, history, like=record_name)

    def _replace(self, name: str, content: bytes, like: str) -> None:
        write_file(self._new(name), content, follow_link=False)
        self._copy_attributes(like, name, keep_times=False)

    def _copy_link(self, name: str) -> None:
        path = self._old(name)
        target = os.readlink(path)
        leaves_the_copy = os.path.isabs(target) or self._listing.real_name(name).startswith(f"..{os.sep}")
        if leaves_the_copy and _may_lead_to_device_code(path):
            self._tally.left.append(f"{path} stays a link to {target}, and so does not lead into the copy")
        if not self._dry_run and not os.path.lexists(self._new(name)):
            os.symlink(target, self._new(name))
            self._copy_attributes(name, name)

    def _copy_attributes(self, old_name: str, new_name: str, *, keep_times: bool = True) -> None:
        """Python trusts a .pyc file only while its source keeps its time. A changed file gets a new one, for rsync."""
        old = self._old(old_name)
        new = self._new(new_name)
        status = os.lstat(old)
        with suppress(OSError):  # Only root may give a file away.
            os.chown(new, status.st_uid, status.st_gid, follow_symlinks=False)
        shutil.copystat(old, new, follow_symlinks=not stat.S_ISLNK(status.st_mode))
        if not keep_times:
            os.utime(new)

    def _old(self, name: str) -> str:
        return os.path.join(self._listing.root, name)

    def _new(self, name: str) -> str:
        return os.path.join(self._stage, name)


def _look_into(archive: InputFile) -> tuple[bool, str]:
    """Return whether it has device code; and if it has none, a sentence on the first part that cannot be read."""
    damage = ""
    for file in Scanner().scan_content(archive.data, archive.path):
        if file.containers:
            return True, ""
        if file.failures and not damage:
            damage = file.failures[0].message
    return False, damage


def _may_lead_to_device_code(link: str) -> bool:
    if os.path.isfile(link) and os.access(link, os.R_OK):
        return InputFile(Window(map_file(link)), link).has_device_code
    return os.path.isdir(link)
