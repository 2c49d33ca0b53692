"""One source from both compilers, and the ways in which their kernels differ."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import dispatch
import fatbin
from fatbin.formats.device.demangle import plain_name
from fatbin.targets.status import Status
from tests.support.contraction import contract
from tests.support.idioms import THREADS, results_of
from tests.support.making import cli
from tests.support.peers import cuda_13, nvcc, run
from tests.support.sass import disassemble
from tests.support.virtual import in_child


class Compiled(NamedTuple):
    cubin: bytes
    ptx: str

    @property
    def sass(self):
        """By readable name, because the compilers mangle a static kernel differently."""
        return {plain_name(name): code for name, code in disassemble(self.cubin).items()}


class Pair(NamedTuple):
    ours: Compiled
    theirs: Compiled
    #: Our kernels, with their parameters' types.
    kernels: tuple


def by_fatbin(source, arch, *flags, timeout=300):
    """Through the command line, which takes nvcc's flags."""
    with tempfile.TemporaryDirectory() as folder:
        targets = f"-arch={arch}", f"--ptx={arch.replace('sm', 'compute')}"
        cli("build", source, *targets, *flags, "-o", f"{folder}/k.fatbin", timeout=timeout)
        return fatbin.Bundle(Path(folder, "k.fatbin").read_bytes())


def by_nvcc(source, arch, *flags, timeout=300):
    with tempfile.TemporaryDirectory() as folder:
        keep = ["--keep", "--keep-dir", folder]
        nvcc("-cubin", f"-arch={arch}", *flags, *keep, source, "-o", f"{folder}/output", timeout=timeout)
        return Compiled(Path(folder, "output").read_bytes(), next(Path(folder).glob("*.ptx")).read_text())


def by_both(source, arch, *flags, fatbin_flags=(), nvcc_flags=()):
    cubin, ptx = by_fatbin(source, arch, *flags, *fatbin_flags).images
    return Pair(Compiled(cubin.read(), ptx.read().decode()), by_nvcc(source, arch, *flags, *nvcc_flags), cubin.kernels)


def with_nvccs_ptxas(pair, arch):
    """The pair with our PTX assembled as nvcc's is, which leaves only what the compilers themselves did."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.ptx").write_text(pair.ours.ptx)
        run(cuda_13("ptxas"), f"-arch={arch}", "k.ptx", "-o", "k.cubin", cwd=folder)
        return pair._replace(ours=pair.ours._replace(cubin=Path(folder, "k.cubin").read_bytes()))


def differences_in_code(pair, longest=1.25, slack=10):
    """What differs in each kernel that both have. Ours may have `longest` times nvcc's instructions, plus `slack`."""
    ours, theirs = pair.ours.sass, pair.theirs.sass
    found = {}
    for name in ours.keys() & theirs.keys():
        mine, peer = ours[name], theirs[name]
        if mine.atomics != peer.atomics:
            found[name, "atomics"] = mine.atomics, peer.atomics
        if mine.accesses != peer.accesses:
            found[name, "accesses"] = mine.accesses, peer.accesses
        if mine.uses_local_memory and not peer.uses_local_memory:
            found[name, "local memory"] = True, False
        if mine.uses_generic_addresses and not peer.uses_generic_addresses:
            found[name, "generic addresses"] = True, False
        if len(mine.opcodes) > longest * len(peer.opcodes) + slack:
            found[name, "instructions"] = len(mine.opcodes), len(peer.opcodes)
    return found


class Outcomes(NamedTuple):
    """The names of the kernels, by what came of running both compilers' PTX."""

    equal: set
    different: set
    #: The virtual GPU lacks an instruction that one of the two uses, or the kernel takes a struct.
    not_run: set


def run_both(pair, threads=None):
    """`threads` has the size of the block, by plain name, for each kernel that needs one of its own."""
    return in_child(_run_both, pair, threads or {}, gpus="h200@620")


def _run_both(pair, threads):
    modules = dispatch.load(pair.ours.ptx.encode()), dispatch.load(contract(pair.theirs.ptx).encode())
    outcomes = Outcomes(set(), set(), set())
    for kernel in pair.kernels:
        name = plain_name(kernel.name)
        if any(param.type == "bytes" for param in kernel.params):
            outcomes.not_run.add(name)
            continue
        block = threads.get(name, THREADS)
        try:
            ours, theirs = (
                [results_of(module.kernel(name), kernel.params, special, block) for special in (False, True)]
                for module in modules
            )
        except dispatch.DriverError as error:
            if error.code != Status.NOT_SUPPORTED:
                raise
            outcomes.not_run.add(name)
        else:
            (outcomes.equal if ours == theirs else outcomes.different).add(name)
    return outcomes
