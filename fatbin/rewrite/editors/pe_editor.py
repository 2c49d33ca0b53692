"""Putting changed containers into a Windows DLL or program, each at its old place and size."""

from __future__ import annotations

from typing import IO

from fatbin.formats.buffers import Buffer
from fatbin.formats.host.pe_host import PeHost, checksum_of, is_pe
from fatbin.rewrite.editors.flat_editor import FlatEditor
from fatbin.rewrite.patchwork import UnsafeError


class PeEditor(FlatEditor):
    """No address changes, so of all the headers only the checksum does."""

    @staticmethod
    def matches(head: Buffer) -> bool:
        return is_pe(head)

    def write(self, output: IO[bytes]) -> bool:
        host = self.source.scanned.host
        assert isinstance(host, PeHost)
        if not super().write(output):
            return False
        if host.is_signed:
            raise UnsafeError(
                "it has an Authenticode signature, which would no longer hold; prune it before it is signed"
            )
        output.flush()
        checksum = checksum_of(output.name)
        output.seek(host.checksum_offset)
        output.write(checksum.to_bytes(4, "little"))
        return True
