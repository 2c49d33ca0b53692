"""The folder's `nvlink`. A link of one module needs no linker: its PTX is assembled again, as a whole program.

No package has an nvlink for Kepler, and with -foffload-lto every link is of one module. Any other needs a real nvlink.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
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
from fatbin.targets.cubin_abi import FIRST_LLVM_WITH_NEW_ABI, LAST_CUDA_WITH_OLD_ABI, has_new_abi
from fatbin.targets.driver_version import Driver
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.target import Target
from fatbin.toolchain.ptxas import RELOCATABLE_OPTIONS, assemble
from fatbin.toolchain.resolver import MissingPartError
from fatbin.toolchain.toolkit import Toolkit

USAGE = "nvlink -o FILE -arch TARGET [-v] CUBIN..."
_VERBOSE = ("-v", "--verbose")
#: In a link of one module, these change nothing. ptxas was told of the debugging information.
_NO_EFFECT = ("-g", "--debug", "-m64", "--suppress-stack-size-warning", "-suppress-stack-size-warning")


class _CubinWithPtx(NamedTuple):
    """An input that the folder's ptxas wrote."""

    path: str
    cubin: Cubin
    ptx: StoredImage

    @property
    def is_openmp(self) -> bool:
        return any(name.startswith("__omp_offloading") for name in self.ptx.kernel_names)


def run(line: ToolLine, context: ToolContext) -> None:
    output = line.take_last("-o", "--output-file")
    target = line.take_target("-arch", "--arch")
    if not output or not target:
        raise line.error("it needs both -o FILE and -arch TARGET")
    files = list(filter(os.path.isfile, line.words))
    refuse_overwriting(output, files)
    modules = [module for module in map(_read_input, files) if module]
    for module in modules:
        if fit(module.cubin.target, target.capability) is Standing.REFUSED:
            raise line.error(f"{module.path} is for {module.cubin.target}, and not for {target}; compile it again")
    original_words = list(line.words)

    is_verbose = line.take_flag(*_VERBOSE)
    line.take_flag(*_NO_EFFECT)
    line.take_values("-L", "--library-path")
    rest = [word for word in line.words if not word.startswith("-L")]
    _refuse_missing_inputs(line, rest)
    is_single_module = len(modules) == 1 and rest == [modules[0].path]
    if is_single_module:
        write_file(output, _link_alone(modules[0], target, is_verbose, context))
        return
    needs_old_abi = any(module.is_openmp for module in modules) and not has_new_abi(target)
    toolkit = _toolkit_with_nvlink(modules, target, context, needs_old_abi=needs_old_abi)
    if toolkit is None:
        raise _no_nvlink(rest, target, needs_old_abi=needs_old_abi)
    _link_with_nvlink(toolkit, original_words, modules, target, output, context)


def _refuse_missing_inputs(line: ToolLine, words: Sequence[str]) -> None:
    """A word that follows a flag may be that flag's value. Any other has to be a file."""
    if not words:
        raise line.error("it needs a file to link")
    for before, word in pairwise(["", *words]):
        if not (word.startswith("-") or before.startswith("-") or os.path.isfile(word)):
            raise line.error(f"{word}: no such file")


def _read_input(path: str) -> _CubinWithPtx | None:
    data = read_file(path)
    if machine_of(data) != EM_CUDA:
        return None
    with reading(path):
        cubin = Cubin(data)
        ptx = read_trailer(data, cubin.length)
    return _CubinWithPtx(path, cubin, ptx) if ptx else None


def _link_alone(module: _CubinWithPtx, target: Target, is_verbose: bool, context: ToolContext) -> bytes:
    # ptxas refuses a function that is not defined, but would only warn of a variable, and give it zeros.
    if undefined := module.cubin.undefined_variables():
        raise CompileError(f"nvlink: undefined reference to {', '.join(map(demangle, undefined))} in {module.path}")
    if not has_new_abi(target):
        _fetch_ptxas_with_old_abi(target, context)
    options = [word for word in module.ptx.options.split() if word not in (*RELOCATABLE_OPTIONS, *_VERBOSE)]
    assembled = context.assemble(module.ptx, target, [*options, "-v"] if is_verbose else options, module.path)
    context.report(assembled.log)
    if module.is_openmp and not has_new_abi(target) and has_new_abi(target, Cubin(assembled.cubin).toolkit):
        context.progress.diagnostic(
            f"nvlink: warning: before LLVM {FIRST_LLVM_WITH_NEW_ABI}, OpenMP's plugin misreads this {target} cubin, "
            f"since no ptxas of CUDA {LAST_CUDA_WITH_OLD_ABI} or older made it; `fatbin toolchain fetch` gets one"
        )
    return with_trailer(assembled.cubin, assembled.ptx)


def _fetch_ptxas_with_old_abi(target: Target, context: ToolContext) -> None:
    """Otherwise an installed CUDA 13 would serve, whose cubins most OpenMP plugins misread."""
    with suppress(MissingPartError):
        context.toolchain.assemblers(target, drivers=[Driver.for_cuda(LAST_CUDA_WITH_OLD_ABI)])


def _link_with_nvlink(
    toolkit: Toolkit,
    words: Sequence[str],
    modules: Sequence[_CubinWithPtx],
    target: Target,
    output: str,
    context: ToolContext,
) -> None:
    """nvlink takes only its own release's cubins for certain, so the ptxas beside it makes them again."""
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
    if any(module.is_openmp for module in modules):
        context.progress.note(f"the {target} image has no PTX for `fatbin retarget`; -foffload-lto would give it some")


def _toolkit_with_nvlink(
    modules: Sequence[_CubinWithPtx], target: Target, context: ToolContext, *, needs_old_abi: bool
) -> Toolkit | None:
    """`needs_old_abi` asks for one whose cubins every OpenMP plugin reads."""
    for toolkit in context.toolchain.available():
        knows_the_ptx = all(module.ptx.ptx_isa and module.ptx.ptx_isa <= toolkit.ptx_isa for module in modules)
        is_too_new = needs_old_abi and has_new_abi(target, toolkit.version)
        if toolkit.builds(target) and knows_the_ptx and not is_too_new and os.access(toolkit.nvlink, os.X_OK):
            return toolkit
    return None


def _no_nvlink(words: Sequence[str], target: Target, *, needs_old_abi: bool) -> ToolchainError:
    """`words` are the inputs, and the flags that a link of one module does not take."""
    files = list(filter(os.path.isfile, words))
    flags = " ".join(word for word in words if word not in files)
    if len(files) > 1:
        link, fix = "of several modules", "Compile and link with -foffload-lto, which needs none"
    elif flags:
        link, fix = f"with {flags}", f"Leave out {flags}"
    else:
        link, fix = f"of {files[0]}, which has no PTX,", "Assemble it with this folder's ptxas"
    release = f" of CUDA {LAST_CUDA_WITH_OLD_ABI} or older" if needs_old_abi else ""
    return ToolchainError(f"a link {link} for {target} needs NVIDIA's nvlink{release}, and none is installed. {fix}")
