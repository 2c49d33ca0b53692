"""A bundle: one container as a value of its own."""

from __future__ import annotations

import os

from fatbin.errors import FormatError, InputError, reading
from fatbin.formats.device import offload
from fatbin.formats.device.container import Container, is_container, read_container
from fatbin.formats.device.image import Image
from fatbin.support.files import StrPath, read_file, write_file


class Bundle:
    """The images of one module, for many GPUs. `bytes(bundle)` is the file's content.

    It is made from the bytes of a fatbin, an LLVM offload binary, a bare cubin or PTX. `name` is what errors call it.
    """

    def __init__(self, data: bytes | bytearray | memoryview, name: str = "the bundle") -> None:
        if isinstance(data, str | os.PathLike):
            raise InputError(f"Bundle takes a file's content; Bundle.open({os.fspath(data)!r}) reads one")
        self.name = name
        self._data = bytes(data)
        with reading(name):
            self._container = _read(self._data, name)

    @classmethod
    def open(cls, path: StrPath) -> Bundle:
        return cls(read_file(path), os.fspath(path))

    @property
    def images(self) -> tuple[Image, ...]:
        return self._container.images

    def save(self, path: StrPath) -> None:
        """Write the bundle whole, or leave `path` as it was."""
        write_file(path, self._data)

    def __bytes__(self) -> bytes:
        return self._data

    def __reduce__(self) -> tuple[type[Bundle], tuple[bytes, str]]:
        return Bundle, (self._data, self.name)

    @property
    def _trailing(self) -> int:
        """The number of bytes, but for padding, that follow a fatbin container. A loader never looks at them."""
        return len(self._data[self._container.size :].rstrip(b"\0")) if self._container.format == "fatbin" else 0

    def __repr__(self) -> str:
        return f"<Bundle {self.name}: {', '.join(str(image.target or image.kind) for image in self.images)}>"


BundleLike = Bundle | StrPath | bytes | bytearray | memoryview


def as_bundle(source: BundleLike) -> Bundle:
    if isinstance(source, Bundle):
        return source
    return Bundle(source) if isinstance(source, bytes | bytearray | memoryview) else Bundle.open(source)


def _read(data: bytes, name: str) -> Container:
    if is_container(data):
        return read_container(data, path=name)
    if data.startswith(offload.MAGIC):
        found = offload.read_offload(data, path=name)
        return found[0]._holding(image for container in found for image in container.images)
    if not data:
        raise FormatError("the file is empty")
    try:
        return Container((Image.from_bytes(data),), name, size=len(data), format="bare")
    except FormatError as error:
        if "neither" not in str(error):
            raise
        raise FormatError("not a fatbin, a cubin or PTX; `fatbin build` makes one from CUDA source") from None
