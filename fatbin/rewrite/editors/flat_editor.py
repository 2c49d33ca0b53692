"""Files with no structure that we change: a bundle, a bare image, or any other bytes with containers among them."""

from __future__ import annotations

from typing import IO

from fatbin.formats.buffers import Buffer
from fatbin.formats.device.container import Container
from fatbin.formats.host.detect import is_host_file
from fatbin.rewrite.editors.editor import Editor
from fatbin.rewrite.patchwork import Patchwork, UnsafeError
from fatbin.rewrite.rebuild import as_container


class FlatEditor(Editor):
    """Containers change size only in a file that holds nothing else. Elsewhere each is padded to its old size."""

    @staticmethod
    def matches(head: Buffer) -> bool:
        return True

    def write(self, output: IO[bytes]) -> bool:
        data = self.source.data.view
        editable = self._editable()
        holds_nothing_else = sum(container.size for container in editable) == len(data)
        contents = self.context.new_contents(self.source, editable, growable=editable if holds_nothing_else else ())
        if not contents:
            return False
        patchwork = Patchwork(data)
        for container, entries in contents.items():
            size = None if holds_nothing_else else container.size
            patchwork.replace(container.offset, container.size, as_container(entries, size))
        output.writelines(patchwork.pieces())
        return True

    def _editable(self) -> list[Container]:
        """A bare image may become a bundle, but not inside an archive, where whatever loads it expects it bare."""
        containers = self.source.scanned.containers
        if containers[0].format == "bare" and self.source.parent is None:
            return containers
        return self.source.fatbins


class OtherHostEditor(FlatEditor):
    """A host file that neither `ElfEditor` nor `PeEditor` takes."""

    @staticmethod
    def matches(head: Buffer) -> bool:
        return is_host_file(head)

    def write(self, output: IO[bytes]) -> bool:
        if self.source.fatbins:
            raise UnsafeError("fatbin rewrites only 64-bit little-endian ELF files, and Windows DLLs and programs")
        return super().write(output)
