"""Contexts that the rest of the program resets or destroys."""

import ctypes
from ctypes import byref, c_void_p

import pytest

import dispatch
from tests.hardware.machines import ASSORTED, runs_anywhere
from tests.support import raw_driver


def filled(value):
    kernel, x = dispatch.load(ASSORTED).kernel("fill"), dispatch.zeros(2, "i4")
    kernel.launch(x, value, grid=1, block=2)
    assert x.to_host().tolist() == [value] * 2
    return kernel, x


def assert_gone(use):
    with pytest.raises(dispatch.DriverError, match="reset or destroyed") as caught:
        use()
    assert caught.value.code == 709


@runs_anywhere
@pytest.mark.parametrize("caller", ["has no context", "has it current", "retains it again"])
def test_a_reset(gpu, caller):
    if caller != "has no context":
        raw_driver.start()
    old_kernel, old = filled(1)
    assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxReset_v2(0) == 0
    if caller == "retains it again":
        raw_driver.start()
    kernel, new = filled(2)
    assert_gone(old.to_host)
    assert_gone(lambda: old_kernel.launch(new, 3, grid=1, block=2))
    with pytest.raises(dispatch.ArgumentError, match="was freed when its context was reset"):
        kernel.launch(old, 3, grid=1, block=2)
    old = old_kernel = None  # Their handles may by now be those of the new array and module.
    kernel.launch(new, 4, grid=1, block=1)
    assert new.to_host().tolist() == [4, 2]


@runs_anywhere
def test_arrays_recorded_before_a_reset_do_not_block_a_replay(gpu, here):
    with dispatch.record("recordings", limit=None) as files:
        old = filled(1)
        assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxReset_v2(0) == 0
        del old
        filled(2)
    assert dispatch.replay_recording(files[1]).equal


@runs_anywhere
@pytest.mark.parametrize("used_again", [False, True])
def test_a_destroyed_context_is_never_pushed(gpu, used_again, capfd):
    cuda, own = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(byref(own), 0, 0) == 0
    kernel, x = filled(1)
    assert cuda.cuCtxDestroy_v2(own) == 0
    if used_again:
        assert_gone(lambda: kernel.launch(x, 3, grid=1, block=2))
    kernel = x = None
    filled(2)
    assert capfd.readouterr().err == ""  # The virtual driver reports a use of that handle. A real one may crash.
