"""The C loader, compiled into a library and called through ctypes."""

import ctypes
import tempfile
from ctypes import byref, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

import dispatch
from tests.support.peers import run, system_tool

IMPLEMENTATION = '#define FATBIN_LOADER_IMPLEMENTATION\n#include "fatbin_loader.h"\n'


class Report(ctypes.Structure):
    _fields_ = (("target", ctypes.c_char * 16), ("message", ctypes.c_char * 1024))


class Answer(NamedTuple):
    status: int
    target: str
    message: str
    #: The module's handle, or the image.
    value: object = None


class Loader:
    def __init__(self, path):
        self.library = ctypes.CDLL(path)

    def _call(self, name, data, *arguments):
        report, data = Report(), bytes(data)
        status = self.library[name](data, c_size_t(len(data)), *arguments, byref(report))
        return Answer(status, report.target.decode(), report.message.decode())

    def select(self, data, gpu):
        return self._call("fatbin_select", data, *_numbers(gpu))

    def select_device(self, data, ordinal):
        return self._call("fatbin_select_device", data, ordinal)

    def extract(self, data, gpu):
        image, size = c_void_p(), c_size_t()
        answer = self._call("fatbin_extract", data, *_numbers(gpu), byref(image), byref(size))
        content = ctypes.string_at(image, size.value) if image else None
        ctypes.CDLL(None).free(image)
        return answer._replace(value=content)

    def load(self, data):
        module = c_void_p()
        return self._call("fatbin_load", data, byref(module))._replace(value=module)


def _numbers(gpu):
    return gpu.capability.number, gpu.driver.cuda.major * 1000 + gpu.driver.cuda.minor * 10


@cache
def c_loader(source=IMPLEMENTATION):
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", "-shared", "-fPIC", f"-I{dispatch.get_include()}", "-xc", "-", "-ldl", "-lpthread"]
        run(system_tool("cc"), *flags, "-o", f"{folder}/loader.so", input=source)
        return Loader(f"{folder}/loader.so")
