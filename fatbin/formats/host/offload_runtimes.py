"""Which containers of a host file are loaded by the runtime of OpenMP or of SYCL, and not by CUDA's."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace

from fatbin.formats.device.container import Container, OffloadRuntime
from fatbin.formats.device.offload_binary import PRODUCER_OPENMP
from fatbin.formats.host.host_file import HostFile
from fatbin.targets.cubin_abi import FIRST_LLVM_WITH_NEW_ABI

OPENMP_IMAGES = ".llvm.offloading"
SYCL_IMAGES = "__CLANG_OFFLOAD_BUNDLE__sycl-nvptx64"
#: DPC++ lists the address and size of each image here, for its tools. Its new driver keeps the images in `.rodata`.
SYCL_INDEX = ".tgtimg"
SYCL_INDEX_ROW = struct.Struct("<QQ")

_LIBOMPTARGET = re.compile(r"libomptarget\.so\.(?P<major>[0-9]{1,3})")


def with_runtimes(host: HostFile, containers: Sequence[Container]) -> list[Container]:
    fatbins = {container for container in containers if container.format in ("fatbin", "loose")}
    listed = {host.follow(row) for row in sycl_index_rows(host)} if fatbins else set()

    def marked(container: Container) -> Container:
        if container in fatbins and (container.section.startswith(SYCL_IMAGES) or container.offset in listed):
            return replace(container, runtime=OffloadRuntime.SYCL)
        if not host.is_object and container.section.startswith(OPENMP_IMAGES) and _is_from_openmp(container):
            return replace(container, runtime=OffloadRuntime.OPENMP)
        return container

    return list(map(marked, containers))


def openmp_misreads_new_abi(host: HostFile) -> bool:
    """Whether it loads a libomptarget that takes the cubins of ELF ABI 8 for those of no GPU."""
    versions = (_LIBOMPTARGET.match(name) for name in host.needed_libraries("libomptarget"))
    return any(int(version["major"]) < FIRST_LLVM_WITH_NEW_ABI for version in versions if version)


def is_compressed_by_dpcpp(container: Container) -> bool:
    """With --offload-compress, each fatbin is in a zstd frame, which is found as loose device code."""
    return container.runtime is OffloadRuntime.SYCL and container.format == "loose"


def sycl_index_rows(host: HostFile) -> Iterator[int]:
    """Their offsets in a linked file."""
    for region in host.regions:
        if region.name == SYCL_INDEX and not host.is_object:
            yield from range(region.offset, region.end - SYCL_INDEX_ROW.size + 1, SYCL_INDEX_ROW.size)


def _is_from_openmp(container: Container) -> bool:
    binaries = {image.offload_binary for image in container.images if image.offload_binary}
    return {entry.label.producer for binary in binaries for entry in binary.entries} == {PRODUCER_OPENMP}
