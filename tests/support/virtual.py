"""The `vgpu` mark: run the test's body in a forked child that has loaded the virtual driver.

    @pytest.mark.vgpu("k40@470", faults=["cuInit=803"], env={"CUDA_FORCE_PTX_JIT": "1"})

With no GPU in the mark, the test's `gpu` parameter names it; the value "real" leaves the machine's own driver in place.
The parent never touches a driver, so each test gets a fresh one.
"""

import ctypes
import inspect
import os
import pickle
import signal
import sys
import traceback

import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "vgpu(gpus, env, **settings): run in a child process on this virtual GPU")


def in_child(function, *args, gpus, env=None, **settings):
    """Return `function(*args)` from a child process on the virtual `gpus`, or raise what it raised."""
    added = dict(env or {})
    if gpus != "real":
        from fatbin.vgpu.launcher import environment

        added.update(environment(gpus, **settings))
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(240)
            os.environ.update(added)
            if gpus != "real":
                ctypes.CDLL(f"{added['LD_LIBRARY_PATH'].split(':')[0]}/libcuda.so.1")
            outcome = "returned", function(*args)
        except pytest.skip.Exception as error:
            outcome = "skipped", str(error)
        except BaseException:
            outcome = "raised", traceback.format_exc()
        try:
            sys.stdout.flush()
            sys.stderr.flush()
            os.write(writer, len(data := pickle.dumps(outcome)).to_bytes(8, "little"))
            with open(writer, "wb") as pipe:
                pipe.write(data)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read(int.from_bytes(pipe.read(8), "little"))
    status = os.waitpid(child, 0)[1]
    if not data:
        pytest.fail(f"the child on {gpus} died with status {os.waitstatus_to_exitcode(status)}")
    how, value = pickle.loads(data)
    if how == "skipped":
        pytest.skip(value)
    if how == "raised":
        pytest.fail(f"on {gpus}:\n{value}", pytrace=False)
    return value


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    mark = pyfuncitem.get_closest_marker("vgpu")
    if not mark:
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    gpus = mark.args[0] if mark.args else pyfuncitem.funcargs["gpu"]
    settings = dict(mark.kwargs)
    if "trace" in arguments:
        settings["trace"] = arguments["trace"].path
    in_child(lambda: pyfuncitem.obj(**arguments), gpus=gpus, **settings)
    return True


class Trace:
    def __init__(self, path):
        self.path = path

    def count(self, call):
        return self.path.read_text().split().count(call)


@pytest.fixture
def trace(tmp_path):
    """The driver calls that a `vgpu` test has made so far."""
    return Trace(tmp_path / "trace")
