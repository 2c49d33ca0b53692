import pytest
from hypothesis import given
from hypothesis import strategies as st

import fatbin
from fatbin.audit.fleet import parse_fleet
from fatbin.targets.gpu import representatives
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from tests.support.making import cli

pytestmark = pytest.mark.pure

HEADER = "name, compute_cap, driver_version\n"
V100, A40 = "Tesla V100-SXM2-16GB, 7.0, 470.256.02\n", "NVIDIA A40, 8.6, 535.104.05\n"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + V100 + V100 + HEADER + A40,
        V100 + "\n" + A40,
        f"==> node1 <==\n{HEADER}{V100}\nnode2\n{HEADER}{A40}",
        f"node1: {HEADER}node1: {V100}node2: {A40}",
        f"node1, {V100}node2, {A40}",
        f"GPU inventory, March,,\n,,\n{HEADER}{V100}{A40},,\n",
        "sep=;\nname;compute_cap;driver_version\nTesla V100;7;470.256.02\nNVIDIA A40;8,6;53510405\n",
        'driver_version,index,name,compute_cap\n470.256.02,0,"Tesla V100",7\n535.104.05,1,NVIDIA A40,08-Jun\n',
        f'"{HEADER.strip()}"\n"{V100.strip()}"\n"{A40.strip()}"\n',
        "Tesla V100\t7.0\t470.256.02\nNVIDIA A40\t8.6\t535.104.05",
        "name, driver_version\nTesla V100, 470.256.02\nNVIDIA A40, 535.104.05\n",
        "Tesla V100, [N/A], 470.256.02\n# a remark\nA name that is not in any table, 8.6, 535.104.05\n",
    ],
)
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_fleet_files_as_people_save_them(text, encoding, line_end):
    gpus = parse_fleet(text.replace("\n", line_end).encode(encoding), "f.csv")
    assert [(str(gpu.capability), gpu.driver.version[:3]) for gpu in gpus] == [("7.0", "470"), ("8.6", "535")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no GPU"),
        (HEADER, "lists no GPU"),
        (V100 + "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n", "line 2"),
        (V100 + "Mystery 9000, [N/A], 535.1\n", "line 2: unknown GPU"),
        (HEADER + "NVIDIA A40, 8.6, soon\n", "line 2: 'soon' is not a driver"),
        ("RTX 6000, 535.1\n", "names several GPUs"),
        ("PK\x03\x04", "save it as CSV"),
    ],
)
def test_a_row_that_cannot_be_read_is_never_dropped(text, message):
    with pytest.raises(fatbin.InputError, match=message):
        parse_fleet(text.encode(), "f.csv")


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        ("fatbin", "sm_35,sm_70,sm_80,sm_120,compute_120"),
        ("cmake", "35-real;70-real;80-real;120"),
        ("torch", "3.5;7.0;8.0;12.0+PTX"),
        ("nvcc", "-gencode arch=compute_120,code=sm_120 -gencode arch=compute_120,code=compute_120"),
    ],
)
def test_plan(format, expected):
    finished = cli("plan", "--fleet", "-", "--gpu", "k40,k80,t4,a100,l4,rtx5090", "--format", format, input=V100 + A40)
    assert finished.stdout.strip().endswith(expected)
    assert "CUDA 11.0 to 11.8 builds sm_35, sm_70, sm_80" in finished.stderr
    assert "CUDA 12.8 to 13.5 builds sm_120" in finished.stderr


@given(st.lists(st.sampled_from(representatives()), min_size=1))
def test_a_plan_serves_every_gpu_and_has_no_spare_target(gpus):
    cubins = fatbin.plan(gpus).targets[:-1]
    serving = [{target for target in cubins if fit(target, gpu.capability) is Standing.LOADS} for gpu in gpus]
    assert all(serving)
    assert all({target} in serving for target in cubins)
