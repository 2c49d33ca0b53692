"""nvcc's command line, beside what nvcc 13.0 makes of the same words."""

import re
import shlex

import pytest

from fatbin.builder.jobs import plan_jobs
from fatbin.errors import InputError
from fatbin.sdk.command_line import INPUT, CommandLine, Phase, nvcc_flags
from fatbin.sdk.target_choice import asked_for, nvcc_default
from fatbin.targets.target import Version
from tests.support import peers
from tests.support.making import SAXPY
from tests.support.programs import our_nvcc


def read(text):
    return CommandLine(shlex.split(text))


def dry_run(text):
    return peers.nvcc("--dryrun", "-c", SAXPY, *shlex.split(text)).stderr


def test_the_table_has_every_flag_of_nvccs_help():
    listed = re.findall(r"^(--[\w-]+)(.*?)(?:\((-[\w-]+)\))? *$", peers.nvcc("--help").stdout, re.MULTILINE)
    assert len(listed) > 120
    for long, value, short in listed:
        flag = nvcc_flags()[short or long]
        if flag.support != "refused":
            assert f"--{flag.long}" == long
            assert flag.takes or not value.strip()  # The help does not show the value of every flag that takes one.


@pytest.mark.parametrize(
    "text",
    [
        "",
        "-arch=sm_80",
        "-arch sm_90a",
        "-arch=compute_80",
        "-arch=all-major",
        "--gpu-architecture=compute_80 --gpu-code=sm_80,sm_86",
        "-gencode arch=compute_75,code=sm_80 -gencode=arch=compute_90,code=compute_90",
        "'--generate-code=arch=compute_80,code=[compute_80,sm_80]'",
        "-gencode 'arch=compute_80,code=\"sm_80,compute_80\"' -arch=sm_90",
    ],
)
def test_targets_mean_what_they_do_to_nvcc(text):
    runtime = Version(13, 0)
    jobs = plan_jobs(asked_for(read(text), runtime, list) or nvcc_default(runtime), ptx="auto")
    images = re.findall(r"kind=(elf|ptx),sm=(\w+)", dry_run(text))
    assert {str(job.target) for job in jobs if job.cubin} == {
        f"sm_{number}" for kind, number in images if kind == "elf"
    }
    assert {str(job.arch) for job in jobs if job.ptx} >= {f"sm_{number}" for kind, number in images if kind == "ptx"}


@pytest.mark.parametrize("text", ["-DA=1,B", "-D A=1 --define-macro B", "-D=A", r"'-DA=1\,2'", "'-DA=\"x,y\"'"])
def test_lists_are_split_as_nvcc_splits_them(text):
    command = next(line for line in dry_run(text).splitlines() if " -E " in line)
    theirs = re.findall(r'-D "([AB].*?)"(?= )', command)
    assert [macro.replace('"', "") for macro in read(text).values("define-macro")] == [
        macro.replace("\\", "").replace('"', "") for macro in theirs
    ]


@pytest.mark.pure
@pytest.mark.parametrize(
    ("text", "phase"),
    [
        ("a.cu", Phase.LINK),
        ("-dc a.cu", Phase.COMPILE),
        ("-c -MD a.cu", Phase.COMPILE),
        ("-c -E a.cu", Phase.PREPROCESS),
        ("-dc -ptx a.cu", Phase.PTX),
        ("-dlink -cubin a.o", Phase.DEVICE_LINK),
    ],
)
def test_the_phase(text, phase):
    assert read(text).phase is phase


@pytest.mark.pure
def test_every_refused_flag_is_named_with_a_reason():
    refused = {spelling: flag for spelling, flag in nvcc_flags().items() if flag.support == "refused"}
    assert len(refused) > 20
    for spelling, flag in refused.items():
        assert flag.why
        with pytest.raises(InputError, match=re.escape(f"cannot honour {spelling}: {flag.why}")):
            CommandLine([spelling, "value"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("-fPIC -c", "write -Xcompiler -fPIC"),
        ("-ptx -cubin", "-ptx and -cubin ask for different outputs"),
        ("-c -m32", "cannot honour -m 32"),
        ("-c -Ofast", "unknown option -Ofast"),
        ("-c -Xcompiler --coverage", "cannot honour -Xcompiler --coverage"),
        ("-c -Xcudafe --restrict", "cannot honour -Xcudafe --restrict"),
        ("-cubin --arch sm_70,sm_80", "-cubin writes one image"),
        ("-c -code sm_80", "-code needs the architecture"),
        ("-c --cuda 13 -arch sm_70", "CUDA 13, which does not support sm_70"),
        ("-c -ccbin /nowhere", "no C++ compiler at /nowhere"),
        ("-c notes.txt", "cannot tell from its name what notes.txt is"),
        ("-c -o", "-o needs a value"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(text, said, here):
    assert said in " ".join(our_nvcc(SAXPY, *shlex.split(text), status=2).stderr.split())
    assert list(here.iterdir()) == []


@pytest.mark.pure
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_options_file_as_editors_save_it(encoding, here):
    (here / "outer").write_bytes('-I"my folder" \\\r\n-DN=3\r\n--options-file inner'.encode(encoding))
    (here / "inner").write_text("größe.cu")
    line = read("-optf outer -c")
    assert line.values("include-path", "define-macro", INPUT) == ["my folder", "N=3", "größe.cu"]


@pytest.mark.pure
@pytest.mark.parametrize(
    ("content", "said"),
    [(b"-optf flags", "does one name itself"), (b"-I'a", "unclosed quote"), (b"\x7fELF\0", "is binary")],
)
def test_a_bad_options_file(content, said, here):
    (here / "flags").write_bytes(content)
    with pytest.raises(InputError, match=said):
        read("-optf flags")


@pytest.mark.pure
def test_nvccs_variables_add_flags(monkeypatch):
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", "-O1 -DFIRST")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-O3")
    line = read("-O2 -DSECOND")
    assert (line.number("optimize"), line.values("define-macro")) == (3, ["FIRST", "SECOND"])
