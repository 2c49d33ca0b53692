"""What a binary asks of its machine apart from the GPU: a processor, and a driver for its CUDA runtime."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from fatbin.formats.device.container import OffloadRuntime
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.host_file import PRELINK_FATBINS
from fatbin.formats.host.offload_runtimes import openmp_misreads_new_abi
from fatbin.formats.locate import ScannedFile
from fatbin.formats.packages.member import base_name
from fatbin.support.csv_data import read_table
from fatbin.targets.gpu import Gpu
from fatbin.targets.target import Version

#: libcudart.so.12, libcudart-1a2b3c4d.so.12.4.127 from auditwheel, cudart64_12.dll, and cudart64_110.dll for 11.0.
_RUNTIME = re.compile(
    r"libcudart(?:-\w+)*\.so\.(?P<linux>[0-9]{1,2})\b|cudart64_(?P<windows>1[0-9]|[5-9])", re.IGNORECASE
)
_LIBRARY_NAME = re.compile(r"(?:lib)?(?P<name>\w+?)(?:64_[0-9_]+|_static\w*)?(?:-\w+)*\.(?:so|a|dll|lib)\b")


class Runtime(NamedTuple):
    """The shared CUDA runtime that a binary loads. One that is linked in leaves no sign of its version."""

    library: str
    major: int

    def starts_on(self, gpu: Gpu) -> bool:
        return gpu.driver.loads_cubins_of(Version(self.major, 0))


class HostSide(NamedTuple):
    """The defaults describe a file with no host code."""

    processor: str = ""
    runtime: Runtime | None = None
    #: Whether it is one of the libraries in host_dispatch.csv.
    is_nvidia_library: bool = False
    #: Whether relocatable code was linked into it by the host's linker alone. It then has an undefined symbol.
    lacks_device_link: bool = False
    openmp_misreads_new_abi: bool = False

    def runs_beside(self, gpu: Gpu) -> bool:
        return not self.processor or not gpu.processor or self.processor == gpu.processor


def read_host_side(file: ScannedFile) -> HostSide:
    host = file.host
    if host is None:
        return HostSide()
    needed = (_RUNTIME.match(name) for name in host.needed_libraries("cudart"))
    runtimes = [Runtime(match.string, int(match["linux"] or match["windows"])) for match in needed if match]
    runtime = max(runtimes, key=lambda runtime: runtime.major, default=None)
    if not file.containers:
        return HostSide(host.processor, runtime)
    linked_elf = host if isinstance(host, ElfHost) and not host.is_object else None
    name = linked_elf.soname() if linked_elf else base_name(file.path)
    has_relocatable_code = any(container.section == PRELINK_FATBINS for container in file.containers)
    lacks_device_link = linked_elf is not None and has_relocatable_code and not file.links
    uses_openmp = any(container.runtime is OffloadRuntime.OPENMP for container in file.containers)
    misreads_new_abi = uses_openmp and openmp_misreads_new_abi(host)
    return HostSide(host.processor, runtime, _is_nvidia_library(name), lacks_device_link, misreads_new_abi)


def _is_nvidia_library(name: str) -> bool:
    library = _LIBRARY_NAME.match(name)
    return library is not None and any(fnmatchcase(library["name"], glob) for glob in _nvidia_libraries())


@cache
def _nvidia_libraries() -> list[str]:
    return [row["library"] for row in read_table(__file__, "host_dispatch.csv")]
