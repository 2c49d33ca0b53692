"""What a rewrite is asked to do: the interface between the rewriter and a pass."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from fatbin.errors import FormatError
from fatbin.formats.device.container import Container
from fatbin.formats.locate import ScannedFile
from fatbin.rewrite.outcome import StayCause
from fatbin.rewrite.readback import VerdictPair
from fatbin.rewrite.rebuild import NewContents
from fatbin.support.progress import Progress
from fatbin.targets.gpu import Gpu
from fatbin.toolchain.process import Runner

_Item = TypeVar("_Item")
_Done = TypeVar("_Done")


class Proposal(NamedTuple):
    #: For the containers that change.
    contents: NewContents
    #: What the pass could not do and why, a sentence each.
    left: Sequence[str]
    #: For a pass that makes files smaller: the bytes of code that it keeps.
    stayed: Mapping[StayCause, int]
    #: What the user has to know of what it did, a sentence each.
    warnings: Sequence[str] = ()


class RewritePass(Protocol):
    """Decides what containers should hold. It knows nothing of the files around them."""

    def prepare(self, library: ScannedFile) -> None:
        """Called with a whole static library before `propose` is with each member, for work best done together."""

    def propose(self, file: ScannedFile, growable: Collection[Container]) -> Proposal:
        """Only the containers in `growable` may become larger."""

    def satisfied(self, verdicts: Sequence[VerdictPair]) -> bool:
        """Whether the result is all that was asked for."""


class RewriteJob(NamedTuple):
    #: The command's name and its options, for the metadata of a wheel.
    command: str
    options: Mapping[str, object]
    gpus: Sequence[Gpu]
    #: Each file of a folder gets a pass of its own, which reports its progress to what it is given.
    make_pass: Callable[[Progress], RewritePass]
    runner: Runner


def map_images(runner: Runner, work: Callable[[_Item], _Done], items: Iterable[_Item]) -> list[_Done]:
    """As `runner.map`, but damage is raised only at the end: it must not cancel the other files of a folder."""

    def attempt(item: _Item) -> _Done | FormatError:
        try:
            return work(item)
        except FormatError as error:
            return error

    done = []
    for outcome in runner.map(attempt, items):
        if isinstance(outcome, FormatError):
            raise outcome
        done.append(outcome)
    return done
