"""The folder's `fatbinary`. It packs the compiler's images with their PTX, and with cubins for the folder's targets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fatbin.errors import CompileError, reading
from fatbin.formats.device import ptx as ptx_text
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import write_container
from fatbin.formats.device.ptx_trailer import read_trailer
from fatbin.sdk.tools.tool_context import ToolContext
from fatbin.sdk.tools.tool_line import ToolLine
from fatbin.support.files import read_file, refuse_overwriting, write_file
from fatbin.targets import lowering
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.target import Target
from fatbin.toolchain.ptxas import RELOCATABLE_OPTIONS, stored_options

#: `profile=sm_50,file=a.o` before CUDA 13, and `kind=elf,sm=50,file=a.o` since. The content shows the rest.
_FILE_IN_SPEC = re.compile(r"(?:^|,)file=(?P<path>.+?)(?=,(?:profile|kind|sm)=|$)", re.DOTALL)
#: The images show whether they are relocatable. All are compressed with LZ4, which suits every driver.
_NO_EFFECT = (
    *("-64", "--64", "--cuda", "-cuda", "--device-c", "-c", "--link", "-link"),
    *("--compress-all", "-compress-all", "--no-asm", "-no-asm"),
)


def run(line: ToolLine, context: ToolContext) -> None:
    output = line.take_last("--create", "-create")
    paths = [path_in_spec(spec, line) for spec in line.take_values("--image", "-image", "--image3", "-image3", "-im")]
    is_debug = line.take_flag("-g", "--debug")
    identifier = line.take_last("--ident", "-ident") or ""
    is_plain = line.take_last("--compress", "-compress") == "false"
    is_plain = line.take_last("--compress-mode", "-compress-mode") == "none" or is_plain
    line.take_flag(*_NO_EFFECT)
    if line.words:
        raise line.error(f"{line.words[0]} is not supported; this one takes what clang and DPC++ give it")
    if not output or not paths:
        raise line.error("it needs --create FILE, and at least one --image")
    refuse_overwriting(output, paths)

    images = [replace(image, identifier=identifier) for image in _read_images(paths, context)]
    images += _added_cubins(images, context)
    if is_debug:
        images = [replace(image, debug=True) for image in images]
    write_file(output, write_container(images, "none" if is_plain else "lz4"))


def path_in_spec(spec: str, line: ToolLine) -> str:
    if match := _FILE_IN_SPEC.search(spec):
        return match["path"]
    raise line.error(f"the image {spec!r} names no file, as profile=sm_80,file=a.cubin does")


def _read_images(paths: Sequence[str], context: ToolContext) -> list[StoredImage]:
    """The cubins, and then one PTX image for each target that any was written for."""
    cubins = []
    given: dict[Target | None, tuple[str, StoredImage]] = {}
    carried: dict[Target | None, StoredImage] = {}
    for path in paths:
        data = read_file(path)
        with reading(path):
            image = StoredImage.from_bytes(data)
            if image.kind == "ptx":
                given[image.target] = path, image
                continue
            cubins.append(image)
            if ptx := read_trailer(data, image.stored_size):
                carried[ptx.target] = ptx
    for target, (path, ptx) in given.items():
        assert target
        options = carried[target].options.split() if target in carried else []
        # The ptxas step has done this already, so the cache has the answer.
        carried[target] = context.assemble(ptx, target.as_cubin, options, path).ptx
    return [*cubins, *(replace(ptx, options=_for_the_driver(ptx.options)) for ptx in carried.values())]


def _for_the_driver(options: str) -> str:
    """Its JIT reads the options that are stored with PTX, so only those that shape code are."""
    relocatable = [word for word in options.split() if word in RELOCATABLE_OPTIONS]
    return " ".join([*stored_options(options), *relocatable])


def _added_cubins(images: Sequence[StoredImage], context: ToolContext) -> list[StoredImage]:
    served = {image.target.capability for image in images if image.kind == "cubin" and image.target}
    wanted = {
        target.as_cubin
        for target in context.folder.targets
        if target.capability not in served and not (target.virtual and _nearest_ptx(images, target))
    }
    return context.toolchain.runner.map(lambda target: _cubin_for(target, images, context), sorted(wanted))


def _nearest_ptx(images: Iterable[StoredImage], target: Target) -> StoredImage | None:
    suitable = {
        image.target: image
        for image in images
        if image.kind == "ptx" and image.target and fit(image.target, target.capability) is Standing.LOADS
    }
    return suitable[max(suitable)] if suitable else None


def _cubin_for(target: Target, images: Sequence[StoredImage], context: ToolContext) -> StoredImage:
    if ptx := _nearest_ptx(images, target):
        assert ptx.target
        return _assemble(ptx, target._replace(suffix=ptx.target.suffix or target.suffix), context)
    refusal = f"the toolkit folder {context.folder.path} adds {target}, but"
    fix = f"Compile for {target}, or write the folder again without that target"
    ptx = lowering.nearest_newer_ptx(images, target.capability)
    if ptx is None or ptx.target is None:
        raise CompileError(f"{refusal} this code has no PTX that suits it. {fix}")
    if not lowering.may_lower(ptx.target, target):
        raise CompileError(f"{refusal} {lowering.scheduling_differs(ptx.target)}. {fix}")
    assert ptx.ptx_isa
    relabelled = StoredImage.from_bytes(ptx_text.with_header(ptx.read(), ptx.ptx_isa, target), ptx.options)
    try:
        cubin = _assemble(replace(relabelled, identifier=ptx.identifier), target, context)
    except CompileError as error:
        raise CompileError(f"{refusal} this code is compiled for {ptx.target.as_cubin}. {fix}.\n{error}") from None
    context.progress.diagnostic(
        f"fatbinary: warning: {lowering.keeps_branches(ptx.target, target)}, or compile for {target} instead"
    )
    return cubin.marked_as_lowered(ptx.target)


def _assemble(ptx: StoredImage, target: Target, context: ToolContext) -> StoredImage:
    assembled = context.assemble(ptx, target, ptx.options.split(), "its PTX")
    context.report(assembled.log)
    return replace(StoredImage.from_bytes(assembled.cubin), identifier=ptx.identifier)
