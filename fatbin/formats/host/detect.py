"""Telling a host file by its first bytes, and opening it with the reader for its format."""

from __future__ import annotations

from fatbin.formats import elf
from fatbin.formats.buffers import Buffer, starts_with
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.host_file import HostFile
from fatbin.formats.host.pe_host import DOS_MAGIC, is_pe, read_pe


def is_host_elf(head: Buffer) -> bool:
    return elf.machine_of(head) not in (None, elf.EM_CUDA, elf.EM_AMDGPU)


def is_host_file(head: Buffer) -> bool:
    return starts_with(head, DOS_MAGIC) or is_host_elf(head)


def open_host_file(data: Buffer) -> HostFile:
    """A 32-bit or big-endian ELF file, or data that only starts with MZ, is opened with no sections."""
    if starts_with(data, elf.MAGIC_64_BIT_LITTLE_ENDIAN):
        return ElfHost(data)
    if is_pe(data):
        return read_pe(data)
    return HostFile(data, [])
