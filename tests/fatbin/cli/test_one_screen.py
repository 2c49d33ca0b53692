"""What `check` prints of many packages and GPUs."""

import pytest

import fatbin
from tests.support.making import cli, image
from tests.support.packing import distribution_files, unit, write_files

TEN_GPUS = "k40,v100,t4,a100,a10,l4,h100@570,h100@580,b200,rtx5090"
TARGETS = ["sm_35", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "compute_80"]


@pytest.fixture
def site(here):
    for number in range(40):
        targets = " ".join(target for bit, target in enumerate(TARGETS) if (number * 37 + 1) >> bit & 1) or "sm_80"
        files = {f"pkg{number}/lib{copy}.fatbin": unit(targets) for copy in range(5)}
        write_files("site", distribution_files(f"package-number-{number}", "1.0", files))


@pytest.mark.parametrize("columns", [80, 120])
def test_it_fits_one_screen_and_verbose_has_the_rest(columns, site):
    lines = cli("check", "site", "--gpu", TEN_GPUS, env={"COLUMNS": str(columns)}, status=1).stdout.splitlines()
    assert len(lines) <= 60
    assert max(map(len, lines)) <= columns
    assert lines[2].startswith("package-number-")
    assert lines[-1].endswith("-v shows all.")
    verbose = cli("check", "site", "--gpu", TEN_GPUS, "-v", status=1).stdout
    assert all(f"pkg{number}/lib4.fatbin" in verbose for number in range(40))


def test_like_findings_are_folded(here):
    write_files("cubins", {f"{number}.cubin": image("sm_80").read() for number in range(300)})
    said = cli("check", "cubins", "--gpu", "h100", status=1).stdout
    assert "+299 alike" in said
    assert said.count("No image") == 1
    assert len(cli("check", "cubins", "--gpu", "h100", "--markdown", status=1).stdout.splitlines()) < 10


def test_variants_are_counted_and_an_assumed_driver_is_marked(here):
    (here / "k").write_bytes(unit("sm_80 sm_90") + unit("sm_90a", "extra"))
    rows = [line.split() for line in cli("check", "k", "--gpu", "a100,h100@535").stdout.splitlines()]
    assert [(row[2], row[5]) for row in rows[1:4]] == [("driver", "variants"), ("620*", "1"), ("535", "0")]
    assert "assumed" in cli("check", "k", "--gpu", "a100", "--markdown").stdout


def test_progress_rises_through_a_scan(site):
    class Listener(fatbin.Progress):
        def update(self, task, done, total):
            shares.append(done / total)

    shares = []
    fatbin.check("site", "a100", progress=Listener())
    assert shares == sorted(shares)
    assert (len(set(shares)) > 100, shares[-1]) == (True, 1)
