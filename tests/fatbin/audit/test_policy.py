"""The policy under [tool.fatbin], for `check` and `diff`."""

from pathlib import Path

import pytest

import fatbin
from fatbin.audit.policy import read_policy
from tests.support.making import cli, cli_json, container, image
from tests.support.packing import lib, unit, wheel, write_files

pytestmark = pytest.mark.usefixtures("here")

GENERAL = "sm_75 sm_80 sm_90"
FLEET = 'gpus = ["t4@535", "a100@535", "h100@580"]\n'


def policy(text, *allowances, name="pyproject.toml"):
    tables = "".join(f"\n[[tool.fatbin.allow]]\n{keys}\n" for keys in allowances)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(f'[project]\nname = "k"\n\n[tool.fatbin]\n{text}\n{tables}')
    return name


def package(version="1.0", **files):
    return wheel("k", {f"k/{name}.so": lib(*units) for name, units in files.items()}, version)


def failing(*arguments, status=1):
    results = cli_json("check", *arguments, status=status)["results"]
    return [(Path(item["path"]).name, item["gpu"]) for item in results if not item["passes"]]


def test_an_allowance_holds_for_its_path_and_gpus_alone():
    path = package(main=[unit(GENERAL)], fast_hopper=[unit("sm_90", "fast")])
    policy(FLEET)
    assert failing(path) == [("fast_hopper.so", "T4"), ("fast_hopper.so", "A100")]
    policy(FLEET, 'path = "*_hopper.so"\ngpus = ["t4"]')
    assert failing(path) == [("fast_hopper.so", "A100")]
    policy(FLEET, 'path = "main.so"')
    assert len(failing(path)) == 2
    policy(FLEET, 'path = "*_hopper.so"\ngpus = ["t4", "a100"]\nkernels = ["*"]\nreason = "Imported only on Hopper"')
    said = cli("check", path)
    assert said.stdout.splitlines()[2].split()[2:5] == ["allowed", "allowed", "native"]
    assert "Imported only on Hopper" in said.stdout
    assert said.stderr == ""
    excused = [item for item in cli_json("check", path)["results"] if item["allowed"]]
    assert [(item["verdict"], item["allowed"]) for item in excused] == [("fails", "Imported only on Hopper")] * 2


def test_every_missing_kernel_has_to_be_allowed_by_something():
    path = package(main=[unit(GENERAL), unit("sm_75", "_ZN6marlin6MarlinILi4EEEvv"), unit("sm_75", "other")])
    policy(FLEET, 'kernels = ["marlin::Marlin"]')
    assert len(failing(path)) == 2
    assert cli("check", path, "--allow", "other").stderr == ""
    policy(FLEET, 'kernels = ["marlin::*"]', 'path = "main.so"\nkernels = "oth*"')
    cli("check", path)


def test_the_jit_may_be_forbidden_and_then_allowed_for_one_library():
    path = package(main=[unit(GENERAL)], fft=[unit("compute_75", "fft")])
    policy(FLEET + "jit = false")
    assert {name for name, _ in failing(path)} == {"fft.so"}
    cli("check", path, "--jit")
    policy(FLEET + "jit = false", 'path = "fft.so"')
    cli("check", path)


def test_a_driver_that_is_too_old_is_excused_only_by_name():
    path = package(cuda12=[unit(GENERAL)], cuda13=[unit(GENERAL, cuda="13")])
    policy(FLEET, 'path = "cuda13.so"')
    assert 'gpus = ["T4@535"]' in " ".join(cli("check", path, status=1).stdout.split())
    policy(FLEET, 'path = "cuda13.so"\ngpus = ["t4@535", "a100@535.104.05"]')
    cli("check", path)
    cli("check", path, "--gpu", "a100@550", status=1)


def test_nothing_excuses_damage():
    policy(FLEET, 'path = "*"')
    cli("check", wheel("k", {"k.fatbin": unit(GENERAL)[:200]}), status=2)


@pytest.mark.parametrize(
    ("allowance", "cause"),
    [
        ('path = "*_hoper.so"', "no binary has such a path"),
        ('path = "main.so"\ngpus = ["b200"]', "none of its GPUs is checked"),
        ('path = "main.so"', "no kernel that it names falls short"),
    ],
)
def test_an_allowance_that_matches_nothing_is_a_warning(allowance, cause):
    path = package(main=[unit(GENERAL)])
    policy(FLEET, allowance)
    for command in (["check", path], ["diff", path, path]):
        warning = cli(*command).stderr
        assert warning.startswith("warning: allowance 1 of pyproject.toml")
        assert warning.endswith(f"matches nothing: {cause}\n")


def test_flags_win():
    path = package(main=[unit(GENERAL), unit("sm_90a", "fast")], test=[unit("sm_70", "old")])
    policy(FLEET + 'strict = true\nexclude = ["test.so"]\nmax-size = "1kB"')
    lenient = ["--no-strict", "--max-size", "1MB"]
    cli("check", path, *lenient)
    cli("check", path, *lenient[:1], status=1)
    cli("check", path, *lenient[1:], status=1)
    assert failing(path, *lenient, "--gpu", "b200") == [("main.so", "B200")]
    assert {name for name, _ in failing(path, *lenient, "--exclude", "main.so")} == {"test.so"}
    assert {item["driver"] for item in cli_json("check", path, *lenient, "--driver", "550")["results"]} == {"550"}


def test_a_named_file_wins_over_the_project_and_finds_its_fleet_beside_it():
    path = package(main=[unit("sm_80")])
    policy(FLEET)
    policy('fleet = "nodes.csv"', name="ci/gate.toml")
    Path("ci/nodes.csv").write_text("name, driver_version\nNVIDIA A40, 535.104.05\n")
    assert [item["gpu"] for item in cli_json("check", path, "--config", "ci/gate.toml")["results"]] == ["A40"]
    assert [gpu.short_name for gpu in fatbin.diff(path, path, config="ci/gate.toml").gpus] == ["A40"]
    assert len(fatbin.diff(path, path).gpus) > 10, "a function reads no policy that it is not given"


def test_a_project_with_no_policy_is_not_in_the_way():
    path = package(main=[unit(GENERAL)])
    for text in ('[project]\ndependencies = ["fatbin"]\n', "{% a template %}"):
        Path("pyproject.toml").write_text(text)
        cli("check", path, "--gpu", "t4")
        assert "pyproject.toml" in cli("check", path, "--config", "pyproject.toml", status=2).stderr


def test_the_size_limit_is_for_each_package_and_for_the_rest_of_a_folder():
    path = package(main=[unit(GENERAL)])
    size = path.stat().st_size
    write_files("dist", {path.name: path.read_bytes(), "b-1-py3-none-any.whl": path.read_bytes()})
    policy(FLEET + f"max-size = {size}")
    cli("check", path, "dist")
    assert "1 B over the limit" in " ".join(cli("check", path, "--max-size", size - 1, status=1).stdout.split())
    write_files("dist", {"a.txt": b"a" * size, "b.txt": b"b"})
    assert cli_json("check", "dist", status=1)["over_limit"] == [{"path": "dist", "size": size + 1, "limit": size}]
    cli("check", "dist", "--exclude", "*.txt")


def test_diff_fails_a_release_that_grows_past_the_limit():
    old = package("1.0", main=[unit(GENERAL)])
    new = package("2.0", main=[unit(GENERAL), unit(GENERAL, "more")])
    policy(FLEET + f"max-size = {old.stat().st_size}")
    assert "Too large" in cli("diff", old, new, status=1).stdout
    cli("diff", new, new)
    cli("diff", new, old)


def test_diff_takes_allowances_but_not_for_a_new_need_of_the_driver():
    def marlin(isa):
        return container(image("sm_80", "marlin"), image("compute_80", "marlin", isa=isa))

    old = package("1.0", main=[unit(GENERAL), marlin("7.0")], extra=[unit(GENERAL, "extra")])
    policy('gpus = ["h100@580"]', 'kernels = ["marlin"]', 'path = "extra.so"\nreason = "Now a package of its own"')
    found = cli("diff", old, package("2.0", main=[unit(GENERAL), unit("sm_80", "marlin")]))
    assert "Now a package of its own" in found.stdout
    assert found.stderr == ""
    found = cli_json("diff", old, package("3.0", main=[unit(GENERAL), marlin("9.2")]), status=1)
    assert [item["cause"] for item in (*found["regressions"], *found["allowed"])] == ["verdict", "gone"]

    policy('gpus = ["h100"]', 'path = "*.so"')
    found = cli_json("diff", old, package("3.0", main=[unit(GENERAL), marlin("9.2")]), status=1)
    assert [item["cause"] for item in found["regressions"]] == ["driver"]


@pytest.mark.parametrize("glob", ["_ZN6marlin*", "marlin::Marlin<*>", "marlin::Marlin"])
def test_check_and_diff_match_kernels_alike(glob):
    old, new = (
        package(version, main=[unit(GENERAL), unit(targets, "_ZN6marlin6MarlinILi4EEEvv")])
        for version, targets in [("1.0", GENERAL), ("2.0", "compute_75")]
    )
    policy(FLEET + "jit = false", f'kernels = ["{glob}"]')
    cli("check", new)
    cli("diff", old, new)


def test_the_folders_above_an_input_never_fit_an_allowance():
    folder = write_files("hopper-ci/dist", {"tests/k.so": lib(unit("sm_90"))}).absolute()
    policy(FLEET, 'path = "*hopper*"')
    for path in (folder, folder.parent, folder / "tests/k.so"):
        cli("check", path, status=1)
    policy(FLEET, 'path = "*/tests/*"')
    cli("check", folder)


@pytest.mark.pure
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_size = 5", "unknown key 'max_size'; did you mean 'max-size'?"),
        ("colour = 1", "unknown key 'colour'; the keys are gpus,"),
        ('[[tool.fatbin.allow]]\npath = "a"\ngpu = ["t4"]', "allowance 1 has the unknown key 'gpu'"),
        ('[[tool.fatbin.allow]]\npath = "a"\njit = false', "move it above"),
        ('[[tool.fatbin.allow]]\nreason = "why not"', "would excuse everything"),
        ('[[tool.fatbin.allow]]\npath = "a"\ngpus = []', "gpus in allowance 1 is empty"),
        ('[tool.fatbin.allow]\npath = "a"', "[[tool.fatbin.allow]]"),
        ('allow = ["marlin*"]', "allowance 1 is not a table"),
        ('jit = "false"', "it has to be true or false"),
        ("gpus = [8.6]", "each in quotes"),
        ('gpus = ["h1000"]', "h1000"),
        ('max-size = "large"', "give a size such as 500MB"),
        ("max-size = true", "give a size"),
        ('loader = "ours"', '"driver" or "dispatch"'),
        ("gpus = [t4]", "line 5"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(text, words):
    with pytest.raises(fatbin.InputError) as error:
        read_policy(policy(text))
    assert str(error.value).startswith("pyproject.toml: ")
    assert words in str(error.value)


@pytest.mark.pure
@pytest.mark.parametrize(("limit", "size"), [("500MB", 500_000_000), ("1.5 GiB", 3 << 29), ("100m", 100_000_000)])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\n")])
def test_a_policy_as_people_save_it(limit, size, encoding, newline):
    text = Path(policy(f'max-size = "{limit}"', 'path = "a"\nreason = "Café"')).read_text()
    Path("saved.toml").write_text(text, encoding=encoding, newline=newline)
    found = read_policy("saved.toml")
    assert (found.max_size, found.rules.allowances[0].reason) == (size, "Café")
