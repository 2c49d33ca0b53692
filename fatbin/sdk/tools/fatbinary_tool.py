"""The folder's `fatbinary`. It packs the compiler's images with their PTX, and with cubins for the folder's targets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from fatbin.errors import CompileError, InputError, reading
from fatbin.formats.device import ptx as ptx_text
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import write_container
from fatbin.formats.device.ptx_trailer import read_trailer
from fatbin.sdk.tools.tool_context import ToolContext
from fatbin.sdk.tools.tool_line import ToolLine
from fatbin.support.files import read_file, refuse_overwriting, write_file
from fatbin.targets.lowering import find_lowering, keeps_branches, suitable_ptx
from fatbin.targets.target import Target
from fatbin.toolchain.ptxas import RELOCATABLE_OPTIONS, stored_options

USAGE = "fatbinary --create FILE --image=profile=TARGET,file=CUBIN_OR_PTX... [--ident=NAME] [--compress=false] [-g]"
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
    compress = line.take_last("--compress", "-compress")
    compress_mode = line.take_last("--compress-mode", "-compress-mode")
    line.take_flag(*_NO_EFFECT)
    if line.words:
        raise line.error(f"{line.words[0]} is not supported; this one takes what clang and DPC++ give it")
    if not output or not paths:
        raise line.error("it needs --create FILE, and at least one --image")
    refuse_overwriting(output, paths)

    images = [replace(image, identifier=identifier) for image in _read_images(paths, context)]
    images += _added_cubins(images, f"the PTX for {output}", context)
    if is_debug:
        images = [replace(image, debug=True) for image in images]
    codec = "none" if compress == "false" or compress_mode == "none" else "lz4"
    write_file(output, write_container(images, codec))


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
                if image.target in given:
                    raise InputError(f"{given[image.target][0]} and {path} are both for {image.target}; give one")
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
    return [*cubins, *(replace(ptx, options=_options_to_store(ptx.options)) for ptx in carried.values())]


def _options_to_store(options: str) -> str:
    """The driver's JIT reads the options that are stored with PTX, so store only those that shape the code."""
    relocatable = [word for word in options.split() if word in RELOCATABLE_OPTIONS]
    return " ".join([*stored_options(options), *relocatable])


def _added_cubins(images: Sequence[StoredImage], ptx_name: str, context: ToolContext) -> list[StoredImage]:
    """`ptx_name` is what an error calls the PTX."""
    served = {image.target.capability for image in images if image.kind == "cubin" and image.target}
    wanted = {
        target.as_cubin
        for target in context.folder.targets
        if target.capability not in served and not (target.virtual and suitable_ptx(images, target.capability))
    }
    return context.toolchain.runner.map(lambda target: _cubin_for(target, images, ptx_name, context), sorted(wanted))


def _cubin_for(target: Target, images: Sequence[StoredImage], ptx_name: str, context: ToolContext) -> StoredImage:
    if suitable := suitable_ptx(images, target.capability):
        ptx = suitable[0]
        assert ptx.target
        return _assemble(ptx, target._replace(suffix=ptx.target.suffix or target.suffix), ptx_name, context)
    refusal = f"the toolkit folder {context.folder.path} adds {target}, but"
    fix = f"Compile for {target}, or write the folder again without that target"
    lowering = find_lowering(images, target)
    if lowering is None:
        raise CompileError(f"{refusal} this code has no PTX that suits it. {fix}")
    if not lowering.is_allowed:
        raise CompileError(f"{refusal} {lowering.why_not_allowed}. {fix}")
    ptx, written_for = lowering.ptx, lowering.written_for
    assert ptx.ptx_isa
    relabelled = StoredImage.from_bytes(ptx_text.with_header(ptx.read(), ptx.ptx_isa, target), ptx.options)
    try:
        cubin = _assemble(replace(relabelled, identifier=ptx.identifier), target, ptx_name, context)
    except CompileError as error:
        raise CompileError(f"{refusal} this code is compiled for {written_for.as_cubin}. {fix}.\n{error}") from None
    warning = f"{keeps_branches(written_for, target)}, or compile for {target} instead"
    context.progress.diagnostic(f"fatbinary: warning: {warning}")
    return cubin.marked_as_lowered(written_for)


def _assemble(ptx: StoredImage, target: Target, ptx_name: str, context: ToolContext) -> StoredImage:
    assembled = context.assemble(ptx, target, ptx.options.split(), ptx_name)
    context.report(assembled.log)
    return replace(StoredImage.from_bytes(assembled.cubin), identifier=ptx.identifier)
