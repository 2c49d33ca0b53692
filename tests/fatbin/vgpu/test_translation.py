"""Hand-written PTX: parameters, calls, asynchronous copies, clusters, and kernels long enough to be cut into chunks."""

import re
from pathlib import Path

import numpy as np
import pytest

import dispatch
import fatbin
from fatbin.vgpu.ptx.chunks import STEPS_PER_CHUNK
from fatbin.vgpu.ptx.instructions import MissingFeatureError
from fatbin.vgpu.ptx.link import link
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.syntax import UnsupportedError
from fatbin.vgpu.ptx.translate import translate
from tests.support.making import FIXTURES, cli_json, toolkit
from tests.support.virtual import in_child

CASES = FIXTURES / "cases"
START = """.reg .b32 a, b, c, i, n; .reg .b64 p, q, s; .reg .pred t;
    ld.param.u64 p, [out]; mov.u32 i, %tid.x; mad.wide.u32 q, i, 4, p;"""


def run(body, *, before="", directives="", size=32, grid=1, block=1, target="sm_90"):
    head = f".version 8.7\n.target {target}\n.address_size 64\n{before}\n"
    text = f"{head}.visible .entry k(.param .u64 out) {directives} {{ {START}\n{body} }}"
    out = dispatch.to_device(np.arange(size, dtype=np.uint32))
    dispatch.load(text.encode()).kernel("k").launch(out, grid=grid, block=block)
    return out.to_host().tolist()


def run_aligned_param(bundle):
    out = dispatch.zeros(3, np.int32)
    dispatch.load(bundle).kernel("k").launch(out, np.arange(100, 132, dtype=np.int32).tobytes(), 9, grid=1, block=1)
    return out.to_host().tolist()


def test_a_struct_aligned_beyond_16_bytes_lies_where_the_cubin_says(here):
    fatbin.build(CASES / "aligned_param.cu", arch="sm_80,sm_90", ptx="all").save("b")
    offsets = {
        image["target"]: [param["offset"] for param in image["kernels"][0]["params"]]
        for image in cli_json("inspect", "b", "--kernels")["containers"][0]["images"]
    }
    assert (offsets["sm_80"], offsets["sm_90"]) == ([0, 32, 160], [0, 48, 176])
    recorded = {
        str(image.target): image._stored.record.signatures["k"]
        for image in fatbin.Bundle((here / "b").read_bytes()).images
    }
    assert {target: [param.offset for param in params] for target, params in recorded.items()} == offsets
    assert recorded["sm_90"][2].declared == "int"
    for gpu in ("a100", "h100", "b200"):
        assert in_child(run_aligned_param, "b", gpus=gpu, bundles=["b"]) == [100, 104, 9]


def record_aligned_param(bundle):
    with dispatch.record("launches"):
        run_aligned_param(bundle)


def test_such_a_launch_replays_on_a_gpu_with_other_offsets(here):
    fatbin.build(CASES / "aligned_param.cu", arch="sm_80,sm_90", ptx="all").save("b")
    in_child(record_aligned_param, "b", gpus="a100", bundles=["b"])
    recording = next(here.glob("launches/*"))
    assert in_child(lambda: dispatch.replay_recording(recording).equal, gpus="h100", bundles=["b"])


@pytest.mark.parametrize(("name", "kernel", "wanted"), [("sub_carry", "flag", 0), ("vector_call", "k", 7)])
@pytest.mark.vgpu("v100")
def test_a_borrow_and_a_vector_argument(name, kernel, wanted):
    out = dispatch.to_device(np.int32([99]))
    dispatch.load(CASES / f"{name}.ptx").kernel(kernel).launch(out, grid=1, block=1)
    assert out.to_host() == wanted


@pytest.mark.vgpu("h100")
def test_vectors_pass_both_ways_through_a_call_that_waits():
    swap = """.func (.reg .v2 .u32 r) swap(.reg .u32 k, .reg .v4 .u32 v) {
        bar.sync 0; add.u32 r.x, v.w, k; mov.u32 r.y, v.y; ret; }"""
    body = """.reg .v4 .u32 four; .reg .v2 .u32 two; mov.v4.u32 four, {1, 2, 3, 4};
        call (two), swap, (10, four); st.v2.u32 [p], two;"""
    assert run(body, before=swap, size=2) == [14, 2]


@pytest.mark.vgpu("h100", threads=4)
def test_every_block_of_a_launch_has_one_grid_id():
    body = "mov.u64 s, %gridid; mov.u32 a, %ctaid.x; mad.wide.u32 q, a, 4, p; st.u32 [q], s;"
    first, second = (set(run(body, size=4096, grid=4096, block=64)) for _ in range(2))
    assert len(first) == len(second) == 1
    assert first != second


@pytest.mark.vgpu("b200")
def test_floats_packed_in_pairs():
    body = "mov.b64 s, {0f40000000, 0f40400000}; fma.rn.f32x2 s, s, s, s; st.u64 [p], s;"
    assert np.uint32(run(body, size=2, target="sm_100")).view(np.float32).tolist() == [6, 12]


COPIES = """.shared .align 16 .b32 m[12]; st.shared.v4.u32 [m], {9, 9, 9, 9}; st.shared.v4.u32 [m+16], {9, 9, 9, 9};
    st.shared.v4.u32 [m+32], {9, 9, 9, 9}; setp.eq.u32 t, i, 0;
    cp.async.cg.shared.global [m], [p+16], 16, 8; cp.async.ca.shared.global [m+32], [p+4096], 4, t;
    cp.async.commit_group; cp.async.ca.shared.global [m+16], [p+32], 16; cp.async.commit_group; WAIT;
    ld.shared.v4.u32 {a, b, c, n}, [m]; st.v4.u32 [p], {a, b, c, n};
    ld.shared.u32 a, [m+16]; ld.shared.u32 b, [m+32]; st.v2.u32 [p+16], {a, b};"""


@pytest.mark.vgpu("h100")
def test_an_asynchronous_copy_lands_only_when_its_group_is_waited_for():
    assert run(COPIES.replace("WAIT", "cp.async.wait_group 2"))[:6] == [9, 9, 9, 9, 9, 9]
    assert run(COPIES.replace("WAIT", "cp.async.wait_group 1"))[:6] == [4, 5, 0, 0, 9, 0]
    assert run(COPIES.replace("WAIT", "cp.async.wait_all"))[:6] == [4, 5, 0, 0, 8, 0]


@pytest.mark.parametrize("version", ["12.9", "13.5"])
def test_each_instruction_that_libcudacxx_wraps_is_translated_or_listed_as_missing(version):
    unlisted, count = set(), 0
    for header in Path(toolkit(version).root).rglob("cuda/__ptx/instructions/generated/*.h"):
        for statement in re.findall(r'asm(?: volatile)?\(\s*"(\w+\.[^"]*;)"', header.read_text()):
            body = re.sub(r"%(\d+)", r"v\1", statement).replace("%%", "%")
            count += 1
            try:
                translate(PtxModule(f".entry k() {{ .reg .b64 v<300>; {body} }}".encode()), "k")
            except MissingFeatureError:
                pass
            except UnsupportedError:
                unlisted.add(body)
    assert count > 400
    assert unlisted == {"mov.u64 v0, %current_graph_exec;"}


@pytest.mark.vgpu("h100")
def test_a_kernel_may_reach_many_functions():
    functions = [f".func (.reg .b32 y) add{n}(.reg .b32 x) {{ add.u32 y, x, {n}; ret; }}" for n in range(70)]
    calls = " ".join(f"call (a), add{n}, (a);" for n in range(70))
    assert run(f"mov.u32 a, 0; {calls} st.u32 [p], a;", before="\n".join(functions), size=1) == [sum(range(70))]


def test_linking_renames_only_the_private_names_that_clash():
    head = ".version 7.0\n.target sm_80\n.address_size 64\n"
    first = ".global .u32 both = 1; .global .u32 public_later = 2;"
    second = ".global .u32 both = 3; .global .u32 alone = 4; .visible .global .u32 public_later = 5;"
    linked = PtxModule(link([(head + text).encode() for text in (first, second)]))
    assert linked.variables.keys() == {"both", "public_later$0", "both$1", "alone", "public_later"}


PAIR = {"directives": ".reqnctapercluster 2", "grid": 2}
NEIGHBOUR = """.shared .align 8 .b64 gate; .shared .b32 m;
    mov.u32 n, %cluster_ctarank; xor.b32 c, n, 1; mov.u32 a, m; mapa.shared::cluster.u32 a, a, c;"""


@pytest.mark.vgpu("h100")
def test_blocks_of_a_cluster_hand_over_through_an_mbarrier():
    body = f"""{NEIGHBOUR} mbarrier.init.shared.b64 [gate], 1; fence.mbarrier_init.release.cluster;
        mbarrier.arrive.expect_tx.shared.b64 _, [gate], 4; barrier.cluster.arrive; barrier.cluster.wait;
        mov.u32 b, gate; mapa.shared::cluster.u32 b, b, c; add.u32 c, n, 70;
        st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [a], c, [b];
        again: mbarrier.try_wait.parity.shared.b64 t, [gate], 0; @!t bra again;
        ld.shared.u32 a, [m]; mad.wide.u32 q, n, 4, p; st.u32 [q], a;"""
    assert run(body, size=2, **PAIR) == [71, 70]


@pytest.mark.parametrize("address", ["mapa.u64 s, s, 0;", ""])
@pytest.mark.vgpu("h100")
def test_a_shared_address_means_the_same_in_every_block_of_a_cluster(address):
    """Block 0 publishes the address of its own `m`, and both read through it."""
    sync = "barrier.cluster.arrive; barrier.cluster.wait;"
    body = f""".shared .b32 m; mov.u32 n, %cluster_ctarank; add.u32 c, n, 70; st.shared.u32 [m], c;
        cvta.shared.u64 s, m; {address} setp.eq.u32 t, n, 0; @t st.u64 [p+16], s; {sync}
        ld.u64 s, [p+16]; ld.u32 a, [s]; isspacep.shared t, s; selp.u32 b, 1, 0, t;
        mad.wide.u32 q, n, 8, p; st.v2.u32 [q], {{a, b}}; {sync}"""
    assert run(body, size=6, **PAIR)[:4] == [70, 1, 70, 0]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{NEIGHBOUR} ld.shared::cluster.u32 b, [a]; st.u32 [p], b;", "block 0, which has ended"),
        (f"{NEIGHBOUR} mapa.shared::cluster.u32 a, a, 2; st.shared::cluster.u32 [a], 1;", "block 2 of a cluster of 2"),
        (f"{NEIGHBOUR} mbarrier.init.shared.b64 [gate], 1; mbarrier.arrive.shared.b64 s, [gate], 2;", "more arrivals"),
        (
            "setp.eq.u32 t, i, 0; @t barrier.cluster.arrive; @t barrier.cluster.wait; bar.sync 0;",
            "cluster barrier that can never complete",
        ),
    ],
)
@pytest.mark.vgpu("h100")
def test_mistakes_in_a_cluster_are_faults(body, message):
    with pytest.raises(dispatch.DriverError, match=message):
        run(body, block=2, **PAIR)


#: With the 12 instructions around them, these loops end just before, at and just after the end of a chunk.
AROUND_A_CHUNKS_END = [STEPS_PER_CHUNK - 12 + extra for extra in (-1, 0, 1, 2)]


@pytest.mark.parametrize("length", [*AROUND_A_CHUNKS_END, 3 * STEPS_PER_CHUNK])
@pytest.mark.vgpu("h100")
def test_registers_and_branches_cross_chunks(length):
    """A loop of three rounds spans the chunks. It has guarded writes, a shuffle, and a branch to the very end."""
    steps = [f"mad.lo.u32 a, a, 3, {index};" if index % 50 else "@t xor.b32 a, a, n;" for index in range(length)]
    body = f"""mov.u32 a, i; mov.u32 n, 0; setp.lt.u32 t, i, 16; top: {" ".join(steps)}
        shfl.sync.bfly.b32 a, a, 1, 31, -1; add.u32 n, n, 1; .reg .pred more; setp.lt.u32 more, n, 3; @more bra top;
        @t bra end; st.u32 [q], a; end:"""
    values = np.arange(32, dtype=np.uint32)
    for round_ in range(3):
        for index in range(length):
            values = values * 3 + index if index % 50 else np.where(np.arange(32) < 16, values ^ round_, values)
        values = values[np.arange(32) ^ 1]
    assert run(body, block=32) == [*range(16), *values[16:].tolist()]
