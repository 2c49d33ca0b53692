"""What the folder's tools share: the real ptxas for each target, and a place for its messages."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fatbin.builder.assembler import assemble_oldest
from fatbin.errors import CompileError
from fatbin.formats.device.image import StoredImage
from fatbin.sdk.folder_settings import FolderSettings
from fatbin.support.cache import Cache
from fatbin.support.progress import Progress
from fatbin.targets.target import Target
from fatbin.toolchain.resolver import Toolchain


class Assembled(NamedTuple):
    cubin: bytes
    #: What it was made from: the PTX under the lowest ISA version that serves, with the options for ptxas.
    ptx: StoredImage
    log: str


class ToolContext(NamedTuple):
    folder: FolderSettings
    toolchain: Toolchain
    cache: Cache

    @property
    def progress(self) -> Progress:
        return self.toolchain.runner.progress

    def assemble(self, ptx: StoredImage, target: Target, options: Sequence[str], name: str) -> Assembled:
        """`name` is what an error calls the PTX. It is assembled as written for `ptx.target`."""
        assert ptx.target
        result = assemble_oldest(ptx.read(), ptx.target, target, options, self.toolchain, self.cache)
        if not result.cubin:
            raise CompileError(f"{name} cannot be assembled for {target}:\n{result.log.rstrip()}")
        return Assembled(result.cubin, StoredImage.from_bytes(result.ptx, " ".join(options)), result.log)

    def report(self, log: str) -> None:
        if log.strip():
            self.progress.diagnostic(log.rstrip())
