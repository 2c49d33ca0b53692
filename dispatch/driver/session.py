"""Opening the driver, once a process, and turning its status codes into errors that say what to do."""

from __future__ import annotations

import ctypes
import os
import threading
from contextlib import suppress
from typing import Any

from dispatch.driver.by_name import CtypesBinding
from dispatch.driver.calls import Binding, Function
from dispatch.driver.cuda_python import CudaPython
from dispatch.errors import DriverError, NoDeviceError
from fatbin.targets.status import Status
from fatbin.targets.target import Version

#: Never libcuda.so, which is often the toolkit's stub.
LIBRARY = "libcuda.so.1"

#: cuda-python does not suit these.
_ALWAYS_BY_NAME = (
    "cuEventElapsedTime",  # Since 13 it wants cuEventElapsedTime_v2, of driver 570, and raises on an older one.
    "cuLinkCreate",  # It takes only the targets that it knows, and the driver may know newer ones.
    "cuLinkAddData",
    "cuLinkComplete",
    "cuLinkDestroy",
    "cuModuleLoadDataEx",  # It shares the linker's arrays of options.
    "cuThreadExchangeStreamCaptureMode",  # Its one argument is both an input and an output.
)

_FORKED = (
    "this process was forked after its parent had started CUDA, and a child cannot use the parent's driver. "
    "Start workers with multiprocessing's 'spawn' method, or fork before the first use of the GPU"
)
_INIT_FAULTS: dict[int, str] = {
    Status.NOT_INITIALIZED: f"the driver would not start. Most often {_FORKED}",
    Status.STUB_LIBRARY: "it is the toolkit's stub, which is only for linking. Take its folder out of LD_LIBRARY_PATH",
    Status.NO_DEVICE: (
        "it sees no GPU. Check CUDA_VISIBLE_DEVICES and nvidia-smi, and in a container, that it was given the GPUs"
    ),
    Status.SYSTEM_NOT_READY: (
        "the GPUs are not ready. On a machine with NVSwitches, such as an HGX or DGX, start nvidia-fabricmanager, "
        "in the same version as the driver, and wait until `nvidia-smi -q` shows the fabric's state as Completed"
    ),
    Status.SYSTEM_DRIVER_MISMATCH: (
        "it does not match the kernel's NVIDIA module. Reboot after a driver upgrade, or remove the stale library"
    ),
    Status.COMPAT_NOT_SUPPORTED_ON_DEVICE: (
        "it is a forward-compatibility library, which only data-centre GPUs support. Remove the cuda-compat package"
    ),
}


def forked_error() -> NoDeviceError:
    return NoDeviceError(_FORKED, Status.NOT_INITIALIZED)


class _DlInfo(ctypes.Structure):
    _fields_ = (("file", ctypes.c_char_p), *((name, ctypes.c_void_p) for name in ("base", "symbol", "address")))


class Session:
    """The loaded driver. Nothing but `version` works before `start`."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL(LIBRARY)
            info = _DlInfo()
            ctypes.CDLL("libdl.so.2").dladdr(self._library.cuInit, ctypes.byref(info))
        except (OSError, AttributeError) as error:
            # The dynamic loader names a library that it found by its whole path, and one that it did not as asked.
            if not str(error).startswith(f"{LIBRARY}:"):
                raise NoDeviceError(
                    f"the NVIDIA driver is broken: {error}. Install it again", Status.NOT_INITIALIZED
                ) from None
            raise NoDeviceError(
                f"no NVIDIA driver: {error}. Install one, or try a virtual GPU: fatbin vgpu --gpu a100 -- COMMAND"
            ) from None
        self.path = os.fsdecode(info.file)
        self.binding: Binding = CtypesBinding(self._library)
        self.forked = False
        self._functions: dict[str, Function] = {}

    def start(self) -> None:
        """Initialise the driver, and move to cuda-python if it can talk to this one."""
        (status,) = self.function("cuInit")(0)
        if status:
            cause = _INIT_FAULTS.get(status, "it would not start. Check nvidia-smi")
            raise NoDeviceError(f"cannot use {self.path} ({self.error_name(status)}): {cause}", status)
        if hasattr(self._library, "cuGetProcAddress_v2"):
            with suppress(ImportError):  # A broken install of it need not stop a load.
                by_name = {name: self.function(name) for name in _ALWAYS_BY_NAME}
                self.binding = CudaPython()
                self._functions = by_name

    @property
    def version(self) -> Version:
        number = self.get("cuDriverGetVersion")
        return Version(number // 1000, number % 1000 // 10)

    def function(self, name: str) -> Function:
        """For callers that want the status: it returns that, then the outputs."""
        if self.forked:
            raise forked_error()
        if name not in self._functions:
            self._functions[name] = self.binding.bind(name)
        return self._functions[name]

    def call(self, name: str, *inputs: object) -> list[Any]:
        status, *outputs = self.function(name)(*inputs)
        if status:
            raise self.error(name, status)
        return outputs

    def get(self, name: str, *inputs: object) -> int:
        """Call a function that has one output."""
        return int(self.call(name, *inputs)[0])

    def error(self, doing: str, status: int) -> DriverError:
        name = self.error_name(status)
        words = self._ask_about("cuGetErrorString", status)
        details = f": {words}" if words and words not in name else ""
        return DriverError(f"{doing} failed ({name}){details}", int(status))

    def error_name(self, status: int) -> str:
        name = self._ask_about("cuGetErrorName", status)
        return f"{name}, {int(status)}" if name else f"error {int(status)}"

    def _ask_about(self, function: str, status: int) -> str:
        text = ctypes.c_char_p()
        if hasattr(self._library, function):
            self._library[function](int(status), ctypes.byref(text))
        return (text.value or b"").decode("utf-8", "replace")


_lock = threading.Lock()
_session: Session | None = None


def session() -> Session:
    """The started driver. A failure is not remembered: the next call tries again."""
    global _session
    if _session is None:
        with _lock:
            if _session is None:
                fresh = Session()
                fresh.start()
                _session = fresh
    return _session


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    if _session:
        _session.forked = True


os.register_at_fork(after_in_child=_after_fork)
