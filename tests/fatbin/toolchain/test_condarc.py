"""Where conda packages come from, under the user's own settings."""

import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from fatbin import ToolchainError
from fatbin.toolchain import conda
from fatbin.toolchain.condarc import conda_forge

pytestmark = pytest.mark.pure

MIRROR = "https://mirror.example/conda"


@pytest.fixture(autouse=True)
def home(here, monkeypatch):
    for name in [name for name in os.environ if "CONDA" in name or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(here))


@pytest.fixture
def server(here):
    (here / "served/conda-forge/noarch").mkdir(parents=True)
    (here / "served/conda-forge/noarch/a.conda").write_bytes(b"package")
    handler = partial(SimpleHTTPRequestHandler, directory=here / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "settings",
    [
        f"channel_alias: {MIRROR}/",
        f"custom_channels:\r\n  conda-forge: {MIRROR}  # The site's\r\n",
        f"channels:\n  - defaults\n  - {MIRROR}/conda-forge/\n",
        f"channel_alias: https://other.example\nmirrored_channels:\n  conda-forge: [{MIRROR}/conda-forge]",
    ],
)
def test_each_way_to_name_a_mirror(settings, encoding):
    Path(".condarc").write_bytes(settings.encode(encoding))
    assert conda_forge().locations == [f"{MIRROR}/conda-forge"]


def test_the_variables_win_over_the_home_folder(monkeypatch):
    Path(".condarc").write_text(
        "channel_alias: https://home.example\nssl_verify: site.pem\nproxy_servers: {https: p, http: }"
    )
    Path("named").write_text(f"channel_alias: {MIRROR}")
    monkeypatch.setenv("CONDARC", "named")
    assert conda_forge() == ([f"{MIRROR}/conda-forge"], {"https": "p"}, "site.pem")
    os.mkdir("folder")
    for location in ("/srv/channel", "folder"):
        monkeypatch.setenv("FATBIN_CONDA_CHANNEL", location)
        assert conda_forge().locations == [location]


def test_the_lists_of_several_files_add_up():
    os.makedirs(".conda/condarc.d")
    Path(".conda/condarc.d/site.yaml").write_text(f"channels: [{MIRROR}/conda-forge]")
    Path(".condarc").write_text("channels: [defaults]")
    assert conda_forge().locations == [f"{MIRROR}/conda-forge"]


@pytest.mark.parametrize("order", ["lacking conda-forge", "conda-forge lacking"])
def test_each_mirror_is_tried_in_turn(order, server, here):
    mirrors = ", ".join(f"http://{server}/{name}" for name in order.split())
    Path(".condarc").write_text(f"mirrored_channels:\n  conda-forge: [{mirrors}]")
    conda.download(["noarch/a.conda"], here)
    assert Path("a.conda").read_bytes() == b"package"


@pytest.mark.parametrize(
    ("settings", "message"),
    [("channels: [", "not valid YAML"), ("- conda-forge", "holds no conda settings"), ("channels: 3", "wrong kind")],
)
def test_a_wrong_file_is_named(settings, message):
    Path(".condarc").write_text(settings)
    with pytest.raises(ToolchainError, match=rf"\.condarc.* {message}"):
        conda_forge()


def test_a_package_comes_from_the_mirror_and_a_failure_shows_no_password(server, here):
    Path(".condarc").write_text(f"channel_alias: http://user:hunter2@{server}")
    conda.download(["noarch/a.conda"], here)
    assert Path("a.conda").read_bytes() == b"package"
    with pytest.raises(ToolchainError, match="404") as raised:
        conda.download(["noarch/b.conda"], here)
    assert "hunter2" not in str(raised.value)
