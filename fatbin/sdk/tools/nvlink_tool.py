"""The folder's `nvlink`. A link of one module needs no linker: its PTX is assembled again, as a whole program.

No package has an nvlink for Kepler, and with -foffload-lto every link is of one module. Any other needs a real nvlink.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fatbin.errors import CompileError, ToolchainError, reading
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.demangle import demangle
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.ptx_trailer import read_trailer, with_trailer
from fatbin.formats.elf import EM_CUDA, machine_of
from fatbin.sdk.tools.tool_context import ToolContext
from fatbin.sdk.tools.tool_line import ToolLine
from fatbin.support.files import read_file, refuse_overwriting, write_file
from fatbin.targets.driver_version import Driver
from fatbin.targets.openmp import LAST_CUDA_WITH_OLD_ABI, has_new_abi
from fatbin.targets.target import Target
from fatbin.toolchain.ptxas import RELOCATABLE_OPTIONS, assemble
from fatbin.toolchain.resolver import MissingPartError
from fatbin.toolchain.toolkit import Toolkit

_VERBOSE = ("-v", "--verbose")
#: In a link of one module, these change nothing. ptxas was told of the debugging information.
_NO_EFFECT = ("-g", "--debug", "-m64", "--suppress-stack-size-warning", "-suppress-stack-size-warning")


class _LinkInput(NamedTuple):
    """An input that the folder's ptxas wrote."""

    path: str
    cubin: Cubin
    ptx: StoredImage


def run(line: ToolLine, context: ToolContext) -> None:
    output = line.take_last("-o", "--output-file")
    target = line.take_target("-arch", "--arch")
    if not output or not target:
        raise line.error("it needs both -o FILE and -arch TARGET")
    files = list(filter(os.path.isfile, line.words))
    refuse_overwriting(output, files)
    modules = [module for module in map(_read_input, files) if module]
    words = list(line.words)

    is_verbose = line.take_flag(*_VERBOSE)
    line.take_flag(*_NO_EFFECT)
    line.take_values("-L", "--library-path")
    if len(modules) == 1 and [word for word in line.words if not word.startswith("-L")] == [modules[0].path]:
        write_file(output, _link_alone(modules[0], target, is_verbose, context))
    else:
        _link_with_nvlink(words, modules, target, output, context)


def _read_input(path: str) -> _LinkInput | None:
    data = read_file(path)
    if machine_of(data) != EM_CUDA:
        return None
    with reading(path):
        cubin = Cubin(data)
        ptx = read_trailer(data, cubin.length)
    return _LinkInput(path, cubin, ptx) if ptx else None


def _link_alone(module: _LinkInput, target: Target, is_verbose: bool, context: ToolContext) -> bytes:
    # ptxas refuses a function that is not defined, but would only warn of a variable, and give it zeros.
    if undefined := module.cubin.undefined_variables():
        raise CompileError(f"nvlink: undefined reference to {', '.join(map(demangle, undefined))} in {module.path}")
    if not has_new_abi(target):
        _fetch_ptxas_with_old_abi(target, context)
    options = [word for word in module.ptx.options.split() if word not in (*RELOCATABLE_OPTIONS, *_VERBOSE)]
    assembled = context.assemble(module.ptx, target, [*options, "-v"] if is_verbose else options, module.path)
    context.report(assembled.log)
    return with_trailer(assembled.cubin, assembled.ptx)


def _fetch_ptxas_with_old_abi(target: Target, context: ToolContext) -> None:
    """Otherwise an installed CUDA 13 would serve, whose cubins most OpenMP plugins misread."""
    with suppress(MissingPartError):
        context.toolchain.assemblers(target, drivers=[Driver.for_cuda(LAST_CUDA_WITH_OLD_ABI)])


def _link_with_nvlink(
    words: Sequence[str], modules: Sequence[_LinkInput], target: Target, output: str, context: ToolContext
) -> None:
    """nvlink takes only its own release's cubins for certain, so the ptxas beside it makes them again."""
    is_openmp = any(name.startswith("__omp_offloading") for item in modules for name in item.ptx.kernel_names)
    toolkit = _toolkit_with_nvlink(modules, target, context, old_abi=is_openmp and not has_new_abi(target))
    runner = context.toolchain.runner
    with runner.scratch() as folder:
        remade = {}
        for number, module in enumerate(modules):
            options = [word for word in module.ptx.options.split() if word not in _VERBOSE]
            assembly = assemble(toolkit, module.ptx.read(), target, options, runner, context.cache)
            if not assembly.cubin:
                raise CompileError(f"ptxas {toolkit.release} refuses the PTX of {module.path}:\n{assembly.log}")
            remade[module.path] = f"{folder}/{number}/{os.path.basename(module.path)}"
            write_file(remade[module.path], assembly.cubin)
        inputs = [remade.get(word, word) for word in words]
        finished = runner.run([toolkit.nvlink, "-o", output, "-arch", str(target), *inputs])
    log = finished.output.decode("utf-8", "replace") + finished.log
    if not finished.ok:
        raise CompileError(f"{toolkit.nvlink} failed:\n{log.rstrip()}")
    context.report(log)
    if is_openmp:
        context.progress.note(f"the {target} image has no PTX for `fatbin retarget`; -foffload-lto would give it some")


def _toolkit_with_nvlink(
    modules: Sequence[_LinkInput], target: Target, context: ToolContext, *, old_abi: bool
) -> Toolkit:
    """`old_abi` asks for one whose cubins every OpenMP plugin reads."""
    for toolkit in context.toolchain.available():
        knows_the_ptx = all(module.ptx.ptx_isa and module.ptx.ptx_isa <= toolkit.ptx_isa for module in modules)
        is_too_new = old_abi and has_new_abi(target, toolkit.version)
        if toolkit.builds(target) and knows_the_ptx and not is_too_new and os.access(toolkit.nvlink, os.X_OK):
            return toolkit
    release = f" of CUDA {LAST_CUDA_WITH_OLD_ABI} or older" if old_abi else ""
    raise ToolchainError(
        f"a link of several modules for {target} needs NVIDIA's nvlink{release}, and none is installed. "
        "Compile and link with -foffload-lto, which needs none"
    )
