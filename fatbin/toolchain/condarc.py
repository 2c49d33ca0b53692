"""What the user's conda settings say about reaching conda-forge: a mirror, proxies and certificates."""

from __future__ import annotations

import os
import ssl
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml
from packageurl.contrib.purl2url import get_download_url

from fatbin.errors import ToolchainError
from fatbin.support.files import read_file

_CHANNEL = "conda-forge"
#: Where conda looks for `.condarc` and `condarc`. What comes later wins.
_FOLDERS = ("/etc/conda", "$CONDA_ROOT", "$XDG_CONFIG_HOME/conda", "~/.config/conda", "~/.conda", "~", "$CONDA_PREFIX")
#: The keys that we read, with the types that their values may have.
_KEYS: dict[str, tuple[type, ...]] = {
    "channel_alias": (str,),
    "channels": (list,),
    "custom_channels": (dict,),
    "mirrored_channels": (dict,),
    "proxy_servers": (dict,),
    "ssl_verify": (bool, str),
}


class CondaChannel(NamedTuple):
    #: A URL, or the path of a folder.
    location: str
    proxies: dict[str, str]
    #: As requests takes it: whether to check certificates, or the file of those to trust.
    verify: bool | str


def conda_forge() -> CondaChannel:
    settings: dict[str, Any] = {}
    for path in _settings_files():
        settings |= _read_settings(path)
    location = _locate(os.environ.get("FATBIN_CONDA_CHANNEL") or _CHANNEL, settings)
    proxies = {str(scheme): str(url) for scheme, url in settings.get("proxy_servers", {}).items()}
    return CondaChannel(os.path.expandvars(location).rstrip("/"), proxies, _verification(settings))


def _settings_files() -> Iterator[str]:
    paths = [f"{folder}/{name}" for folder in _FOLDERS for name in (".condarc", "condarc")]
    for path in (*paths, "~/.mambarc", "$CONDARC"):
        path = os.path.expanduser(os.path.expandvars(path))
        if os.path.isfile(path):
            yield path


def _read_settings(path: str) -> dict[str, Any]:
    try:
        document = yaml.safe_load(read_file(path)) or {}
    except yaml.YAMLError as error:
        raise ToolchainError(f"{path} is not valid YAML; correct it. {' '.join(str(error).split())}") from None
    if not isinstance(document, dict):
        raise ToolchainError(f"{path} holds no conda settings; write lines such as `channel_alias: URL`")
    settings = {key: document[key] for key in _KEYS if document.get(key) is not None}
    for key, value in settings.items():
        if not isinstance(value, _KEYS[key]):
            raise ToolchainError(f"{path}: {key} has a value of the wrong kind; see `conda config --describe {key}`")
    return settings


def _locate(channel: str, settings: dict[str, Any]) -> str:
    """`channel` is a name, or else a location already."""
    if "/" in channel:
        return channel
    mirrors = settings.get("mirrored_channels", {}).get(channel)
    if mirrors:
        return str(mirrors[0] if isinstance(mirrors, list) else mirrors)
    for listed in map(str, settings.get("channels", ())):
        if listed.rstrip("/").endswith(f"/{channel}"):
            return listed
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    if server := settings.get("custom_channels", {}).get(channel) or alias:
        return f"{str(server).rstrip('/')}/{channel}"
    # With no setting, the channel is where the package-url standard says that its packages lie.
    any_package = get_download_url(f"pkg:conda/any@1?channel={channel}&subdir=noarch&type=conda")
    return str(any_package).partition("/noarch/")[0]


def _verification(settings: dict[str, Any]) -> bool | str:
    """Unless a setting says otherwise, we trust what the system does, which is where a site adds its own authority."""
    setting = settings.get("ssl_verify", True)
    if str(setting).lower() == "false":
        return False
    if str(setting).lower() not in ("true", "truststore"):
        return os.path.expanduser(str(setting))
    return os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile or True
