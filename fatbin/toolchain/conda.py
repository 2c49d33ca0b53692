"""Downloading and unpacking conda-forge packages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import requests
from conda_package_streaming import extract as conda_extract
from requests.adapters import HTTPAdapter, Retry

from fatbin.toolchain.condarc import CondaChannel, conda_forge
from fatbin.toolchain.parts import DownloadError

_BLOCK_SIZE = 1 << 20
_TIMEOUT_SECONDS = 30
_RETRY = Retry(total=3, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
#: A mirror's URL may hold a password, or a token after /t/.
_SECRET = re.compile(r"(?<=//)[^/@\s]+(?=@)|(?<=/t/)[^/\s]+")


def download(files: Iterable[str], folder: Path, on_progress: Callable[[], None] = lambda: None) -> None:
    """Fetch each `SUBDIR/FILE` into `folder`. `on_progress` is called after each block, and may raise to stop."""
    channel = conda_forge()
    with requests.Session() as session:
        session.mount("https://", HTTPAdapter(max_retries=_RETRY))
        session.mount("http://", HTTPAdapter(max_retries=_RETRY))
        for file in files:
            _download_one(session, channel, file, folder / Path(file).name, on_progress)


def extract(archive: Path, tree: Path) -> None:
    conda_extract.extract(archive, tree)


def _download_one(
    session: requests.Session, channel: CondaChannel, file: str, path: Path, on_progress: Callable[[], None]
) -> None:
    """Try each of the channel's locations in turn. If all fail, raise the last one's error."""
    failures = []
    for location in channel.locations:
        try:
            with path.open("wb") as output:
                for block in _blocks(session, channel, f"{location}/{file}"):
                    output.write(block)
                    on_progress()
            return
        except DownloadError as error:
            failures.append(error)
    raise failures[-1]


def _blocks(session: requests.Session, channel: CondaChannel, url: str) -> Iterator[bytes]:
    try:
        if url.startswith(("http://", "https://")):
            with session.get(
                url, stream=True, timeout=_TIMEOUT_SECONDS, proxies=channel.proxies, verify=channel.verify
            ) as response:
                response.raise_for_status()
                yield from response.iter_content(_BLOCK_SIZE)
        else:
            yield Path(unquote(url.removeprefix("file://"))).read_bytes()
    except OSError as error:  # The errors of requests are of this family too.
        cause = _SECRET.sub("****", str(error))
        raise DownloadError(f"{cause}\n  A mirror is named in .condarc, or by FATBIN_CONDA_CHANNEL.") from None
