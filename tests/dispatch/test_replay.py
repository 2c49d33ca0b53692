import io
import os
import resource
import signal
import sys
from ctypes import byref, c_size_t, c_uint64
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest

import dispatch
import fatbin
from dispatch.replay.comparison import Tolerance, compare
from dispatch.replay.element_types import typed_memory
from fatbin.formats import recording
from fatbin.vgpu.launcher import environment
from tests.support import raw_driver
from tests.support.lending import Lent
from tests.support.making import FIXTURES, ROOT, SAXPY, assorted, cli, cli_json, saxpy
from tests.support.peers import run
from tests.support.virtual import in_child

replay = dispatch.replay_recording
NODE = np.dtype([("next", "u8"), ("value", "i8")])


@pytest.fixture(scope="module")
def bundle():
    return assorted()


@pytest.fixture(scope="module")
def from_k40(tmp_path_factory):
    folder = tmp_path_factory.mktemp("k40")
    saxpy().save(folder / "b.fatbin")
    env = {**os.environ, **environment("k40@470", bundles=[folder / "b.fatbin"]), "FATBIN_RECORD": "made"}
    assert "are right" in run(sys.executable, ROOT / "examples/saxpy.py", "b.fatbin", env=env, cwd=folder).stdout
    (folder / "b.fatbin").unlink()
    (path,) = (folder / "made").iterdir()
    return path


def recorded(program, folder, gpus="k40", **settings):
    def main():
        with dispatch.record(folder, **settings) as files:
            program()
        return files

    return in_child(main, gpus=gpus)


def variant(old, new, source=SAXPY, **options):
    assert old in source.read_text()
    Path("variant.cu").write_text(source.read_text().replace(old, new))
    fatbin.build("variant.cu", arch="compute_35", **options).save("variant.fatbin")
    return "variant.fatbin"


@pytest.mark.parametrize(
    ("gpu", "flags", "image"),
    [
        ("k40", "", "sm_35"),
        ("v100", "", "sm_70"),
        ("h100", "", "compute_80"),
        ("v100", "--image compute_35", "compute_35"),
        ("a100", "--image sm_80 --grid 196 --block 512", "sm_80"),
    ],
)
def test_a_k40_launch_replays_equal(gpu, flags, image, from_k40):
    result = cli_json("replay", from_k40, *flags.split(), "--repeat", "2", env=environment(gpu))
    assert (result["equal"], result["image"], len(result["seconds"]), result["notes"]) == (True, image, 2, [])
    assert [(b["name"], b["type"], b["shape"]) for b in result["buffers"]] == [
        (f"argument {n}", "float32", [100_000]) for n in (3, 4)
    ]


def test_the_released_format_still_replays():
    assert "saxpy: equal" in cli("replay", FIXTURES / "formats/saxpy-v1.recording", env=environment("v100")).stdout


def test_inspect_describes_it_and_check_judges_it(from_k40):
    said = cli("inspect", from_k40).stdout
    assert all(words in said for words in ("saxpy(100000, 2.0, 0x4000000000, ", "ran sm_35 on Tesla K40", "compute_80"))
    (described,) = cli_json("inspect", from_k40)["recordings"]
    assert (described["grid"], [b["changed"] for b in described["buffers"]]) == ([391, 1, 1], [False, True])
    assert fatbin.check(from_k40, "v100")[0].verdict == "native"


def test_a_changed_kernel_is_caught_at_the_right_element(from_k40, here):
    changed, env = variant("+ y[i]", "+ y[i] + (i == 70001 ? 0.5f : i == 90000 ? -3 : 0)"), environment("v100")
    x, y = cli_json("replay", from_k40, "--bundle", changed, env=env, status=1)["buffers"]
    assert (x["differing"], y["differing"], y["largest_error"]) == (0, 2, 3)
    assert y["first"] == {"index": [70001], "field": "", "recorded": 140003, "replayed": 140003.5}
    assert (
        "[90000] was 180001.0, is 179998.0"
        in cli("replay", from_k40, "--bundle", changed, "--atol", "1", env=env, status=1).stdout
    )
    assert "99,744 of 100,000" in cli("replay", from_k40, "--grid", "1", env=env, status=1).stdout


@pytest.mark.parametrize(
    ("old", "new"), [("float a", "int a"), ("int n", "int n, int m"), ("const float *x", "const int *x")]
)
def test_a_changed_signature_is_an_error(old, new, from_k40, here):
    assert (
        "signature has changed"
        in cli("replay", from_k40, "--bundle", variant(old, new), env=environment("v100"), status=2).stderr
    )


def test_fast_math_needs_a_tolerance(bundle, here):
    (path,) = recorded(
        lambda: (
            dispatch.load(bundle)
            .kernel("waves")
            .launch(dispatch.to_device(np.linspace(0, 3, 256, dtype="f4")), grid=1, block=256)
        ),
        "r",
    )
    assorted(fast_math=True).save("fast.fatbin")
    cli("replay", path, "--bundle", "fast.fatbin", env=environment("h100"), status=1)
    cli("replay", path, "--bundle", "fast.fatbin", "--rtol", "1e-5", "--atol", "1e-6", env=environment("h100"))


def linked_list(bundle):
    nodes = [dispatch.to_device(np.array((0, 1), NODE))]
    for value in range(2, 200):
        nodes.append(dispatch.to_device(np.array((nodes[-1].pointer, value), NODE)))
    dispatch.load(bundle).kernel("double_list").launch(nodes[-1], grid=1, block=1)
    assert nodes[0].to_host()["value"] == 2


def test_a_linked_list(bundle, here):
    (path,) = recorded(lambda: linked_list(bundle), "r")
    result = cli_json("replay", path, env=environment("h100"))
    assert (result["equal"], sum(b["type"] == "16-byte struct" for b in result["buffers"])) == (True, 199)
    changed = variant("node->value *= 2", "node->value *= node->next ? 2 : 3", FIXTURES / "kernels/assorted.cu")
    assert "[].value was 2, is 3" in cli("replay", path, "--bundle", changed, env=environment("v100"), status=1).stdout


def test_variables_and_the_addresses_in_them(bundle, here):
    def program():
        module, x = dispatch.load(bundle), dispatch.zeros(1)
        module.variable("weights", "f4").copy_from([3, 4])
        for _ in range(2):
            module.kernel("count").launch(x, grid=1, block=1)
        place = dispatch.to_device(np.uint64(module.variable("counter").pointer))
        module.kernel("follow").launch(place, grid=1, block=1)
        assert (x.to_host(), module.variable("counter", "i4").to_host()) == (84, 8)

    def replay_elsewhere(paths):
        dispatch.zeros(5), dispatch.load(bundle)  # So that the variables get other addresses.
        return [replay(path, repeat=1).equal for path in paths]

    paths = recorded(program, "r", limit=None)
    assert in_child(replay_elsewhere, paths, gpus="a100") == [True] * 3
    changed = variant("++counter", "(counter += 2)", FIXTURES / "kernels/assorted.cu")
    buffers = cli_json("replay", paths[1], "--bundle", changed, env=environment("v100"), status=1)["buffers"]
    assert {b["name"]: b["first"]["replayed"] for b in buffers if b["first"]} == {"argument 1": 96, "counter": 8}


@pytest.mark.vgpu("v100")
def test_other_memory_is_rebased(here):
    cuda, raw = raw_driver.start(), c_uint64()
    assert cuda.cuMemAlloc_v2(byref(raw), c_size_t(64)) == 0
    kernel, x = dispatch.load(saxpy("compute_35")).kernel("saxpy"), dispatch.to_device(np.arange(12, dtype="f4"))
    head, tail = Lent(x, shape=(8,)), Lent(x, shape=(8,), data=(x.pointer + 16, False))
    with dispatch.record("r", limit=None) as files:
        kernel.launch(4, 2, head, tail, grid=1, block=4, stream=raw_driver.new_stream(cuda))
        kernel.launch(4, 2, x, raw.value + 16, grid=1, block=4)
        kernel.launch(0, 2, x, 0x1230, grid=1, block=4)
    overlapping, bare = replay(files[0]), replay(files[1])
    assert overlapping.equal is bare.equal is True
    assert [(b.type, b.shape) for b in (*overlapping.buffers, *bare.buffers)] == [
        ("float32", (n,)) for n in (12, 12, 16)
    ]
    assert "pointers inside it are not followed" in overlapping.notes[0]
    assert not replay(files[0], block=3).equal
    with pytest.raises(fatbin.InputError, match="argument 4 points at memory that was not recorded"):
        replay(files[2])


@pytest.mark.vgpu
@pytest.mark.parametrize("gpu", ["v100@470", "v100"])
def test_a_range_that_is_taken_is_an_error(gpu, bundle, here):
    with dispatch.record("r") as files:
        x = dispatch.zeros(4, "i4")
        dispatch.load(bundle).kernel("fill").launch(x, 1, grid=1, block=4)
    with pytest.raises(dispatch.DriverError, match="cannot have the addresses 0x4000000000"):
        replay(files[0])
    del x
    assert replay(files[0], repeat=1).equal


@pytest.mark.vgpu("v100", faults=["cuMemAddressReserve=801"])
def test_recording_works_with_no_range(bundle, here, caplog):
    with dispatch.record("r") as files:
        dispatch.load(bundle).kernel("fill").launch(dispatch.zeros(4, "i4"), 1, grid=1, block=4)
    assert "will not keep their addresses" in caplog.text
    assert replay(files[0]).equal


@pytest.mark.vgpu("v100")
def test_freed_arrays_give_their_addresses_back_once_kernels_are_done(bundle, here):
    kernel, stream = dispatch.load(bundle).kernel("fill"), raw_driver.new_stream(raw_driver.start())
    with dispatch.record("r", kernels="none"):
        kept, seen = dispatch.zeros(1), set()
        for _ in range(20):
            seen.add((x := dispatch.empty(1 << 20, "i4")).pointer)
            kernel.launch(x, 1, grid=1, block=1, stream=stream)
    dispatch.synchronize()
    assert len(seen | {kept.pointer}) == 3


@pytest.mark.parametrize(
    ("env", "names"),
    [
        ({}, ["fill", "fill", "shapes_scale_int"]),
        ({"KERNELS": "shapes::scale, nothing"}, ["shapes_scale_int"]),
        ({"LIMIT": "2", "KERNELS": "f*"}, ["fill"] * 3),
        ({"LIMIT": "all", "OUTPUTS": "0"}, ["fill"] * 4 + ["shapes_scale_int"]),
        ({"MEMORY": "1K"}, []),
    ],
)
def test_settings(env, names, bundle, here):
    def program():
        module, x = dispatch.load(bundle), dispatch.zeros(512, "i4")
        for block in (1, 1, 1, 2):
            module.kernel("fill").launch(x, 7, grid=1, block=block)
        module.kernel("scale<int>").launch(x, 2, grid=1, block=1)
        return x.to_host()[:3].tolist()

    settings = {"FATBIN_RECORD": "r", **{f"FATBIN_RECORD_{name}": value for name, value in env.items()}}
    assert in_child(program, gpus="v100", env=settings) == [14, 7, 0]
    paths = sorted(here.glob("r/*"))
    assert [path.name.split("-")[1] for path in paths] == names
    if "OUTPUTS" in env:
        assert cli_json("replay", paths[0], env=environment("v100"))["equal"] is None


@pytest.mark.vgpu("v100")
def test_only_what_changed_is_stored_and_a_full_disk_loses_nothing(bundle, here, caplog):
    kernel, noise = dispatch.load(bundle).kernel("fill"), np.random.default_rng(0).integers(0, 2**31, 1 << 20, "i4")
    with dispatch.record("r", limit=None) as files:
        x, _ = dispatch.to_device(noise), dispatch.zeros(1 << 24)
        kernel.launch(x, 1, grid=1, block=8)
        assert os.path.getsize(files[0]) < noise.nbytes + 50_000
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        for value, room in enumerate([1 << 20, os.path.getsize(files[0]) + 1000]):  # Before the launch, and after it.
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
            kernel.launch(x, value, grid=1 + 4096 * value, block=8)
            assert x.to_host()[0] == value
    assert (len(os.listdir("r")), caplog.text.count("was not recorded: cannot write")) == (1, 2)


@pytest.mark.vgpu("v100")
def test_a_launch_that_faults_is_recorded_and_still_fails(bundle, here):
    with dispatch.record("r") as files:
        dispatch.load(bundle).kernel("trap").launch(grid=1, block=1)
    with pytest.raises(dispatch.DriverError):
        dispatch.synchronize()
    assert "the kernel failed" in cli("inspect", files[0]).stdout


def test_nothing_is_imported_while_it_is_off():
    script = (
        "import sys, dispatch.loader; print(*(name for name in sys.modules if 'record' in name or 'replay.' in name))"
    )
    assert run(sys.executable, "-c", script).stdout.split() == []


def compared(recorded, replayed, rtol=0, atol=0):
    memory = typed_memory("x", "fixed", 0, recorded.shape, recorded.dtype)
    chunks = (
        [array.tobytes()[start : start + size] for start, size in memory.spans()] for array in (recorded, replayed)
    )
    return compare(memory, *chunks, Tolerance(rtol, atol))


def test_comparing_by_type():
    old, new = (
        np.array([[np.nan, 0, np.inf], [100, 1, np.inf]], "f2"),
        np.array([[-np.nan, -0.0, np.inf], [101, np.nan, 5]], "f2"),
    )
    assert compared(old, new).differing == 5
    loose = compared(old, new, rtol=0.02)
    assert (loose.differing, loose.first.index, loose.largest_error) == (2, (1, 1), np.inf)
    large = compared(np.array([2**62, -(2**63)]), np.array([2**62 + 1, -(2**63)]), rtol=1, atol=9)
    assert (large.differing, large.largest_error) == (1, 1)
    assert compared(np.array([1j], "c8"), np.array([1.01j], "c8"), atol=0.02).differing == 0


def test_a_struct_that_straddles_chunks_and_whose_padding_differs():
    kind = np.dtype([("tag", "i1"), ("at", "f8", 2)], align=True)
    old, new = np.zeros(50_000, kind), np.full(50_000 * 24, 9, "u1").view(kind)
    new["tag"], new["at"] = 0, 0
    new["at"][43_690, 1] = 2
    result = compared(old, new)
    assert (result.differing, astuple(result.first)) == (1, ((43_690,), ".at[1]", 0, 2))


def with_index(path, change):
    data = path.read_bytes()
    launch, file = recording.Recording(data).launch, io.BytesIO()
    writer = recording.Writer(file)
    writer._append(data[16:])
    change(launch)
    writer.finish(launch, bytes(saxpy()))
    Path("changed").write_bytes(file.getvalue())
    return "changed"


@pytest.mark.parametrize(
    ("part", "key", "value"),
    [
        ("memory", "shape", (1 << 38,)),
        ("memory", "before", [(1 << 40, 5)]),
        ("memory", "fields", [("", 0, "O", 1)]),
        ("memory", "address", 0x4000061C00),
        ("launch", "grid", (1, 1)),
        ("launch", "arguments", "00"),
    ],
)
def test_a_damaged_index_is_refused_before_anything_is_allocated(part, key, value, from_k40, here):
    assert recording.Recording(Path(with_index(from_k40, id)).read_bytes()).launch.kernel == "saxpy"
    changed = with_index(from_k40, lambda launch: setattr(launch.memory[0] if part == "memory" else launch, key, value))
    with pytest.raises(fatbin.FormatError, match="changed: the recording's index is damaged"):
        replay(changed)


def test_damaged_memory_is_never_a_pass(from_k40, here):
    data = bytearray(from_k40.read_bytes())
    data[1000] ^= 1
    Path("damaged").write_bytes(data)
    assert "damaged: the recording is damaged" in cli("replay", "damaged", env=environment("v100"), status=2).stderr


def test_a_variable_passed_as_an_argument(here):
    Path("k.cu").write_text("__device__ float buffer[4];\n__global__ void count(float *p) { p[threadIdx.x] += 1; }\n")
    built = fatbin.build("k.cu", arch="compute_35")

    def program():
        module = dispatch.load(built)
        buffer = module.variable("buffer", "f4")
        buffer.copy_from([1, 2, 3, 4])
        module.kernel("count").launch(buffer, grid=1, block=4)
        assert buffer.to_host().tolist() == [2, 3, 4, 5]

    (path,) = recorded(program, "made")
    result = cli_json("replay", path, env=environment("v100"))
    assert (result["equal"], [(b["name"], b["type"]) for b in result["buffers"]]) == (True, [("buffer", "float32")])
    assert cli_json("replay", path, "--block", "3", env=environment("v100"), status=1)["buffers"][0]["differing"] == 1


@pytest.mark.vgpu("v100")
def test_blocks_that_end_out_of_order(here):
    kernel = dispatch.load(saxpy("compute_35")).kernel("saxpy")

    def launch():
        kernel.launch(1, 2.0, dispatch.zeros(1), dispatch.zeros(1), grid=1, block=1)

    first, second = dispatch.record("first", limit=None), dispatch.record("second", limit=None)
    files = [first.__enter__(), second.__enter__()]
    first.__exit__(None, None, None)
    launch()
    second.__exit__(None, None, None)
    launch()
    assert [len(made) for made in files] == [0, 1]
