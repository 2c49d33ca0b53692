"""Our libraries' symbols and prototypes, against NVIDIA's libraries and headers."""

import ctypes
import re
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from fatbin.vgpu import interposer
from fatbin.vgpu.c_library import whole_source
from fatbin.vgpu.driver import libcuda
from fatbin.vgpu.launcher import environment
from fatbin.vgpu.runtime import libcudart
from tests.support import peers
from tests.support.making import toolkit
from tests.support.programs import real_runtime
from tools import vgpu_tables
from tools.vgpu_tables import exported_functions

TOOLKITS = {11: "11.8", 12: "12.9", 13: "13.5"}
_FUNCTION = re.compile(r"^(?:define|declare) ([^@]*)@(\w+)\((.*)\)", re.MULTILINE)


def ours(name):
    return Path(environment("h100")["FATBIN_VGPU_LIBRARIES"], name)


def symbol_versions(path):
    with open(path, "rb") as file:
        definitions = ELFFile(file).get_section_by_name(".gnu.version_d")
        return {name.name for _, names in definitions.iter_versions() for name in names}


@pytest.mark.parametrize("major", TOOLKITS)
def test_a_runtime_has_every_symbol_of_nvidias(major):
    our_library, theirs = ours(libcudart.SONAMES[major]), real_runtime(major)
    assert exported_functions(theirs.read_bytes()) <= exported_functions(our_library.read_bytes())
    assert symbol_versions(our_library) == symbol_versions(theirs) == {theirs.name}


def test_the_driver_has_every_documented_symbol_of_nvidias_stub():
    stub = peers.from_conda("cuda-driver-dev_linux-64-13.2.75-h376f20c_0", "noarch")
    theirs = exported_functions(next(stub.rglob("libcuda.so")).read_bytes())
    header = Path(toolkit("13.5").root, "include/cuda.h").read_text()
    lacking = theirs - exported_functions(ours(libcuda.SONAME).read_bytes())
    assert len(theirs) > 600
    assert [symbol for symbol in lacking if symbol in header] == []
    assert libcuda.implemented() <= set(libcuda.exports())


@pytest.mark.vgpu("a100")
def test_a_call_that_is_not_implemented_says_so_by_name(capfd):
    driver, found = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert driver.cuTexObjectCreate() == 801
    assert driver.cuGetProcAddress(b"cuMemPoolCreate", ctypes.byref(found), 12000, ctypes.c_uint64(0)) == 0
    assert ctypes.CFUNCTYPE(ctypes.c_int)(found.value)() == 801
    assert driver.cuGetProcAddress(b"cuNoSuchCall", ctypes.byref(found), 12000, ctypes.c_uint64(0)) == 500
    assert re.findall(r"(\w+) is not supported", capfd.readouterr().err) == ["cuTexObjectCreate", "cuMemPoolCreate"]


def prototypes(source, *flags):
    """How each function's result and arguments are passed, as clang lowers them. A pointer counts as a 64-bit word."""
    command = [peers.system_tool("clang-19"), "-xc", "-", "-S", "-emit-llvm", "-o", "-", *flags]
    lowered = {}
    for result, name, parameters in _FUNCTION.findall(peers.run(*command, input=source).stdout):
        kinds = re.findall(r"\b(?:i\d+|ptr|float|double|byval|sret)\b", f"{result} {parameters}")
        lowered[name] = [kind.replace("ptr", "i64") for kind in kinds]
    return lowered


def declared_in(header, names, folder, *flags):
    text = peers.run(
        peers.system_tool("clang-19"), "-E", "-P", "-xc", "-", f"-I{folder}", *flags, input=f"#include <{header}>"
    ).stdout
    present = [name for name in names if re.search(rf"\b{name}\(", text)]
    return prototypes(f"{text}\nvoid *all[] = {{{', '.join(present)}}};", "-w")


STRICT = ("-Wall", "-Werror", "-Wno-missing-braces")


@pytest.mark.parametrize("major", TOOLKITS)
def test_the_runtimes_prototypes_are_those_of_the_headers(major):
    source = whole_source(libcudart.SOURCES, libcudart.generated_source(major))
    defined = prototypes(source, f"-I{libcudart.SOURCES}", f"-DCUDA_MAJOR={major}", *STRICT)
    theirs = declared_in("cuda_runtime_api.h", libcudart.implemented(), f"{toolkit(TOOLKITS[major]).root}/include")
    assert len(theirs) > 100
    assert {name: defined[name] for name in theirs} == theirs
    assert max(len(kinds) for kinds in theirs.values()) <= 1 + 16  # The result, and the words of per_thread.h.


def test_the_drivers_prototypes_are_those_of_the_header_and_the_runtime_agrees():
    defined = prototypes(whole_source(libcuda.SOURCES), f"-I{libcuda.SOURCES}", *STRICT)
    calls = {name for name in defined if name.startswith("cu")} - set(
        re.findall(r"^FAILING\(\d+, (\w+)", "".join(path.read_text() for path in libcuda.SOURCES.glob("*.c")), re.M)
    )
    used = re.findall(r"^Error (cu\w+)", (libcudart.SOURCES / "driver_api.h").read_text(), re.MULTILINE)
    theirs = declared_in(
        "cuda.h", calls | set(used), f"{toolkit('13.5').root}/include", "-D__CUDA_API_VERSION_INTERNAL"
    )
    assert len(theirs) > 150
    assert {name: defined[name] for name in theirs.keys() & calls} == {
        name: theirs[name] for name in theirs.keys() & calls
    }
    assert prototypes(f'#include "runtime.h"\nvoid *all[] = {{{", ".join(used)}}};', f"-I{libcudart.SOURCES}") == {
        name: theirs[name] for name in used
    }


#: Each struct of ours and NVIDIA's, with the names in both of the members that have to lie at the same offsets.
RUNTIME_LAYOUTS = {
    ("FunctionAttributes", "struct cudaFuncAttributes"): {
        "local": "localSizeBytes",
        "carveout": "preferredShmemCarveout",
    },
    ("Box", "struct cudaMemcpy3DParms"): {"to.memory": "dstPtr", "extent": "extent", "direction": "kind"},
    ("Configuration", "cudaLaunchConfig_t"): {"stream": "stream", "attribute_count": "numAttrs"},
    ("LaunchAttribute", "cudaLaunchAttribute"): {"sizes": "val.clusterDim"},
}
DRIVER_LAYOUTS = {
    ("Copy2D", "CUDA_MEMCPY2D"): {"from.pitch": "srcPitch", "to.device": "dstDevice", "width": "WidthInBytes"},
    ("Copy3D", "CUDA_MEMCPY3D"): {"from.height": "srcHeight", "to.device": "dstDevice", "depth": "Depth"},
    ("LaunchConfig", "CUlaunchConfig"): {"stream": "hStream", "attribute_count": "numAttrs"},
    ("LaunchAttribute", "CUlaunchAttribute"): {"sizes": "value.clusterDim"},
    ("Instantiation", "CUDA_GRAPH_INSTANTIATE_PARAMS"): {"failed": "hErrNode_out", "result": "result_out"},
    ("UpdateReport", "CUgraphExecUpdateResultInfo"): {"failed_from": "errorFromNode"},
}


def measure(source, members_by_type, *flags):
    """The size of each type and the offset of each of its members, as clang computes them."""
    expressions = []
    for name, members in members_by_type:
        expressions += [f"sizeof({name})", *(f"__builtin_offsetof({name}, {member})" for member in members)]
    source += "".join(f"\nlong measured{index} = {value};" for index, value in enumerate(expressions))
    command = [peers.system_tool("clang-19"), "-w", "-xc", "-", "-S", "-emit-llvm", "-o", "-", *flags]
    values = re.findall(r"^@measured\d+ = .* i64 (\d+)", peers.run(*command, input=source).stdout, re.MULTILINE)
    assert len(values) == len(expressions)
    return values


@pytest.mark.parametrize("major", TOOLKITS)
def test_the_structs_have_the_layouts_of_the_headers(major):
    cases = [(libcudart.SOURCES, "cuda_runtime_api.h", RUNTIME_LAYOUTS)]
    if major == 13:
        cases.append((libcuda.SOURCES, "cuda.h", DRIVER_LAYOUTS))
    for folder, header, layouts in cases:
        our_types = [(name, members.keys()) for (name, _), members in layouts.items()]
        their_types = [(name, members.values()) for (_, name), members in layouts.items()]
        assert measure(whole_source(folder), our_types, f"-I{folder}", f"-DCUDA_MAJOR={major}") == measure(
            f"#include <{header}>", their_types, f"-I{toolkit(TOOLKITS[major]).root}/include"
        )


def test_the_interposer_compiles_without_warnings():
    assert "la_objsearch" in prototypes(whole_source(interposer.SOURCES), f"-I{interposer.SOURCES}", *STRICT)


def test_the_tables_are_those_of_the_pinned_toolkits():
    toolkits = [toolkit(version) for version in TOOLKITS.values()]
    assert sorted(vgpu_tables.driver_symbols(toolkits[-1])) == [(symbol, since) for since, symbol in libcuda.exports()]
    assert list(vgpu_tables.properties(toolkits)) == [tuple(row.values()) for row in libcudart._table("properties.csv")]
    manual = vgpu_tables.MANUAL.read_text()
    assert vgpu_tables.with_fresh_list(manual) == manual
    assert "`wgmma.*`" in manual
