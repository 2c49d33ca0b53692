"""What to do about a GPU that is badly served, as values that `str` puts into words.

`advise` chooses the remedy for a bundle that fails to load. `fatbin/audit/remedies.py` chooses one for `check`.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from fatbin.targets.cubin_abi import FIRST_LLVM_WITH_NEW_ABI
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Candidate, Judgement, Refusal
from fatbin.targets.status import Status
from fatbin.targets.target import Target, Version

#: For the errors with which a driver says that it compiles no PTX at all.
JIT_FIXES: dict[int, str] = {
    Status.JIT_COMPILER_NOT_FOUND: (
        "Install the driver's libnvidia-ptxjitcompiler (a container needs the `compute` capability)"
    ),
    Status.JIT_COMPILATION_DISABLED: "Unset CUDA_DISABLE_PTX_JIT",
}

#: Past this many cubins, advice names the target to add, and not the whole list.
_MOST_TARGETS_LISTED = 5
#: `build --cuda` takes no older toolkit.
_OLDEST_CUDA_MAJOR = 11


class Remedy(Enum):
    """What to do. `_WORDS` has a template for each, which `Advice.__str__` fills in."""

    REBUILD = auto()
    REBUILD_WITH_PTX = auto()
    REBUILD_WITH_OLDER_CUDA = auto()
    ADD_TARGET = auto()
    ADD_TARGET_OR_PTX = auto()
    ADD_TARGET_OR_RETARGET = auto()
    ALLOW_CUBINS = auto()
    ALLOW_JIT = auto()
    RESTORE_JIT = auto()
    USE_OUR_LOADER = auto()
    PACK_WITH_LZ4 = auto()
    LINK = auto()
    UPDATE_DRIVER = auto()
    INSTALL_LAST_DRIVER = auto()
    REPLACE_DAMAGED_FILE = auto()
    CHECK_PATH = auto()
    FIND_KERNELS = auto()
    REBUILD_FOR_DRIVER = auto()
    REBUILD_WITH_LZ4 = auto()
    REBUILD_AND_INSTALL_DRIVER = auto()
    ADD_TARGET_FOR_DRIVER = auto()
    ADD_TARGET_WITH_OLD_NVCC = auto()
    ADD_PTX = auto()
    DEFINE_KERNELS = auto()
    PRUNE_AGAIN = auto()
    SAVE_AS_ASCII = auto()
    USE_ARM_BUILD = auto()
    USE_OLDER_RUNTIME = auto()
    USE_OTHER_RELEASE = auto()
    CHECK_UNSTRIPPED = auto()
    DEVICE_LINK = auto()
    RETARGET = auto()
    LOWER_TARGET = auto()
    ADD_OFFLOAD_ARCH = auto()
    USE_NEWER_LLVM = auto()
    REBUILD_THROUGH_FOLDER = auto()


_WORDS = {
    Remedy.REBUILD: "Rebuild with {build}",
    Remedy.REBUILD_WITH_PTX: "Rebuild with {build} and PTX",
    Remedy.REBUILD_WITH_OLDER_CUDA: "Rebuild {targets} with CUDA {cuda} (--cuda {cuda})",
    Remedy.ADD_TARGET: "Add {targets} to the build",
    Remedy.ADD_TARGET_OR_PTX: "Add {targets} to the build, or {ptx}",
    Remedy.ADD_TARGET_OR_RETARGET: "Add {targets} to the build, or run `fatbin retarget --gpu {gpus} {file} -o new/`",
    Remedy.ALLOW_CUBINS: "Unset CUDA_FORCE_PTX_JIT, or rebuild with {build} and PTX (the default)",
    Remedy.ALLOW_JIT: "Unset CUDA_DISABLE_PTX_JIT, or rebuild with {build} and PTX (the default)",
    Remedy.RESTORE_JIT: "{jit_fix}, or rebuild with {build}",
    Remedy.USE_OUR_LOADER: "Load it with dispatch or fatbin_loader.h, or pack it again with --compress lz4",
    Remedy.PACK_WITH_LZ4: "Pack it again with --compress lz4",
    Remedy.LINK: "This is relocatable code: link it, and check the program or library",
    Remedy.UPDATE_DRIVER: "Update the driver to {driver} or later",
    Remedy.INSTALL_LAST_DRIVER: "Install driver {driver}, its last",
    Remedy.REPLACE_DAMAGED_FILE: "The file is damaged: copy or build it again",
    Remedy.CHECK_PATH: "Check the path, and copy or build the file again",
    Remedy.FIND_KERNELS: "Check that this is the file that holds the CUDA kernels",
    Remedy.REBUILD_FOR_DRIVER: "Rebuild with {build} (with nvcc, {targets} needs CUDA {cuda} or older)",
    Remedy.REBUILD_WITH_LZ4: "Rebuild with {build} (with nvcc, use CUDA {cuda} or older, LZ4 and no --concat)",
    Remedy.REBUILD_AND_INSTALL_DRIVER: "It needs both driver {driver}, and a build with {targets} for that driver",
    Remedy.ADD_TARGET_FOR_DRIVER: "Build {targets} with CUDA {cuda} or older, in place of any newer cubin for it",
    Remedy.ADD_TARGET_WITH_OLD_NVCC: "Build {targets} with the nvcc of CUDA 10.2",
    Remedy.ADD_PTX: "Add {ptx} to the build",
    Remedy.DEFINE_KERNELS: "Define those kernels for {targets} too, or if they are not launched there, use --allow",
    Remedy.PRUNE_AGAIN: "Go back to the file from before it was pruned, and keep an image that suits {targets}",
    Remedy.SAVE_AS_ASCII: "Save the PTX as ASCII text, with no byte-order mark and with LF or CRLF line ends",
    Remedy.USE_ARM_BUILD: "Use a build for Linux on aarch64",
    Remedy.USE_OLDER_RUNTIME: "Use a build that is made with CUDA {cuda} or older, and has {targets}",
    Remedy.USE_OTHER_RELEASE: "Use a release of this NVIDIA library that is built for {targets}",
    Remedy.DEVICE_LINK: "Link it with nvcc, or add the object that nvcc -dlink makes",
    Remedy.CHECK_UNSTRIPPED: "Check the file from before it was stripped",
    Remedy.RETARGET: "Run `fatbin retarget --gpu {gpus} {file} -o new/`",
    Remedy.LOWER_TARGET: (
        "Run `fatbin retarget --lower-target --gpu {gpus} {file} -o new/`, "
        "or rebuild for {targets} with the toolkit folder of `fatbin sdk`"
    ),
    Remedy.ADD_OFFLOAD_ARCH: (
        "Rebuild with the toolkit folder of `fatbin sdk`, -foffload-lto, and {targets} in --offload-arch"
    ),
    Remedy.USE_NEWER_LLVM: f"Build it with LLVM {FIRST_LLVM_WITH_NEW_ABI} or later, and {{targets}} in --offload-arch",
    Remedy.REBUILD_THROUGH_FOLDER: "Rebuild for {oldest} alone, with the toolkit folder of `fatbin sdk {build}`",
}


@dataclass(frozen=True)
class Advice:
    """A remedy, and the values that its words need. Advice that differs only in `capabilities` can be given as one."""

    remedy: Remedy
    #: Those of the GPUs that the advice is for.
    capabilities: tuple[Version, ...] = ()
    #: The targets that the binary has, which a new build should keep.
    built: tuple[Target, ...] = ()
    ptx: Target | None = None
    cuda_major: int | None = None
    driver: Driver | None = None
    jit_error: int = Status.SUCCESS
    #: A driver that would make the remedy needless.
    newer_driver: Driver | None = None
    #: Whether a long target list is given whole, so that it can be pasted.
    lists_all: bool = False
    #: The file that a command is to be run on.
    file: str = ""

    def __str__(self) -> str:
        targets = [Target(False, capability.number) for capability in self.capabilities]
        at_driver = f"@{self.driver.version}" if self.driver else ""
        if self.lists_all or len(self.built) <= _MOST_TARGETS_LISTED:
            build = f"--arch {_comma_list(sorted({*self.built, *targets}))}"
        else:
            build = f"{_comma_list(targets)} added to the targets"
        words = _WORDS[self.remedy].format(
            build=build,
            targets=_comma_list(targets),
            oldest=min((*self.built, *targets), default=None),
            gpus=_comma_list(f"{capability}{at_driver}" for capability in self.capabilities),
            file=shlex.quote(f"./{self.file}" if self.file.startswith("-") else self.file),
            ptx=self.ptx,
            cuda=self.cuda_major,
            driver=self.driver and self.driver.version,
            jit_fix=JIT_FIXES.get(self.jit_error),
        )
        if self.newer_driver:
            return f"{words}, or update the driver to {self.newer_driver.version}."
        return f"{words}."


def advise(judgements: Sequence[Judgement[Candidate]], gpu: Gpu) -> Advice:
    """What would serve `gpu`, given the judgements of images of which none does."""
    refusals = {judgement.refusal for judgement in judgements}
    jit_errors = [judgement.error for judgement in judgements if judgement.error and judgement.error in JIT_FIXES]
    images = [judgement.image for judgement in judgements]
    built = tuple(sorted({image.target for image in images if image.kind == "cubin" and image.target}))
    wanted = (gpu.capability,)

    if Refusal.JIT_FORCED in refusals:
        return Advice(Remedy.ALLOW_CUBINS, wanted, built)
    if Refusal.JIT_DISABLED in refusals:
        return Advice(Remedy.ALLOW_JIT, wanted, built)
    if jit_errors:
        return Advice(Remedy.RESTORE_JIT, wanted, built, jit_error=jit_errors[0])
    if Refusal.SOLID_GROUP in refusals:
        return Advice(Remedy.USE_OUR_LOADER)

    newer_driver = _oldest_helpful_update(judgements, gpu)
    if Refusal.ZSTD in refusals:
        return Advice(Remedy.PACK_WITH_LZ4, newer_driver=newer_driver)
    if Refusal.CUBIN_TOO_NEW not in refusals:
        return Advice(Remedy.REBUILD, wanted, built, newer_driver=newer_driver)
    major = gpu.driver.cuda.major
    if major < _OLDEST_CUDA_MAJOR:
        return Advice(Remedy.REBUILD_WITH_PTX, wanted, built, newer_driver=newer_driver)
    return Advice(Remedy.REBUILD_WITH_OLDER_CUDA, wanted, cuda_major=major, newer_driver=newer_driver)


def advise_on_driver(gpu: Gpu) -> Advice:
    """For a GPU whose driver does not support it at all."""
    oldest = Driver.oldest_for(gpu.capability)
    if gpu.driver.cuda < oldest.cuda:
        return Advice(Remedy.UPDATE_DRIVER, driver=oldest)
    return Advice(Remedy.INSTALL_LAST_DRIVER, driver=Driver.choices_for(gpu.capability)[-1])


def _oldest_helpful_update(judgements: Sequence[Judgement[Candidate]], gpu: Gpu) -> Driver | None:
    """The oldest driver that would take one of the images, among those that the GPU can have."""
    last = Driver.newest_for(gpu.capability)
    needed = [judgement.needs for judgement in judgements if judgement.needs]
    return min((driver for driver in needed if gpu.driver.cuda < driver.cuda <= last.cuda), default=None)


def _comma_list(items: Iterable[object]) -> str:
    return ",".join(map(str, items))
