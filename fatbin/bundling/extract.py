"""Taking images out of any binary."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable

from fatbin.errors import FormatError, InputError
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.integrity import read_checked_if_recorded
from fatbin.formats.scan import scan
from fatbin.support.files import StrPath, write_file
from fatbin.support.log import log
from fatbin.targets.arch_list import parse_targets
from fatbin.targets.judgement import label
from fatbin.targets.target import Target

_EXTENSIONS = {"cubin": "cubin", "ptx": "ptx", "bitcode": "bc", "spir-v": "spv", "amdgpu": "hsaco", "lto-ir": "ltoir"}
_LONGEST_STEM = 100


def extract(path: StrPath, folder: StrPath, arch: str | Iterable[str] | None = None) -> list[str]:
    """Write each image under `path`, or those for the targets in `arch`, into `folder`. Returns the files written.

    A file is named `BINARY.CONTAINER.TARGET.KIND`. If part of the input is damaged, the rest is written first.
    """
    wanted = parse_targets(arch) if arch else []
    written: dict[str, Target | None] = {}
    errors: list[str] = []
    for file in scan(path):
        errors += [failure.message for failure in file.failures]
        for number, container in enumerate(file.containers, 1):
            prefix = os.path.join(folder, f"{_stem(container)}.{number}")
            for image in container.images:
                if wanted and image.target not in wanted:
                    continue
                output = _unused_name(prefix, image, written)
                try:
                    # A link that lies in wait in the folder is replaced, not written through.
                    write_file(output, read_checked_if_recorded(image), follow_link=False)
                    written[output] = image.target
                except FormatError as error:
                    errors.append(f"{container.path}: {error}")
    if errors:
        lines = [error.replace("\n", "\\n") for error in errors]
        if written:
            lines.append(f"The {len(written):,} images that could be read are in {os.fspath(folder)}.")
        raise InputError("\n".join(lines))
    absent = [target for target in wanted if target not in written.values()]
    if written and absent:
        log.warning("%s has no image for %s", os.fspath(path), ", ".join(map(str, absent)))
    return list(written)


def _stem(container: Container) -> str:
    """The name comes from a stranger's file, so only harmless letters of its last part are kept."""
    last_part = re.split(r"[/\\!]", container.path)[-1]
    harmless = re.sub(r"[^\w+.-]", "_", last_part, flags=re.ASCII).lstrip(".-")
    return harmless[:_LONGEST_STEM] or "image"


def _unused_name(prefix: str, image: StoredImage, taken: Collection[str]) -> str:
    extension = _EXTENSIONS.get(image.kind, "bin")
    name = f"{prefix}.{label(image)}.{extension}"
    copy = 1
    while name in taken:
        copy += 1
        name = f"{prefix}.{label(image)}.{copy}.{extension}"
    return name
