"""Device links across objects and static libraries, and links with the objects of g++ and nvcc."""

import re
import shutil
from pathlib import Path

import pytest

import fatbin
from fatbin.errors import FormatError
from fatbin.formats.host.object_record import read_records
from tests.support import peers
from tests.support.making import FIXTURES, SAXPY, cli
from tests.support.programs import PROGRAMS, images_in, our_nvcc, real_runtime, run_on

pytestmark = pytest.mark.xdist_group("linking")
SHARED = ("-cudart", "shared")
LAUNCHER = """#include "expect.h"
__global__ void KERNEL(int *value);
template <class T> __global__ void twice(T *value) { *value *= 2; }
int LAUNCHER(int *value) { KERNEL<<<1, 1>>>(value); twice<<<1, 1>>>(value); finish(); return *value; }
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    our_nvcc("-dc", "-arch=sm_80", "-Xcompiler=-fPIC", *PROGRAMS.glob("linked_*.cu"), "-odir", folder)
    return folder


@pytest.fixture
def objects(compiled, here):
    """linked_main.o and linked_part.o are in the current folder."""
    shutil.copytree(compiled, here, dirs_exist_ok=True)


def assert_runs(program="./a.out", gpu="a100"):
    assert run_on(gpu, program).stdout == "linked\n"


def test_a_link_takes_its_targets_from_the_objects(objects):
    our_nvcc("linked_main.o", "linked_part.o", *SHARED)
    assert images_in("a.out") == {"sm_80", "compute_80"}
    assert_runs(gpu="h100")


@pytest.mark.parametrize("named", [["libpart.a"], ["-L.", "-lpart"]])
def test_a_static_library(named, objects):
    our_nvcc("-lib", "linked_part.o", "-o", "libpart.a")
    our_nvcc("linked_main.o", *named, *SHARED)
    assert_runs()


def test_a_device_link_and_then_gxx(objects):
    peers.run("ld", "-r", "linked_main.o", "linked_part.o", "-o", "both.o")
    our_nvcc("-dlink", "both.o")
    peers.run("g++", "both.o", "a_dlink.o", real_runtime(13))
    assert_runs()
    assert b".fatbin.record" not in Path("a.out").read_bytes()


def test_a_shared_library(objects):
    our_nvcc("-shared", "linked_main.o", "linked_part.o", *SHARED, "-o", "libapp.so")
    peers.run("g++", "./libapp.so")
    assert_runs()


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["linked_main.o"], 1, "the device link of linked_main.o does not build"),
        (["linked_main.o"], 1, "Unresolved extern function"),
        (["linked_main.o", "linked_part.o", "-arch=sm_75"], 1, "it was compiled for sm_80"),
        (["linked_main.o", "linked_part.o", "-nodlink"], 1, "had no device link"),
        (["linked_main.o", "linked_part.o", "--cuda", "12"], 2, "A program has one runtime"),
        (["linked_main.o", "linked_part.o", "-dlink", "-cubin", "-arch=compute_80"], 2, "the targets give 0"),
        (["linked_main.o", "linked_part.o", "-dlink", "-cubin", "--arch=sm_80,sm_86"], 2, "the targets give 2"),
        (["linked_main.o", "linked_part.o", "-o", "-"], 2, "cannot write to standard output"),
    ],
)
def test_a_link_that_cannot_work_says_why(arguments, status, said, objects):
    assert said in " ".join(our_nvcc(*arguments, status=status).stderr.split())
    assert not Path("a.out").exists()


def test_a_device_link_to_a_cubin_says_where_its_objects_disagree(objects):
    said = our_nvcc("-dc", "-arch=sm_80", "-maxrregcount=40", "-Xptxas=-v", PROGRAMS / "linked_part.cu").stderr
    assert "give -Xptxas -v to that command" in " ".join(said.split())
    said = our_nvcc("-dlink", "-cubin", "linked_main.o", "linked_part.o").stderr
    assert re.findall(r"differ in (\S+),", said) == ["-maxrregcount"]
    assert images_in("a_dlink.cubin") == {"sm_80"}


def test_a_build_system_can_ask_which_linker_it_has(here):
    Path("main.c").write_text("int main() {}")
    assert "GNU ld" in our_nvcc("main.c", "-Xlinker", "--version").stdout


def test_a_variable_that_no_object_defines(here):
    Path("k.cu").write_text("extern __device__ int lost;\n__global__ void k() { lost = 1; }\nint main() {}")
    assert "Unresolved extern variable 'lost'" in our_nvcc("-rdc=true", "k.cu", status=1).stderr


def test_objects_for_two_runtimes_are_refused(objects):
    Path("old.cpp").write_text("#include <cuda_runtime.h>\nint f() { return cudaDeviceSynchronize(); }")
    our_nvcc("-c", "old.cpp", "-arch=sm_35")
    said = our_nvcc("linked_main.o", "linked_part.o", "old.o", status=2).stderr
    assert "old.o was compiled for the runtime of CUDA 11.8" in said


def test_nvccs_relocatable_code_is_refused_with_a_way_out(objects):
    peers.nvcc("-dc", "-arch=sm_80", PROGRAMS / "linked_part.cu", "-o", "theirs.o")
    assert "theirs.o has relocatable device code" in our_nvcc("-dlink", "linked_main.o", "theirs.o", status=2).stderr
    assert "theirs.o has relocatable device code" in our_nvcc("theirs.o", "-shared", "-Xlinker=-zdefs", status=1).stderr


def test_check_does_not_pass_an_object_that_is_not_linked_yet(objects):
    assert "Not judged" in cli("check", "linked_part.o", "--gpu", "a100", status=1).stdout


def test_our_objects_and_nvccs_launch_each_others_kernels(here):
    Path("ours.cu").write_text(f"{LAUNCHER}__global__ void from_ours(int *value) {{ *value += 1; }}")
    Path("theirs.cu").write_text(f"{LAUNCHER}__global__ void from_theirs(int *value) {{ *value += 10; }}")
    Path("main.cpp").write_text(
        '#include "expect.h"\nint ours(int *), theirs(int *);\n'
        'int main() { int *value = managed<int>(1); ours(value); printf("%d", theirs(value)); }'
    )
    flags = ["-arch=sm_80", f"-I{PROGRAMS}"]
    our_nvcc("-c", "ours.cu", "-DKERNEL=from_theirs,LAUNCHER=ours", *flags)
    peers.nvcc("-c", "theirs.cu", "-DKERNEL=from_ours,LAUNCHER=theirs", *flags)
    our_nvcc("main.cpp", "ours.o", "theirs.o", *flags, *SHARED)
    assert run_on("a100", "./a.out").stdout == "42"


ONE_NAME = """#include <cstdio>
template <class T> __global__ void implicit() { printf("%d", N); }
template <class T> __global__ void instantiated() { printf("%d", N); }
template __global__ void instantiated<int>();
void LAUNCH() { implicit<int><<<1, 1>>>(); instantiated<int><<<1, 1>>>(); cudaDeviceSynchronize(); }
"""


@pytest.mark.parametrize(("flags", "printed"), [([], "1122"), (["-static-global-template-stub=false"], "1111")])
def test_template_kernels_of_two_sources_stay_apart_as_under_nvcc_13(flags, printed, here):
    Path("k.cu").write_text(ONE_NAME)
    Path("main.cpp").write_text("void first(), second();\nint main() { first(); second(); }")
    for compile_source in (our_nvcc, peers.nvcc):
        compile_source("-c", "k.cu", "-DN=1,LAUNCH=first", *flags, "-o", "first.o")
        compile_source("-c", "k.cu", "-DN=2,LAUNCH=second", *flags, "-o", "second.o")
        peers.run("g++", "main.cpp", "first.o", "second.o", real_runtime(13))
        assert run_on("a100", "./a.out").stdout == printed


def test_another_source_can_launch_an_explicit_instantiation(here):
    Path("k.cu").write_text(ONE_NAME)
    Path("main.cu").write_text(
        "template <class T> __global__ void instantiated();\n"
        "int main() { instantiated<int><<<1, 1>>>(); cudaDeviceSynchronize(); }"
    )
    our_nvcc("k.cu", "main.cu", "-DN=7", *SHARED)
    assert run_on("a100", "./a.out").stdout == "7"


@pytest.mark.parametrize("flags", [[], ["-device-entity-has-hidden-visibility=false"]])
def test_a_library_exports_the_kernels_and_variables_that_it_does_under_nvcc_13(flags, here):
    Path("k.cu").write_text(
        '#define EXPORT __attribute__((visibility("default")))\nextern "C" {\nvoid my_function() {}\n'
        "__device__ int my_variable; __managed__ int my_managed; EXPORT __constant__ int my_exported_variable;\n"
        "__global__ void my_kernel() { my_variable = my_managed + my_exported_variable; }\n"
        "EXPORT __global__ void my_exported_kernel() {}\n}"
    )

    def exported_by(compile_source):
        compile_source("-dc", "k.cu", "-Xcompiler=-fPIC", *flags)
        return set(re.findall(r"GLOBAL +DEFAULT +\d+ (my_\w+)", peers.run("readelf", "-sW", "k.o").stdout))

    assert exported_by(our_nvcc) == exported_by(peers.nvcc)


def test_a_template_that_gcc_mangles_in_another_way_is_named(here):
    declaration = "#include <type_traits>\ntemplate <class T> std::enable_if_t<std::is_integral<T>::value> launch(T)"
    Path("k.cu").write_text(f"{declaration} {{}}\ntemplate void launch(int);")
    Path("main.cpp").write_text(f"{declaration};\nint main() {{ launch(1); }}")
    assert "clang and GCC give different symbols to" in our_nvcc("k.cu", "main.cpp", status=1).stderr
    our_nvcc("k.cu", "main.cpp", "-x", "cu")


def test_static_variables_of_two_sources_stay_apart(here):
    """clang renames a static variable once host code uses it, and leaves earlier kernels with the old name."""
    for name, value in (("first", 1), ("second", 2)):
        Path(f"{name}.cu").write_text(
            f'#include "expect.h"\nstatic __device__ int own = {value};\n'
            "static __global__ void read(int *to) { *to = own; }\n"
            f"int {name}() {{ int *to = managed<int>(1), more = {value} * 10;\n"
            "  OK(cudaMemcpyToSymbol(own, &more, sizeof more)); read<<<1, 1>>>(to); finish(); return *to; }"
        )
    Path("main.cpp").write_text(
        '#include <cstdio>\nint first(), second();\nint main() { printf("%d", first() + second()); }'
    )
    our_nvcc("-rdc=true", "-arch=sm_80", f"-I{PROGRAMS}", "first.cu", "second.cu", "main.cpp", *SHARED)
    assert run_on("a100", "./a.out").stdout == "30"


@pytest.mark.parametrize("flags", [[], ["-rdc=true", "-frandom-seed=1"]])
def test_a_library_is_the_same_wherever_it_is_built(flags, here):
    for folder in (here / "one", here / "another"):
        folder.mkdir()
        shutil.copy(SAXPY, folder)
        cold = {"FATBIN_CACHE_DIR": f"{folder}/cache"}
        our_nvcc("-shared", "-Xcompiler=-fPIC", "saxpy.cu", *flags, *SHARED, cwd=folder, env=cold)
    assert Path("one/a.out").read_bytes() == Path("another/a.out").read_bytes()


def test_a_stored_object_of_each_format_still_links(here):
    our_nvcc("-dlink", "-fatbin", FIXTURES / "formats/relocatable-v1.o", "-o", "linked.fatbin")
    assert [list(image.kernel_names) for image in fatbin.Bundle.open("linked.fatbin").images] == [["saxpy"]] * 2


@pytest.mark.pure
@pytest.mark.parametrize(
    ("section", "said"), [(b'{"format": 2}\n', "a newer fatbin"), (b'{"format": 1}\n', "damaged"), (b"{", "damaged")]
)
def test_a_record_that_we_cannot_read(section, said):
    with pytest.raises(FormatError, match=said):
        list(read_records(section))
