"""The package as users get it. .ci/installs goes further, with new environments and other Pythons."""

import json
import sys
import zipfile

from tests.support.making import ROOT, saxpy
from tests.support.peers import run

#: Stops the program at any attempt to start a tool, open a socket or load the driver.
ALONE = """
import runpy, sys
def watch(event, details):
    assert not event.startswith(("subprocess.", "os.exec", "os.posix_spawn", "socket.")), event
    assert event != "ctypes.dlopen" or "cuda" not in str(details)
    assert event != "import" or details[0].split(".")[0] not in ("cuda", "lief", "requests"), details[0]
sys.addaudithook(watch)
import fatbin
assert "/installed/" in fatbin.__file__
runpy.run_module("fatbin", run_name="__main__")
"""


def test_the_wheel_is_whole_and_checks_with_no_compiler_driver_or_network(here):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    with zipfile.ZipFile(next(here.glob("*.whl"))) as wheel:
        wheel.extractall("installed")
        names = wheel.namelist()
    files = [path for package in ("fatbin", "dispatch") for path in (ROOT / package).rglob("*") if path.is_file()]
    expected = {str(path.relative_to(ROOT)) for path in files if "__pycache__" not in path.parts}
    assert {"fatbin/py.typed", "dispatch/py.typed", "dispatch/include/fatbin_loader.h"} <= expected <= set(names)
    assert any(name.endswith("share/cmake/fatbin/fatbin-config.cmake") for name in names)

    saxpy().save("saxpy.fatbin")
    command, env = [sys.executable, "-c", ALONE], {"PYTHONPATH": str(here / "installed"), "PATH": ""}
    assert "saxpy(int, float" in run(*command, "inspect", "saxpy.fatbin", "--kernels", env=env).stdout
    results = json.loads(run(*command, "check", "saxpy.fatbin", "--gpu", "k40,h100", "--json", env=env).stdout)
    assert [result["verdict"] for result in results["results"]] == ["native", "jit"]
