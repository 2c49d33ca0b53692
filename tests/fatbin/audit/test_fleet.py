import pytest
from hypothesis import given
from hypothesis import strategies as st

import fatbin
from fatbin.audit.fleet import parse_fleet, read_fleet
from fatbin.targets.gpu import representatives
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from tests.support.making import FIXTURES, cli

pytestmark = pytest.mark.pure

HEADER = "name, compute_cap, driver_version\n"
V100, A40 = "Tesla V100-SXM2-16GB, 7.0, 470.256.02\n", "NVIDIA A40, 8.6, 535.104.05\n"
TABLE, LIST, LABELS, SINFO = (
    (FIXTURES / f"fleets/{name}.txt").read_text()
    for name in ("smi-table", "smi-list-mig", "kubernetes-labels", "sinfo")
)
SECOND_GPU = "|   1  Tesla V100-SXM2...    Off |   00000000:02:00.0 Off |    0 |\n| N/A 40C |  |  |\n+---+\n"
PROCESSES = "\n+-----+\n| Processes:  |\n|=====|\n|    0   N/A  N/A    77    C   python   100MiB |\n+-----+\n"


def summary(gpus):
    """Each capability and CUDA version, with a star if that is assumed."""
    return " ".join(f"{gpu.capability}@{gpu.driver.cuda}{'*' if gpu.driver_assumed else ''}" for gpu in gpus)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("smi-table.txt", "8.6@12.5"),
        ("smi-list-mig.txt", "8.0@13.5*"),
        ("kubernetes-labels.txt", "9.0@12.4"),
        ("sinfo.txt", "7.5@13.5* 8.0@13.5*"),
        ("orin.csv", "8.7@12.6"),
        ("other-headings.csv", "8.6@11.4"),
        ("one-word-row.csv", "8.6@12.2 3.0@11.4*"),
    ],
)
def test_each_format(file, expected):
    assert summary(read_fleet(FIXTURES / "fleets" / file)) == expected


@pytest.mark.parametrize(
    ("file", "message"),
    [
        ("count-column.csv", "line 1"),
        ("first-node-failed.csv", "line 1: .* query name,driver_version"),
        ("bad-row-before-header.csv", "line 1: '47O.82'"),
        ("joined-lines.csv", "line 1"),
        ("two-encodings.csv", "line 3"),
    ],
)
def test_files_that_are_errors(file, message):
    with pytest.raises(fatbin.InputError, match=message):
        read_fleet(FIXTURES / "fleets" / file)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (TABLE + SECOND_GPU + PROCESSES + "node2\n" + TABLE.replace("12.5", "12.9"), "8.6@12.5 7.0@12.5 8.6@12.9"),
        (
            "".join(f"a: {line}\nb: {line.replace('3080', '2080')}\n" for line in TABLE.splitlines()),
            "8.6@12.5 7.5@12.5",
        ),
        (f"node1\n{LIST}node2\nGPU 0: GRID T4-16Q (UUID: GPU-1)\n", "8.0@13.5* 7.5@13.5*"),
        (LABELS + LABELS.replace("550.54.15", "580.65.06"), "9.0@12.4 9.0@13.0"),
        (
            '{\n  "zone": "a",\n  "nvidia.com/gpu.product": "Tesla-T4",\n  "nvidia.com/cuda.driver.major": "535"\n}',
            "7.5@12.2",
        ),
        ("zone: a\nnvidia.com/gpu.product: NVIDIA-A100-SXM4-40GB-MIG-1g.5gb\n", "8.0@13.5*"),
        ("NAME STATUS LABELS\ncpu Ready a=b,c=\nn1 Ready a=b,nvidia.com/gpu.product=NVIDIA-L4\n", "8.9@13.5*"),
        (SINFO + "cpu[1-9] (null)\nn7 gpu:v100:2(S:0),gpu:h100:1,shard:8\n", "7.5@13.5* 8.0@13.5* 7.0@13.0* 9.0@13.5*"),
        (
            "NodeName=n[1-4] Name=gpu Type=l40s File=/dev/nvidia0\nNodeName=m CPUs=8 Gres=gpu:k80:2\n",
            "8.9@13.5* 3.7@11.4*",
        ),
        ("a Ready a=b,cloud.google.com/gke-accelerator=nvidia-tesla-v100,kubernetes.io/os=linux\n", "7.0@13.0*"),
        ("a Ready a=b,node.kubernetes.io/instance-type=g4dn.xlarge\n", "7.5@13.5*"),
        ("a Ready a=b,node.kubernetes.io/instance-type=a2-highgpu-1g\n", "8.0@13.5*"),
        ("a Ready a=b,node.kubernetes.io/instance-type=p6-b200.48xlarge\n", "10.0@13.5*"),
        ("a Ready a=b,nvidia.com/gpu.product=GRID-V100D-8Q\n", "7.0@13.0*"),
        ('NodeName=a Gres="gpu:v100:4"\n', "7.0@13.0*"),
        ("NodeName=a gres=GPU:k80:2\nNodeName=b Gres=gpu:a100\n", "3.7@11.4* 8.0@13.5*"),
        ("name,gpu,ecc.errors.corrected\nfailover-1,Tesla V100,0\n", "7.0@13.0*"),
        ("index, name, memory.total [MiB]\n0, Tesla T4, 15360 MiB\n", "7.5@13.5*"),
        ("Orin (nvgpu), [N/A], [N/A]\np4d.24xlarge\n", "8.7@12.6* 8.0@13.5*"),
    ],
)
def test_the_ways_in_which_they_are_gathered(text, expected):
    assert summary(parse_fleet(text.encode(), "f")) == expected


def test_a_skipped_title_is_a_note(here):
    (here / "k.ptx").write_text(".version 7.0\n.target sm_70\n.entry k() {}")
    said = cli("check", "k.ptx", "--fleet", "-", input=f"GPU inventory\n{HEADER}{A40}").stderr
    assert said == "note: -, line 1: skipped 'GPU inventory' as a title\n"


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
        (HEADER + A40 + "Mystery-9000\n", "line 3"),
        (HEADER + A40 + "node2\nnode3\n" + V100, "line 3"),
        (HEADER + A40 + "NVIDIA A10", "line 3: the headings have 3 columns"),
        ("No devices were found\n" + HEADER + A40, "line 1: the query failed"),
        (HEADER + "NVIDIA H100, 8.0, 580.65.06\n", "line 2: it gives capability 8.0, but H100 has 9.0"),
        ("Mystery 9000, 8, 535.1\n", "line 1: 8 could be a count"),
        ("NVIDIA A40, Tesla K80\n", "line 1"),
        ("name, compute_cap, software\n" + A40, "line 2: 535.104.05 looks like a driver"),
        (LIST + "Unable to determine the device handle for GPU1\n", "line 3: cannot understand"),
        (TABLE + "NVIDIA-SMI has failed\n", "line 10: cannot understand"),
        (TABLE.replace("RTX 3080 Ti", "..."), "line 7: the name 'NVIDIA GeForce ...' is cut too short"),
        (TABLE.replace("     On  |", "   ERR!  |"), "line 7: cannot find a GPU's name"),
        (LABELS + "nvidia.com/gpu.product=Tesla-T4\n", "line 5: this node has other labels"),
        (LABELS.replace("major=9", "major=8"), "line 1: it gives capability 8.0"),
        ("n1 Ready a=b,nvidia.com/gpu.present=true\n", "line 1: the node has no nvidia.com/gpu.product"),
        ("type,gpu\ng4dn.xlarge,Tesla V100\n", "line 2: it names both"),
        (HEADER + A40 + "Card, 1, 470.57\n" + "gpu, soon, 470.57\n", "line 4"),
        (LABELS + "n1 Ready a=b,feature.node.kubernetes.io/pci-10de.present=true\n", "line 5: the node has no"),
        (SINFO + "n7 gpu:a100:2(S:0),gpu:\n", "line 4: .* is cut short"),
        (SINFO + "n7 gpu:h100:4(S:0-1),gp\n", "line 4: .* is cut short"),
        (SINFO + "NodeName=g[2-9] AutoDetect=nvml\n", "line 4: .* with no type"),
        (SINFO + "NodeName=b Gres=gpu\n", "line 4: .* has a GPU with no type"),
        (SINFO + "node07 gpu:4\n", "line 4: .* has a GPU with no type"),
        (SINFO + "node07 gpu:a10\n", "line 4: .* is cut short"),
        (SINFO + "slurm_load_node: Unable to contact slurm controller\n", "line 4: cannot understand"),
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
