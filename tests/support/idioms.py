"""Running a kernel on seeded data that suits its parameters, as fixtures/idioms/idiom.h describes."""

import re

import numpy as np

import dispatch

THREADS = 128
BYTES = 1 << 16
SCALAR = 37
_SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-40, -1e-40, 1e-20, 88.0, -104.0, 1e10, 3e38, np.inf, -np.inf, np.nan]


def element_type(declared):
    """The floating-point type that a pointer leads to, or None for integers."""
    for pattern, name in (("double", "f8"), ("bfloat", "bf16"), ("half", "f2"), ("float|Matrix|Quad|Vec", "f4")):
        if re.search(pattern, declared):
            return name
    return None


def data_for(declared, random, special):
    """With `special`, zeros, denormals, infinities and NaN are strewn among the numbers."""
    kind = element_type(declared)
    if kind is None:
        return random.integers(0, 256, BYTES, np.uint8)
    numbers = random.normal(0, 2, BYTES // 2)
    if special:
        places = random.random(numbers.size) < 0.25
        numbers[places] = random.choice(_SPECIAL, places.sum())
    with np.errstate(over="ignore"):
        if kind == "bf16":
            return (numbers.astype("f4").view("u4") >> 16).astype("u2").view(np.uint8)
        return numbers.astype(kind).view(np.uint8)[:BYTES]


def arguments_for(params, special=False):
    random = np.random.default_rng(13)
    return [
        dispatch.to_device(data_for(param.declared, random, special)) if param.type == "ptr" else SCALAR
        for param in params
    ]


def launch(kernel, arguments, blocks=1, threads=THREADS):
    addresses = [item.pointer if isinstance(item, dispatch.DeviceArray) else item for item in arguments]
    kernel.launch(*addresses, grid=blocks, block=threads, shared=4 * threads)


def results_of(kernel, params, special=False, threads=THREADS):
    """The bits behind each pointer after one launch. All NaNs count as one, as they do to a GPU."""
    arguments = arguments_for(params, special)
    launch(kernel, arguments, threads=threads)
    results = []
    for param, argument in zip(params, arguments, strict=True):
        if param.type == "ptr":
            memory = argument.to_host()
            if (kind := element_type(param.declared)) in ("f2", "f4", "f8"):
                memory.view(kind)[np.isnan(memory.view(kind))] = np.nan
            results.append(memory.tobytes())
    return results
