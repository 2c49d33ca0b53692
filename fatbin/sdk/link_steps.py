"""What `fatbin nvcc` makes of objects: a device link, a static library, or a program or shared library."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from fatbin.errors import InputError
from fatbin.formats.host.detect import open_host_file
from fatbin.sdk import host_compiler
from fatbin.sdk.command_line import INPUT, CommandLine
from fatbin.sdk.command_state import CommandState
from fatbin.sdk.compile_steps import image_of, stem_of
from fatbin.sdk.link_inputs import LinkedObject, mangled_in_two_ways
from fatbin.sdk.target_choice import with_targets
from fatbin.support.files import map_file, write_file, writing
from fatbin.targets.gencode import Gencodes
from fatbin.targets.target import Target, Version

if TYPE_CHECKING:
    from fatbin.builder.program.device_link import DeviceLinked, DeviceObject

_NEEDS_NVLINK = (
    "has relocatable device code from NVIDIA's nvcc, which only nvlink can link. Compile it with fatbin nvcc; "
    "or run NVIDIA's nvcc -dlink on such objects, and give the result to the final link"
)
_MANGLED_APART = (
    "clang and GCC give different symbols to `{}`, since its signature has an expression such as T::value. "
    "Move that condition to a default template argument, or compile the C++ source that uses it with -x cu."
)


class LinkedProgram(NamedTuple):
    path: str
    runtime: Version
    has_static_runtime: bool
    #: The shared libraries that it needs, and that a machine with only a driver lacks: each one's path here.
    libraries_to_ship: list[str]


class LinkTargets(NamedTuple):
    #: Those that the command line names. If there are none, the objects' own stand for them.
    asked: Gencodes
    #: Those that the toolkit folder adds.
    added: Sequence[Target]


def device_link(state: CommandState, objects: Sequence[LinkedObject], targets: LinkTargets, output: str) -> None:
    """For -dlink. With no relocatable code, the object is empty, as nvcc's is."""
    line = state.line
    if foreign := _needing_nvlink(objects):
        raise InputError(f"{foreign} {_NEEDS_NVLINK}")
    linked = _link_device_code(state, objects, targets, stem_of(output))
    if image := line.device_link_image:
        if linked is None:
            raise InputError("no input has relocatable device code; compile with -dc")
        write_file(output, image_of(linked.bundle, image))
    elif linked:
        write_file(output, linked.content)
    else:
        command = [host_compiler.find_host_compiler(line), "-c", "-x", "c++", os.devnull, "-o", output]
        state.run_host_tool(command, f"cannot make {output}")


def archive(state: CommandState, compiled: dict[str, str], output: str) -> None:
    """For -lib. `compiled` has the object of each source."""
    line = state.line
    members = [compiled.get(path, path) for path in line.values(INPUT)]
    with writing(output) as scratch:
        os.unlink(scratch)  # ar takes an empty file for a damaged library.
        command = [line.last("archiver-binary") or "ar", "qcs", *line.words("archive-options"), scratch, *members]
        state.run_host_tool(command, f"cannot make {output}")


def link(
    state: CommandState, compiled: dict[str, str], objects: Sequence[LinkedObject], targets: LinkTargets, output: str
) -> LinkedProgram | None:
    """`compiled` has the object of each source. `objects` describes those, and the other inputs.

    Return None if the linker wrote no file, as when a build system probes it with -Xlinker --version.
    """
    line, installation = state.line, state.installation
    extra = []
    to_device_link = [] if line.has("no-device-link") else objects
    if linked := _link_device_code(state, to_device_link, targets, f"{stem_of(output)}_dlink"):
        extra.append(f"{state.compiler.new_folder()}/device_link.o")
        write_file(extra[-1], linked.content)
    libraries = dict(installation.libraries)
    if any(item.needs_llvm_openmp for item in objects):
        libraries["libomp.so"] = installation.llvm_openmp
        extra.append(installation.llvm_openmp)

    command = host_compiler.link_command(line, installation, compiled, extra, output)
    state.run_host_tool(command, f"{output} does not link", lambda: _likely_causes(line, objects))
    if not os.path.isfile(output):
        return None
    needed = open_host_file(memoryview(map_file(output))).needed_libraries("lib")
    has_shared_runtime = any(name.startswith("libcudart.") for name in needed)
    return LinkedProgram(
        output,
        installation.toolkit.version,
        has_static_runtime=not has_shared_runtime and line.last("cudart") != "none",
        libraries_to_ship=[libraries[name] for name in needed if name in libraries],
    )


def _needing_nvlink(objects: Sequence[LinkedObject]) -> str | None:
    """The name of an object that has relocatable code from NVIDIA's nvcc, if there is one."""
    return next((item.name for item in objects if item.needs_nvlink), None)


def _likely_causes(line: CommandLine, objects: Sequence[LinkedObject]) -> list[str]:
    """What to say if the link fails."""
    foreign = _needing_nvlink(objects)
    if foreign and not any(item.is_from_nvlink for item in objects):
        return [f"{foreign} {_NEEDS_NVLINK}."]
    if line.has("no-device-link") and (waiting := _unlinked(objects)):
        return [f"{waiting[0].name} was compiled with -rdc, and had no device link."]
    return [_MANGLED_APART.format(name) for name in mangled_in_two_ways(objects)[:1]]


def _link_device_code(
    state: CommandState, objects: Sequence[LinkedObject], targets: LinkTargets, stem: str
) -> DeviceLinked | None:
    """None if there is nothing to link."""
    waiting = _unlinked(objects)
    if not waiting:
        return None
    from fatbin.builder.program.device_link import link_objects

    own = {target: arch for item in waiting for target, arch in item.code.gencodes.items()}
    gencodes = with_targets(targets.asked or own, targets.added)
    linked = link_objects(state.compiler, waiting, gencodes, state.options)
    state.report("the device link", linked.diagnostics, linked.notes)
    state.keep(stem, linked.bundle)
    return linked


def _unlinked(objects: Sequence[LinkedObject]) -> list[DeviceObject]:
    """Every member of a static library counts, as it does for nvlink. One that is named twice counts once."""
    records = [(item.name, record) for item in objects for record in item.records]
    done = {link_id for _, record in records for link_id in record.linked_ids}
    waiting: dict[str, DeviceObject] = {}
    for name, record in records:
        if (code := record.relocatable) and code.link_id not in done:
            from fatbin.builder.program.device_link import DeviceObject

            first = waiting.setdefault(code.link_id, DeviceObject(name, code))
            if first.code != code:
                raise InputError(
                    f"{first.name} and {name} are different builds of one source; "
                    "link only one, or compile each with a -frandom-seed of its own"
                )
    return list(waiting.values())
