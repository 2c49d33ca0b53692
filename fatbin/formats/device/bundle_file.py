"""A file that is one container and nothing else. Users see it through `fatbin.Bundle`."""

from __future__ import annotations

from fatbin.errors import FormatError, NotAnImageError, reading
from fatbin.formats.device import offload, offload_binary
from fatbin.formats.device.container import Container, is_container, read_container
from fatbin.formats.device.image import StoredImage


class BundleFile:
    def __init__(self, name: str, data: bytes, container: Container) -> None:
        #: What errors call it.
        self.name = name
        self.data = data
        self.container = container

    @classmethod
    def read(cls, data: bytes, name: str) -> BundleFile:
        """Read a fatbin, an LLVM offload binary, a bare cubin or PTX. Of the first two, only the headers are read."""
        with reading(name):
            return cls(name, data, _read_container(data, name))

    @property
    def images(self) -> tuple[StoredImage, ...]:
        return self.container.images

    @property
    def trailing_size(self) -> int:
        """The number of bytes, but for padding, that follow a fatbin container. A loader never looks at them."""
        if self.container.format != "fatbin":
            return 0
        return len(self.data[self.container.size :].rstrip(b"\0"))


def _read_container(data: bytes, name: str) -> Container:
    if is_container(data):
        return read_container(data, path=name)
    if data.startswith(offload_binary.MAGIC):
        containers = offload.read_offload(data, path=name)
        return containers[0].with_images(image for container in containers for image in container.images)
    if not data:
        raise FormatError("the file is empty")
    try:
        return Container((StoredImage.from_bytes(data),), name, size=len(data), format="bare")
    except NotAnImageError:
        raise FormatError("not a fatbin, a cubin or PTX; `fatbin build` makes one from CUDA source") from None
