"""What the user's conda settings say about reaching conda-forge: a mirror, proxies and certificates."""

from __future__ import annotations

import glob
import os
import ssl
from typing import Any, NamedTuple

import yaml
from packageurl.contrib.purl2url import get_download_url

from fatbin.errors import ToolchainError
from fatbin.support.files import read_file

_CHANNEL = "conda-forge"
#: Where conda looks for `.condarc`, `condarc` and `condarc.d`. What comes later wins.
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
    #: URLs, or the paths of folders, in the order in which to try them.
    locations: list[str]
    proxies: dict[str, str]
    #: As requests takes it: whether to check certificates, or the file of those to trust.
    verify: bool | str


def conda_forge() -> CondaChannel:
    settings: dict[str, Any] = {}
    for path in _settings_files():
        for key, value in _read_settings(path).items():
            settings[key] = _merged(settings.get(key), value)
    located = _locate(os.environ.get("FATBIN_CONDA_CHANNEL") or _CHANNEL, settings)
    locations = [os.path.expandvars(location).rstrip("/") for location in located]
    proxies = {str(scheme): str(url) for scheme, url in settings.get("proxy_servers", {}).items() if url}
    return CondaChannel(locations, proxies, _verification(settings))


def _settings_files() -> list[str]:
    paths = []
    for folder in map(_expand, _FOLDERS):
        paths += [f"{folder}/.condarc", f"{folder}/condarc"]
        paths += sorted(glob.glob(f"{glob.escape(folder)}/condarc.d/*.y*ml"))
    paths += [_expand("~/.mambarc"), _expand("$CONDARC")]
    return list(filter(os.path.isfile, paths))


def _expand(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path))


def _merged(earlier: Any, later: Any) -> Any:
    """As in conda, the lists and mappings of several files add up."""
    if isinstance(later, list):
        return later + (earlier or [])
    if isinstance(later, dict):
        return (earlier or {}) | later
    return later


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


def _locate(channel: str, settings: dict[str, Any]) -> list[str]:
    """`channel` is a name, or else a location already."""
    if "/" in channel or (channel != _CHANNEL and os.path.isdir(channel)):
        return [channel]
    if mirrors := settings.get("mirrored_channels", {}).get(channel):
        return list(map(str, mirrors)) if isinstance(mirrors, list) else [str(mirrors)]
    if listed := [url for url in map(str, settings.get("channels", ())) if url.rstrip("/").endswith(f"/{channel}")]:
        return listed
    alias = os.environ.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")
    if server := settings.get("custom_channels", {}).get(channel) or alias:
        return [f"{str(server).rstrip('/')}/{channel}"]
    # With no setting, the channel is where the package-url standard says that its packages lie.
    any_package = get_download_url(f"pkg:conda/any@1?channel={channel}&subdir=noarch&type=conda")
    return [str(any_package).partition("/noarch/")[0]]


def _verification(settings: dict[str, Any]) -> bool | str:
    """Unless a setting says otherwise, we trust what the system does, which is where a site adds its own authority."""
    setting = settings.get("ssl_verify", True)
    if str(setting).lower() == "false":
        return False
    if str(setting).lower() not in ("true", "truststore"):
        return os.path.expanduser(str(setting))
    return os.environ.get("REQUESTS_CA_BUNDLE") or ssl.get_default_verify_paths().cafile or True
