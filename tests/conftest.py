"""Every run starts with an empty build cache. The toolchain and NVIDIA's tools are fetched once and kept."""

import os
import shutil
import signal
import tempfile

import pytest

pytest_plugins = ["tests.support.openmp", "tests.support.virtual"]
pytest.register_assert_rewrite("tests.support")


def hardware_only(config):
    """`pytest -m gpu` has to run on a machine with nothing but the package, pytest and a driver."""
    return config.getoption("markexpr").split()[:1] == ["gpu"]


def pytest_ignore_collect(collection_path, config):
    if hardware_only(config) and collection_path.is_file() and collection_path.parent.name != "hardware":
        return True
    return None


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not hardware_only(config):
        from hypothesis import HealthCheck, settings

        quiet = list(HealthCheck)
        settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=quiet)
        settings.load_profile("seeded")
    if hasattr(config, "workerinput"):  # An xdist worker inherits all of this.
        return
    scratch = tempfile.mkdtemp(prefix="fatbin-tests-")
    config.add_cleanup(lambda: shutil.rmtree(scratch, ignore_errors=True))
    kept = ("FATBIN_TOOLCHAIN_DIR", "FATBIN_VGPU_")  # The GPU tests may run under `fatbin vgpu`.
    for name in [name for name in os.environ if name.startswith("FATBIN_") and not name.startswith(kept)]:
        del os.environ[name]
    os.environ["FATBIN_CACHE_DIR"] = f"{scratch}/cache"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The tests start hundreds of interpreters.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Or each of them would spin a thread on every core as NumPy starts.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Fetch the whole toolchain before the first test that needs any, so that no result depends on the tests' order."""
    if not item.get_closest_marker("pure") and not hardware_only(item.config):
        from tests.support.making import fetch_toolchain

        fetch_toolchain()


@pytest.fixture(autouse=True)
def _pure_tests_have_no_tools(request, monkeypatch):
    if request.node.get_closest_marker("pure"):
        for name in ("FATBIN_TOOLCHAIN_DIR", "CUDA_HOME"):
            monkeypatch.setenv(name, "/nonexistent")
        monkeypatch.setenv("FATBIN_OFFLINE", "1")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Work in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
