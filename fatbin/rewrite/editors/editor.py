"""The interface between the rewriter and the editor of one kind of file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Protocol

from fatbin.formats.buffers import Buffer, Window, starts_with
from fatbin.formats.device import entry
from fatbin.formats.device.container import Container
from fatbin.formats.locate import ScannedFile
from fatbin.formats.packages.member import member_path
from fatbin.formats.packages.registry import format_of
from fatbin.formats.scan import Scanner
from fatbin.rewrite.job import RewriteJob
from fatbin.rewrite.rebuild import NewContents
from fatbin.support.once import Once


@dataclass(frozen=True, eq=False)
class InputFile:
    """The file that the user named, or a member of the archive `parent`."""

    data: Window
    path: str
    parent: InputFile | None = None
    #: Before Python 3.12, `cached_property` would let only one file at a time be scanned.
    _scanned: Once[ScannedFile] = field(default_factory=Once, init=False, repr=False)

    def member(self, data: Window, name: str) -> InputFile:
        return InputFile(data, member_path(self.path, name), self)

    @property
    def holds_separate_binaries(self) -> bool:
        """Whether it is an archive of separate binaries, as a wheel is and a static library is not."""
        archive = format_of(self.data.view)
        return archive is not None and not archive.is_one_binary

    @property
    def gets_verdict(self) -> bool:
        """A wheel's members get a verdict each, and a static library's get one between them."""
        is_in_static_library = self.parent is not None and not self.parent.holds_separate_binaries
        return not self.holds_separate_binaries and not is_in_static_library

    @property
    def binary_path(self) -> str:
        """The path of the binary that it is, or that it is a member of."""
        return self.path if self.gets_verdict or self.parent is None else self.parent.path

    @property
    def scanned(self) -> ScannedFile:
        """Its device code. Do not ask this of a file that holds separate binaries."""
        return self._scanned.get(self.path, lambda: next(Scanner().scan_content(self.data, self.path)))

    @property
    def has_device_code(self) -> bool:
        """Whether it has any, itself or in a member at any depth."""
        return any(file.containers for file in Scanner().scan_content(self.data, self.path))

    @cached_property
    def fatbins(self) -> list[Container]:
        """The containers that lie in the file as they are, and so can be replaced where they lie."""
        return [found for found in self.scanned.containers if starts_with(self.data.view[found.offset :], entry.MAGIC)]


class RewriteContext(Protocol):
    """What an editor may ask of the rewriter."""

    job: RewriteJob

    def new_contents(
        self, source: InputFile, editable: Collection[Container], growable: Collection[Container]
    ) -> NewContents:
        """What the pass wants in the `editable` containers that change. Only the `growable` ones get larger."""

    def prepare(self, library: InputFile) -> None:
        """Let the pass see a static library whole, before its members."""

    def rewrite_member(self, member: InputFile) -> Buffer | None:
        """The member's new content, checked; or None if it does not change."""

    def try_member(self, member: InputFile) -> Buffer | None:
        """As `rewrite_member`, but one that cannot be changed safely is reported and left as it was."""

    def note(self, sentence: str) -> None:
        """Tell the user of something that was left undone."""


class Editor(ABC):
    """Writes the changed copy of one file. Where it cannot prove a change safe, it raises `UnsafeError`."""

    def __init__(self, source: InputFile, context: RewriteContext) -> None:
        self.source = source
        self.context = context

    @staticmethod
    @abstractmethod
    def matches(head: Buffer) -> bool:
        """Whether it edits a file that starts like this."""

    @abstractmethod
    def write(self, output: IO[bytes]) -> bool:
        """Write the new file and return True; or if the old one will do, write nothing and return False."""

    def check(self, written: InputFile) -> None:  # noqa: B027
        """Check what is particular to this kind of file. The rewriter goes on to compare the verdicts."""
