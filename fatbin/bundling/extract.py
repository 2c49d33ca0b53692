"""Taking images out of any binary."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from fatbin.errors import FormatError, InputError
from fatbin.formats.scan import scan
from fatbin.formats.verify import read_named
from fatbin.support.files import StrPath, replacing
from fatbin.support.log import log
from fatbin.targets.arch_list import parse_targets

_EXTENSIONS = {"cubin": "cubin", "ptx": "ptx", "bitcode": "bc", "spir-v": "spv", "amdgpu": "hsaco", "lto-ir": "ltoir"}


def extract(path: StrPath, folder: StrPath, arch: str | Iterable[str] | None = None) -> list[str]:
    """Write each image under `path`, or those for the targets in `arch`, into `folder`. Returns the files written.

    A file is named `BINARY.CONTAINER.TARGET.KIND`. If part of the input is damaged, the rest is written first.
    """
    wanted = parse_targets(arch) if arch else None
    written: dict[str, None] = {}
    errors: list[str] = []
    absent = dict.fromkeys(wanted or ())
    for binary in scan(path):
        errors += binary.errors
        for number, container in enumerate(binary.containers, 1):
            # The name comes from a stranger's file, so only harmless letters of its last part are kept.
            stem = re.sub(r"[^\w+.-]", "_", re.split(r"[/\\!]", container.path)[-1], flags=re.ASCII).lstrip(".-")[:100]
            for image in container.images:
                if wanted is not None and image.target not in wanted:
                    continue
                if image.target:
                    absent.pop(image.target, None)
                name = os.path.join(folder, f"{stem or 'image'}.{number}.{image.target or image.kind}")
                extension = _EXTENSIONS.get(image.kind, "bin")
                choices = (f"{name}{f'.{copy}' * (copy > 1)}.{extension}" for copy in range(1, len(written) + 2))
                file = next(choice for choice in choices if choice not in written)
                try:
                    _write(file, read_named(image))
                    written[file] = None
                except FormatError as error:
                    errors.append(f"{container.path}: {error}")
    if errors:
        saved = f"\nThe {len(written):,} images that could be read are in {os.fspath(folder)}." * bool(written)
        raise InputError("\n".join(error.replace("\n", "\\n") for error in errors) + saved)
    if written and absent:
        log.warning("%s has no image for %s", os.fspath(path), ", ".join(map(str, absent)))
    return list(written)


def _write(path: str, data: bytes) -> None:
    """A link that lies in wait in the folder is replaced, not written through."""
    with replacing(path, follow_link=False) as scratch, open(scratch, "wb") as file:
        file.write(data)
