"""Packing images again with another codec, for `prune --compress`."""

from __future__ import annotations

import mmap
import tempfile
import threading
from collections.abc import Sequence

from fatbin.errors import InputError
from fatbin.formats import codecs
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import recompressed_entry
from fatbin.rewrite.job import map_images
from fatbin.rewrite.rebuild import PackedEntry
from fatbin.support.progress import Meter, Progress
from fatbin.targets.driver_version import ZSTD_SINCE, Driver
from fatbin.targets.gpu import Gpu
from fatbin.toolchain.process import Runner

CODECS = ("keep", "lz4", "zstd")
ZSTD_DRIVER = Driver.for_cuda(ZSTD_SINCE)
#: A zstd image that is this share of what a quick level makes of it was packed with a slow one, and would gain nothing.
_ALREADY_SMALLEST = 0.9


def check_codec(codec: str, gpus: Sequence[Gpu]) -> None:
    if codec not in CODECS:
        raise InputError(f"unknown compression {codec!r}; choose from {', '.join(CODECS)}")
    too_old = [gpu for gpu in gpus if gpu.driver.cuda < ZSTD_SINCE]
    if codec == "zstd" and too_old:
        raise InputError(
            f"{too_old[0]}, cannot read zstd, which needs driver {ZSTD_DRIVER.version}; "
            "use --compress lz4. Nothing was written"
        )


def repack(
    images: Sequence[StoredImage], codec: str, runner: Runner, progress: Progress
) -> dict[StoredImage, PackedEntry]:
    """A new entry for each of these cubins and PTX images, unless the one that it has is as good.

    The entries lie in a temporary file, so that memory does not grow with the library.
    """
    waiting = [image for image in images if image.grouped or (image.compression, codec) != ("lz4", "lz4")]
    meter = Meter(progress, "Compressing", {image: image.stored_size for image in waiting})
    places: dict[StoredImage, slice] = {}
    lock = threading.Lock()
    with tempfile.TemporaryFile() as spool:

        def pack_one(image: StoredImage) -> None:
            with runner.slot:
                whole = _new_entry(image, codec)
            if whole:
                with lock:
                    places[image] = slice(spool.tell(), spool.tell() + len(whole))
                    spool.write(whole)
            meter.finish(image)

        map_images(runner, pack_one, waiting)
        if not places:
            return {}
        spool.flush()
        packed = memoryview(mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ))
    return {image: PackedEntry.split(packed[place], [image]) for image, place in places.items()}


def _new_entry(image: StoredImage, codec: str) -> bytes | None:
    if image.grouped or image.compression != codec:
        return recompressed_entry(image, codec)
    quick = codecs.compress(bytes(image.stream.unpack()), codec)
    if len(image.stream.stored) <= _ALREADY_SMALLEST * len(quick):
        return None
    whole = recompressed_entry(image, codec)
    return whole if len(whole) < len(image.entry) else None
