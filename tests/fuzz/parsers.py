"""Each parser that we wrote, as a function of bytes that may raise only our own errors; and inputs to start from."""

import io
import json
import struct
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import zstandard
from elftools.elf.elffile import ELFFile

import fatbin
from fatbin.api import check_report
from fatbin.audit.check_json import report_as_json
from fatbin.audit.explanation import result_of
from fatbin.audit.fleet import parse_fleet
from fatbin.audit.plan import plan_for
from fatbin.audit.policy import Policy, parse_policy
from fatbin.audit.profile import read_profile
from fatbin.audit.releases import compare_releases, fit_saved
from fatbin.audit.sizes import measure
from fatbin.audit.snapshot import parse_snapshot
from fatbin.audit.summary import Summary
from fatbin.audit.verdict import Rules, assess
from fatbin.cli import differences, recordings
from fatbin.errors import FatbinError
from fatbin.formats.binary import public_binary
from fatbin.formats.buffers import Window
from fatbin.formats.device import clang_bundle, manifest, ptx
from fatbin.formats.device.demangle import demangle
from fatbin.formats.device.entry import EntryHeader, read_extension
from fatbin.formats.device.launch_needs import launch_needs
from fatbin.formats.device.offload import write_offload
from fatbin.formats.device.offload_binary import OffloadLabel, write_binary
from fatbin.formats.device.packing import join_entries, with_spare, write_entry
from fatbin.formats.device.ptx_trailer import with_trailer
from fatbin.formats.device.ptx_variables import read_variables
from fatbin.formats.exclusions import Exclusions
from fatbin.formats.host.object_record import SECTION, ObjectRecord, read_records, write_record
from fatbin.formats.recording import Recording
from fatbin.formats.scan import Scanner
from fatbin.rewrite.job import Proposal, RewriteJob
from fatbin.rewrite.rebuild import rebuild
from fatbin.rewrite.rewriter import rewrite_file
from fatbin.sdk.command_line import CommandLine, InputKind, Phase
from fatbin.sdk.folder_settings import read_settings
from fatbin.sdk.host_compiler import code_flags
from fatbin.sdk.target_choice import asked_for
from fatbin.sdk.tools.fatbinary_tool import path_in_spec
from fatbin.sdk.tools.tool_line import ToolLine
from fatbin.support.progress import Progress
from fatbin.targets.arch_list import buildable, parse_arch
from fatbin.targets.gencode import parse_gencode
from fatbin.targets.gpu import parse_gpus
from fatbin.targets.target import Version
from fatbin.toolchain.process import Runner
from fatbin.toolchain.toolkit import SDK_SETTINGS
from fatbin.vgpu.ptx.data import global_variables, initial_bytes
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.translate import translate
from tests.support import packing
from tests.support.making import FIXTURES, assorted, container, image, saxpy
from tests.support.peers import run

GPUS = parse_gpus("v100@470,h100")
RECORDING = (FIXTURES / "formats/exchange-v2.recording").read_bytes()
#: Where its index starts.
INDEX = int.from_bytes(RECORDING[-24:-16], "little")


def examine(data):
    """All that `inspect --kernels` and `check` do."""
    for binary in Scanner().scan_content(Window(data), "input"):
        for gpu, loader in zip(GPUS, ("driver", "dispatch"), strict=True):
            result = result_of(assess(read_profile(binary, GPUS, loader).with_nothing_aside(), gpu, Rules(loader)))
            assert not (binary.failures and result.passes())
        measure(binary)
        for found in public_binary(binary).containers:
            Summary().add(found.images)
            for item in found.images:
                for kernel in item.kernels:
                    demangle(kernel.name)


def as_loaded_ptx(data):
    """What `dispatch` reads of the PTX of a module."""
    read_variables(data)
    if syncs := launch_needs(data, "rotate_often", 2).grid_syncs:
        syncs.reached_with([bytes(8), b"\3\0\0\0"])


def as_bundle(data):
    for step in (examine, fatbin.verify, lambda data: fatbin.pack([data], compress="none")):
        with suppress(FatbinError):
            step(data)


def as_file(data):
    with suppress(FatbinError):
        examine(data)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        fatbin.prune(file.name, None, GPUS[:1])


class _Doubling:
    """A pass that makes each container grow, as `retarget` does, with no need of ptxas."""

    def prepare(self, library):
        pass

    def propose(self, file, growable):
        kept = {found: rebuild(found, found.images) for found in growable if found.images}
        return Proposal({found: entries * 2 for found, entries in kept.items()}, left=(), stayed={})

    def satisfied(self, verdicts):
        return True


def as_offload_program(data):
    with suppress(FatbinError):
        as_file(data)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        rewrite_file(file.name, None, RewriteJob("grow", {}, GPUS[:1], lambda _: _Doubling(), Runner()))


def as_ptx(data):
    as_bundle(data)
    ptx.minify(data)


def as_program(data):
    module = PtxModule(data)
    for variable in global_variables(module):
        initial_bytes(module, variable)
    for name, function in module.functions.items():
        if function.is_kernel and function.body:
            with suppress(FatbinError):
                translate(module, name)


def as_manifest(data):
    """Two rows and then the JSON, which are given the checksum and compression that would otherwise hide them."""
    rows, details = data[:96].ljust(96, b"\0"), zlib.compress(data[96:], 1)
    head = struct.pack("<8sIIII", manifest.MAGIC, 1, 2, len(details), zlib.crc32(rows + details))
    first, second = (write_entry(image(target), "none") for target in ("sm_70", "compute_70"))
    as_bundle(join_entries([with_spare(first, head + rows + details), second]))


def as_recording(data):
    """A whole file, or an index to put in one."""
    if data.startswith(b"{"):
        stored = zstandard.compress(data, 1)
        data = RECORDING[:INDEX] + stored + struct.pack("<QII8s", INDEX, len(stored), len(data), b"FATBINRC")
    read = Recording(data)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        recordings.as_json(file.name)
    for memory in read.launch.memory:
        assert sum(map(len, read.after(memory) if read.launch.outputs else read.before(memory))) == memory.size
    examine(data)


def as_list(data):
    for parse in (parse_arch, parse_gencode, lambda text: plan_for(parse_gpus(text)).spell("torch")):
        with suppress(FatbinError):
            parse(data.decode("utf-8", "surrogateescape"))


def as_command_line(data):
    """An options file, which holds any of nvcc's words."""
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        line = CommandLine(["--options-file", file.name])
    asked_for(line, Version(12, 9), list)
    code_flags(line)
    line.inputs(*InputKind)
    assert line.phase in Phase


def as_tool_line(data):
    line = ToolLine("ptxas", data.decode("utf-8", "surrogateescape").split(" "))
    line.take_flag("-v", "-64")
    for spec in line.take_values("--image", "--image3"):
        assert path_in_spec(spec, line) in spec
    line.take_last("-o", "--create")
    assert line.take_target("-arch", "--gpu-name") in (None, *buildable())


def as_folder_settings(data):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, SDK_SETTINGS).write_bytes(data)
        for entry in read_settings(folder).entries:
            assert Path(folder).resolve() in Path(folder, entry).resolve().parent.parents


def as_saved_check(data):
    saved = parse_snapshot(data, "input")
    old = fit_saved(saved, "input", saved.gpus, Rules(), Exclusions())
    compared = compare_releases("input", old, check_report(saxpy(), (), old.gpus, Policy(), Progress(), detailed=True))
    differences.sections(compared, brief=True)


def _saved_checks():
    bundles = [saxpy(), fatbin.Bundle(container("sm_70", "compute_80"))]
    reports = (check_report(bundle, (), GPUS, Policy(), Progress(), detailed=True) for bundle in bundles)
    return [json.dumps({"schema": 1, **report_as_json(report)}).encode() for report in reports]


def _object_records():
    with open(FIXTURES / "formats/relocatable-v1.o", "rb") as file:
        relocatable = ELFFile(file).get_section_by_name(SECTION).data()
    return [relocatable, write_record(ObjectRecord(Version(11, 8), linked_ids=("0123456789abcdef",))) * 2]


def _containers():
    yield (FIXTURES / "formats/pruned-v1.fatbin").read_bytes()
    for compress in ("none", "lz4", "zstd", "solid"):
        for described in (False, True):
            yield container("sm_70", "sm_90a", "compute_70", compress=compress, manifest=described)


def _offload():
    cubin, name = image("sm_70").read(), b"openmp-nvptx64-nvidia-cuda--sm_70"
    plain = clang_bundle.MAGIC + struct.pack("<4Q", 1, 56 + len(name), len(cubin), len(name)) + name + cubin
    stored = zstandard.compress(plain)
    text = b"// %b%b\n%b\n// %b__END__ %b\n" % (
        clang_bundle.TEXT_START,
        name,
        image("compute_70").read(),
        clang_bundle.MAGIC,
        name,
    )
    packed = struct.pack("<4sHHII8x", b"CCOB", 2, 1, 24 + len(stored), len(plain)) + stored
    return [write_offload([image("sm_70"), image("compute_70")]), plain, packed, text]


def _host_files():
    source = """.section .nv_fatbin,"a"\n.balign 8\nfatbinData: .incbin "b"\n
        .section .nvFatBinSegment,"aw"\n.balign 8\n.long 0x466243b1,1\n.quad fatbinData,0\n"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "b").write_bytes(container("sm_70", "sm_80", "sm_86", "sm_90", "compute_70", compress="none"))
        run("as", "-o", "a.o", input=source, cwd=folder)
        run("ld", "-shared", "-z", "noseparate-code", "-z", "norelro", "a.o", "-o", "a.so", cwd=folder)
        run("ar", "rcsD", "a.a", "a.o", cwd=folder)
        run("objcopy", "-O", "pei-x86-64", "a.so", "a.dll", cwd=folder)
        return [Path(folder, name).read_bytes() for name in ("a.o", "a.so", "a.dll", "a.a")]


def _offload_programs():
    """Small linked files with the tables of OpenMP and of SYCL, whose cubins are followed by their PTX."""
    openmp = """.section .llvm.offloading,"a"\n.balign 8\nfirst: .incbin "first"\nsecond: .incbin "second"\nend:
        .data\nrows: .quad first, second, kernels, kernels, second, end, kernels, kernels
        .quad 2, rows, kernels, kernels\nkernels: .quad 0\n"""
    sycl = """.section "__CLANG_OFFLOAD_BUNDLE__sycl-nvptx64","a"\n.balign 16\nstart: .incbin "fatbin"\nend:
        .section .tgtimg,"aw"\n.quad start, end - start\n.data\n.quad 0x40002, 0, 0, 0, 0, 0, start, end\n"""
    with tempfile.TemporaryDirectory() as folder:
        for name, target in (("first", "70"), ("second", "80")):
            content = with_trailer(image(f"sm_{target}", "k").read(), image(f"compute_{target}", "k"))
            Path(folder, name).write_bytes(write_binary(OffloadLabel(1, 1, 0, {"arch": f"sm_{target}"}), content))
        Path(folder, "fatbin").write_bytes(container("sm_70", "sm_80", "compute_70", compress="none"))
        for source in (openmp, sycl):
            run("as", "-o", "a.o", input=source, cwd=folder)
            for kind in ("-shared", "-no-pie"):
                run("ld", kind, "-z", "noseparate-code", "-z", "norelro", "a.o", "-o", "a", cwd=folder)
                yield Path(folder, "a").read_bytes()


def _archives():
    yield _host_files()[-1]
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            archive.writestr(zipfile.ZipInfo("k/b.fatbin"), container("sm_70", "compute_70"), method)
            archive.writestr(zipfile.ZipInfo("k-1.dist-info/RECORD"), "k/b.fatbin,,\n", method)
        yield file.getvalue()


def _packages():
    files = {"lib/b.fatbin": container("sm_70", "compute_70"), "info/index.json": b'{"name": "k", "version": "1"}'}
    yield from (packing.tarred(files), packing.tarred(files, "gz"), packing.tarred(files, "zst"))
    yield from (packing.conda(files), packing.deb(files, codec=""))
    layers = [packing.tarred(files), packing.tarred({"lib/.wh.old": b""})]
    yield from (packing.tarred(packing.oci_files(layers)), packing.tarred(packing.docker_files(layers)))


def _loose():
    cubin = image("sm_70").read()
    with tempfile.TemporaryDirectory() as folder:
        data = [cubin, zstandard.compress(cubin), image("compute_70").read() + b"\0"]
        return [packing.host_object(Path(folder, "a.o"), data=data).read_bytes()]


def _manifests():
    whole = bytes(saxpy("sm_70", compress="none"))[16:]
    header = EntryHeader.read(whole)
    spare = whole[read_extension(header, whole).end : header.header_size]
    return [spare[24:120] + zlib.decompressobj().decompress(spare[120:])]


def _programs():
    head = b".version 7.0\n.target sm_70\n.address_size 64\n"
    kernels = assorted().images[0].read().split(b".visible .entry")
    return [saxpy().images[-1].read(), *(kernels[0] + b".visible .entry" + kernel for kernel in kernels[1:]), head]


PARSERS = {
    "container": (as_bundle, _containers),
    "cubin": (
        as_bundle,
        lambda: [
            saxpy().images[0].read(),
            saxpy().images[2].read(),
            image("sm_100f").read(),
            image("sm_90a", cuda="13").read(),
        ],
    ),
    "ptx": (as_ptx, lambda: [saxpy().images[-1].read(), assorted().images[0].read()]),
    "ptx-module": (
        as_loaded_ptx,
        lambda: [
            fatbin.Bundle.open(FIXTURES / f"hardware/{name}.fatbin").images[-1].read()
            for name in ("launches", "heavy_callee")
        ],
    ),
    "ptx-program": (as_program, _programs),
    "offload": (as_bundle, _offload),
    "host-file": (as_file, lambda: _host_files()[:-1]),
    "offload-program": (as_offload_program, _offload_programs),
    "archive": (as_file, _archives),
    "package": (as_file, _packages),
    "loose": (as_file, _loose),
    "manifest": (as_manifest, _manifests),
    "recording": (as_recording, lambda: [RECORDING, zstandard.decompress(RECORDING[INDEX:-24])]),
    "list": (
        as_list,
        lambda: [
            b"sm_35,8.6+PTX;90a-real all",
            b"Tesla V100-SXM2-16GB@470.256.02,rtx4090@12.4",
            b"arch=compute_80,code=[sm_80]",
        ],
    ),
    "nvcc-line": (
        as_command_line,
        lambda: [
            b'-dc -x cu k.cpp -O3 -DA=1,B -I"my folder" -Xcompiler "-fPIC -Wall",-g \\\n-o k.o --arch sm_70',
            b"-gencode arch=compute_80,code=[sm_80,compute_80] -arch=compute_70 -code=sm_75 -dlink a.o -lm",
        ],
    ),
    "tool-line": (
        as_tool_line,
        lambda: [
            b"-m64 -O2 --gpu-name sm_90a -o k.o k.s -v",
            b"-64 --create b -arch=sm_35 --image=profile=sm_35,file=k.o --image3=kind=ptx,file=a,b.s,sm=35",
        ],
    ),
    "object-record": (lambda data: list(read_records(data)), _object_records),
    "toolkit-folder": (as_folder_settings, lambda: [(FIXTURES / "formats/sdk-v1" / SDK_SETTINGS).read_bytes()]),
    "saved-check": (as_saved_check, _saved_checks),
    "policy": (
        lambda data: parse_policy(data.decode("utf-8", "replace"), "input"),
        lambda: [
            b'[tool.fatbin]\ngpus = ["t4@535"]\ndriver = 550\njit = false\nexclude = ["a"]\nmax-size = "1.5MB"\n'
            b'[[tool.fatbin.allow]]\npath = "*.so"\ngpus = ["t4"]\nkernels = ["*"]\nreason = "why"\n'
        ],
    ),
    "fleet": (
        lambda data: parse_fleet(data, "input"),
        lambda: [
            b'name, compute_cap, driver_version\nNVIDIA A40, 8.6, 535.104.05\nn1: "Tesla T4";7,5;470\n',
            "K80\t3.7\t470".encode("utf-16"),
            *(path.read_bytes() for path in sorted(FIXTURES.glob("fleets/*.txt"))),
        ],
    ),
}
