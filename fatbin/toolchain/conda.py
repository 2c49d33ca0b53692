"""conda-forge packages, through py-rattler and the user's mirrors.

Downloads run as `python conda.py FOLDER SUBDIR/FILE...`, in a process like pip's, so that they can be stopped.
"""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

import rattler
from rattler import package_streaming


def extract(archive: Path, tree: Path) -> None:
    try:
        package_streaming.extract(archive, tree)
    except Exception as error:  # rattler's errors have no base class of their own.
        raise OSError(str(error)) from None


async def _download(folder: Path, files: list[str]) -> None:
    client = rattler.Client.from_config(rattler.Config.load_from_default_locations("fatbin"))
    channel = rattler.Channel(os.environ.get("FATBIN_CONDA_CHANNEL") or "conda-forge").base_url.rstrip("/")
    await asyncio.gather(
        *(package_streaming.download_to_path(client, f"{channel}/{file}", folder / Path(file).name) for file in files)
    )


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(_download(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        os.write(2, f"{error}\n".encode())
        status = 1
    os._exit(status)  # rattler's threads can outlive the interpreter, and crash it on its way out.
