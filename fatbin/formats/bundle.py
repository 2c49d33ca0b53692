"""`Bundle` and `Image`, as users see them. Every member here is public for good.

Our own code works on `BundleFile` and `StoredImage`, which are free to change. `open_bundle` leads from a user's
argument to those, and `public_image` leads back.
"""

from __future__ import annotations

import os
from collections.abc import Mapping

from fatbin.errors import InputError
from fatbin.formats.buffers import Buffer
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.kernel_info import KernelInfo
from fatbin.support.files import StrPath, read_file, write_file
from fatbin.targets.judgement import label
from fatbin.targets.target import Target, Version


class Image:
    """A cubin, PTX, or device code of a kind that we can only name. It is unpacked only when that is needed."""

    def __init__(self, stored: StoredImage) -> None:
        self._stored = stored

    @classmethod
    def from_bytes(cls, data: Buffer, options: str = "") -> Image:
        """A bare cubin or PTX text, labelled by its content."""
        return cls(StoredImage.from_bytes(data, options))

    @property
    def kind(self) -> str:
        """Either "cubin" or "ptx", or the name of something else, such as "lto-ir"."""
        return self._stored.kind

    @property
    def target(self) -> Target | None:
        """The target that it is labelled with."""
        return self._stored.target

    @property
    def ptx_isa(self) -> Version | None:
        """The ISA version that PTX is labelled with."""
        return self._stored.ptx_isa

    @property
    def toolkit(self) -> Version | None:
        """The CUDA version that assembled a cubin."""
        return self._stored.toolkit

    @property
    def relocatable(self) -> bool:
        """Whether it is a cubin that has to be linked before it can load."""
        return self._stored.relocatable

    @property
    def size(self) -> int:
        """The unpacked length."""
        return self._stored.size

    @property
    def stored_size(self) -> int:
        """The bytes that it takes in its file. For a member of a group, this is its share."""
        return self._stored.stored_size

    @property
    def compression(self) -> str:
        """One of "none", "lz4", "zstd" and "zlib"; or "zstd-frame", which the program that holds it unpacks."""
        return self._stored.compression

    @property
    def grouped(self) -> bool:
        """Whether it is compressed together with other images."""
        return self._stored.grouped

    @property
    def options(self) -> str:
        """The ptxas options that travel with PTX."""
        return self._stored.options

    @property
    def identifier(self) -> str:
        """The name of the source, which nvcc stores in debug builds."""
        return self._stored.identifier

    @property
    def debug(self) -> bool:
        """Whether it is labelled as a debug build."""
        return self._stored.debug

    @property
    def sha256(self) -> str | None:
        """The hash that the manifest has for it, in hexadecimal. None if there is no manifest."""
        record = self._stored.record
        return record.sha256.hex() if record else None

    @property
    def tools(self) -> Mapping[str, str]:
        """The version of each tool that made it, as far as the manifest says."""
        record = self._stored.record
        return dict(record.tools) if record else {}

    @property
    def kernels(self) -> list[KernelInfo]:
        """The kernels, with the best that is known of their parameter types. Each use reads the image again."""
        return self._stored.kernels

    @property
    def kernel_names(self) -> frozenset[str]:
        """The kernels' symbols."""
        return self._stored.kernel_names

    def read(self) -> bytes:
        """The cubin, or the PTX without a closing NUL. Other kinds come as they are stored."""
        return self._stored.read()

    def __repr__(self) -> str:
        return f"<Image {label(self)}, {self.stored_size} bytes stored>"


class Bundle:
    """The images of one module, for many GPUs. `bytes(bundle)` is the file's content.

    It is made from the bytes of a fatbin, an LLVM offload binary, a bare cubin or PTX. `name` is what errors call it.
    """

    def __init__(self, data: bytes | bytearray | memoryview, name: str = "the bundle") -> None:
        if isinstance(data, str | os.PathLike):
            raise InputError(f"Bundle takes a file's content; Bundle.open({os.fspath(data)!r}) reads one")
        self.name = name
        self._file = BundleFile.read(bytes(data), name)
        self._images = tuple(map(Image, self._file.images))

    @classmethod
    def open(cls, path: StrPath) -> Bundle:
        return cls(read_file(path), os.fspath(path))

    @property
    def images(self) -> tuple[Image, ...]:
        return self._images

    def save(self, path: StrPath) -> None:
        """Write the bundle whole, or leave `path` as it was."""
        write_file(path, self._file.data)

    def __bytes__(self) -> bytes:
        return self._file.data

    def __reduce__(self) -> tuple[type[Bundle], tuple[bytes, str]]:
        return Bundle, (self._file.data, self.name)

    def __repr__(self) -> str:
        return f"<Bundle {self.name}: {', '.join(map(label, self.images))}>"


BundleLike = Bundle | StrPath | bytes | bytearray | memoryview


def as_bundle(source: BundleLike) -> Bundle:
    if isinstance(source, Bundle):
        return source
    return Bundle(source) if isinstance(source, bytes | bytearray | memoryview) else Bundle.open(source)


def open_bundle(source: BundleLike) -> BundleFile:
    """The one way from the public type to ours. It lies in this module so that no other knows what a `Bundle` holds."""
    bundle = as_bundle(source)
    file = bundle._file  # noqa: SLF001
    return BundleFile(bundle.name, file.data, file.container)  # A user may have renamed it.


def public_image(bundle: Bundle, image: StoredImage) -> Image:
    """Return the one of `bundle.images` that shows `image`."""
    return bundle.images[open_bundle(bundle).images.index(image)]
