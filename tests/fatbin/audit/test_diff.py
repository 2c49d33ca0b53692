"""`fatbin diff`: what is worse, what is only different, and which binary stands for which."""

import json
import random
from pathlib import Path

import pytest

import fatbin
from tests.support.making import cli, cli_json, container, image
from tests.support.packing import conda, distribution_files, lib, unit, wheel, write_files, zipped

pytestmark = pytest.mark.usefixtures("here")

GENERAL = "sm_75 sm_80 sm_90"


def releases(old, new):
    return wheel("k", old, "1.0"), wheel("k", new, "2.0")


def worse(old, new, gpus=(), **options):
    found = fatbin.diff(*releases(old, new), gpus, **options)
    assert bool(found) == (not found.regressions)
    return [
        (one.path.partition("!")[2], one.gpu.short_name, one.cause, one.before, one.after) for one in found.regressions
    ]


def with_ptx(isa):
    return container(image("sm_80", "attention"), image("compute_80", "attention", isa=isa))


def test_newer_ptx_is_named_in_the_first_lines_though_both_releases_fail_the_check():
    """A stand-in for vllm 0.34.0 and 0.35.0."""
    partial = lib(unit(GENERAL), unit("sm_75", "marlin"))
    old, new = releases(*({"k/_C.so": partial, "k/_fa2_C.abi3.so": lib(with_ptx(isa))} for isa in ("9.0", "9.2")))
    for release in (old, new):
        cli("check", release, "--gpu", "h100@580", status=1)
        assert "nothing is worse" in cli("diff", release, release, "--gpu", "h100@580").stdout
        cli("diff", release, release)
    first_lines = " ".join(cli("diff", old, new, "--gpu", "h100@580", status=1).stdout.splitlines()[:10])
    assert "k/_fa2_C.abi3.so on H100@580: jit to fails" in first_lines
    assert "PTX ISA 9.2" in first_lines
    assert "k/_C.so" not in first_lines
    assert "Better:\n  _fa2_C.abi3.so on H100@580: fails to jit" in cli("diff", new, old, "--gpu", "h100@580").stdout


def test_a_newer_driver_is_worse_only_for_a_gpu_that_names_none_or_an_older_one():
    old, new = ({"k.so": lib(with_ptx(isa))} for isa in ("9.0", "9.2"))
    assert worse(old, new, "h100@595,a100") == []
    assert worse(old, new, "h100") == [("k.so", "H100", "driver", "jit", "jit")]
    assert {"H100", "B200"} <= {gpu for _, gpu, *_ in worse(old, new)}
    (binary,) = fatbin.diff(*releases(old, new), "h100@595").binaries
    assert [(change.driver_before, change.driver_after) for change in binary.gpus] == [("580", "595")]
    assert binary.targets == (("compute_80", "9.0", "9.2"),)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([GENERAL], ["sm_80 sm_90"], ("verdict", "native", "fails")),
        (["sm_75"], ["compute_75"], ("verdict", "native", "jit")),
        (["compute_75"], ["sm_75"], None),
        ([GENERAL], [f"{GENERAL} sm_100"], None),
        (["sm_80"], ["sm_90"], None),
        ([GENERAL, "sm_75 sm_80"], [GENERAL], None),
        ([GENERAL, "sm_75 sm_80"], [GENERAL, "sm_80"], ("unserved", "native", "native")),
        (["compute_75", "sm_75"], ["compute_75", "compute_75"], ("more_jit", "jit", "jit")),
        ([GENERAL, "sm_60"], [GENERAL, "sm_60", "sm_60"], ("more_missing", "partial", "partial")),
        ([GENERAL, "sm_60", "sm_60"], [GENERAL, "sm_60"], None),
    ],
)
def test_what_is_worse_on_a_t4(old, new, expected):
    sides = (
        {
            "k.so": lib(
                *(unit(targets, f"k{n}", isa="7.0" if "sm" not in targets else None) for n, targets in enumerate(side))
            )
        }
        for side in (old, new)
    )
    assert worse(*sides, "t4@580") == ([("k.so", "T4", *expected)] if expected else [])


def test_other_template_arguments_of_missing_kernels_are_no_worse():
    old, new = ({"k.so": lib(unit(GENERAL), unit("sm_60", f"_Z6marlinILi{size}EEvv"))} for size in (16, 32))
    assert worse(old, new, "t4") == []


def test_cubs_empty_kernel_is_no_loss():
    probe = "_ZN3cub6detail11EmptyKernelIvEEvv"
    old = {"k.so": lib(unit("sm_75", probe), unit("compute_75"))}
    assert worse(old, {"k.so": lib(unit("compute_75", probe), unit("compute_75"))}, "t4@580") == []


def test_binaries_that_come_and_go():
    a, b = unit(GENERAL, "a"), unit(GENERAL, "b")
    both = {"a.so": lib(a), "b.so": lib(b)}
    assert worse(both, {"a.so": lib(a)}, "t4,v100") == [("b.so", "T4", "gone", "native", None)]
    assert worse(both, {"a.so": lib(a, b)}, "t4") == []
    assert worse({"a.so": lib(a)}, both, "t4") == []
    assert worse({"a.so": lib(a)}, {"a.so": lib(a), "b.so": lib(unit("sm_80", "b"))}, "t4,a100,v100") == [
        ("b.so", "T4", "added", None, "fails")
    ]
    assert [cause for _, _, cause, _, _ in worse(both, {"k.py": b"pass"}, "t4")] == ["gone", "gone"]
    assert worse({"a.so": lib(a, b), "c.so": lib(a, b, unit(GENERAL, "c"))}, {"a.so": lib(a, b)}, "t4")


def dist(version, **files_by_tag):
    wheels = {
        f"k-{version}-{tag}-none-any.whl": zipped(distribution_files("k", version, files))
        for tag, files in files_by_tag.items()
    }
    return write_files(version, {**wheels, ".gitignore": b"*"})


def test_one_wheel_does_not_make_up_for_another():
    whole = {"a.so": lib(unit(GENERAL, "a"), unit(GENERAL, "b")), "c.so": lib(unit(GENERAL, "c"))}
    old = dist("1.0", cp310=whole, cp311=whole, cp312=whole)
    Path("old.json").write_text(cli("check", *old.glob("*.whl"), "--gpu", "t4", "--json").stdout)
    assert fatbin.diff(old, dist("2.0", cp311=whole, cp312=whole, cp313=whole), "t4").binaries == ()
    for version, spoilt, causes in [
        ("3.0", {"k.py": b"pass"}, {"gone"}),
        ("4.0", {"a.so": whole["a.so"]}, {"gone"}),
        ("5.0", {**whole, "a.so": lib(unit(GENERAL, "a"), unit("sm_80", "b"))}, {"unserved"}),
    ]:
        for tag in ("cp312", "cp313"):
            new = dist(f"{version}.{tag[2:]}", **{"cp310": whole, "cp311": whole, "cp312": whole, tag: spoilt})
            for before in (old, "old.json"):
                assert {one.cause for one in fatbin.diff(before, new, "t4").regressions} == causes


def test_a_wheel_for_an_older_cuda_that_is_dropped_is_missed():
    cu12, cu13 = ({"a.so": lib(unit(GENERAL, cuda=cuda))} for cuda in ("12", "13"))
    old, new = dist("1.0", cu12=cu12, cu13=cu13), dist("2.0", cu13=cu13)
    assert [bool(fatbin.diff(old, new, gpu)) for gpu in ("a100@535", "a100", "a100@580")] == [False, False, True]


def test_one_package_does_not_make_up_for_another_but_may_change_its_name():
    def site(folder, **names):
        for package, name in names.items():
            write_files(
                folder, distribution_files(package, "1.0", {f"{package}/{name}": lib(unit(GENERAL, name[3:7]))})
            )
        return folder

    old = site("old", vision="libjpeg-1a2b3c4d.so.12", jpeg="libjpeg.so.12")
    assert [one.cause for one in fatbin.diff(old, site("less", vision="libjpeg.so.12"), "t4").regressions] == ["gone"]
    assert fatbin.diff(site("cu12", blas_cu12="libblas.so.12"), site("cu13", blas="libblas.so.13"), "t4")


def test_libraries_for_each_cuda_version_may_come_and_go_but_not_the_last_for_a_driver():
    """As bitsandbytes ships them."""
    cuda = {"12": lib(unit("sm_70 sm_80", cuda="12")), "13": lib(unit("sm_80", cuda="13"))}

    def files(versions):
        return {f"libk_cuda{version}.so": cuda[version[:2]] for version in versions.split()}

    assert worse(files("120 121 128 130"), files("128 130 132 134"), "v100,a100,a100@535") == []
    assert worse(files("128 130"), files("130 132"), "a100@580") == []
    assert worse(files("128 130"), files("130 132"), "a100") == [("libk_cuda128.so", "A100", "driver", "native", None)]


def test_each_wheel_is_held_to_its_own_size():
    small, large = ({"a.so": lib(unit(GENERAL)), "noise": random.Random(1).randbytes(size)} for size in (6000, 9000))
    old = dist("1.0", cp311=small, cp312=small)
    limit = next(old.glob("*.whl")).stat().st_size
    assert fatbin.diff(old, dist("2.0", cp312=large), "t4", max_size=limit).outgrew_limit
    Path("old.json").write_text(cli("check", *old.glob("*.whl"), "--gpu", "t4", "--json").stdout)
    assert fatbin.diff("old.json", old, max_size=limit - 1)


def test_a_saved_check_may_come_through_a_pipe():
    old, new = releases({"k.so": lib(unit(GENERAL))}, {"k.so": lib(unit("sm_80"))})
    saved = cli("check", old, "--gpu", "t4", "--json").stdout
    assert "native to fails" in cli("diff", "/dev/stdin", new, input=saved, status=1).stdout
    assert "only a saved check" in cli("diff", "/dev/stdin", new, input="PK", status=2).stderr


def test_a_file_for_one_gpu_that_is_dropped_is_missed_on_that_gpu():
    files = {f"gemm_{target}.cubin": image(target, "gemm").read() for target in GENERAL.split()}
    fewer = {name: content for name, content in files.items() if "75" not in name}
    assert {gpu for _, gpu, *_ in worse(files, fewer, "t4,a100,h100")} == {"T4"}


@pytest.mark.parametrize(
    "names",
    [
        ("k.libs/lib{}-1a2b3c4d.so.12.4.127", "k.libs/lib{}-ffeeddcc.so.13.0"),
        ("k/{}.cpython-310-x86_64-linux-gnu.so", "k/{}.abi3.so"),
        ("k-1.0.data/lib{}.so", "k-2.0rc1.data/lib{}.so"),
        ("k/lib{}.so", "k/lib/lib{}-0badf00d.so"),
        ("k/{}64_12.dll", "k/{}64_13.dll"),
    ],
)
def test_names_with_versions_and_hashes_are_paired(names):
    """The kernels are new too, and the order is reversed, so that only the names can tell."""
    old = {names[0].format(word): lib(unit(GENERAL, f"old_{word}")) for word in ("blas", "fft")}
    new = {names[1].format(word): lib(unit(GENERAL, f"new_{word}")) for word in ("fft", "blas")}
    found = fatbin.diff(*releases(old, new), "t4")
    assert found.ok
    pairs = {(binary.old_path.partition("!")[2], binary.name) for binary in found.binaries}
    assert pairs == {tuple(name.format(word) for name in names) for word in ("blas", "fft")}


def test_names_that_are_all_hash_or_all_new_are_paired_by_their_kernels():
    def files(salt, targets):
        return {f"{salt * 7}{n}.fatbin": unit(targets[kernel], kernel) for n, kernel in enumerate(targets)}

    old = files("a", {"x": "sm_75", "y": "sm_80", "z": "sm_75"})
    assert worse(old, files("b", {"z": "sm_75", "y": "sm_80", "x": "sm_75"}), "t4,a100") == []
    old = {"_C.so": lib(unit(GENERAL, "a")), "_ops.so": lib(unit(GENERAL, "b"))}
    new = {"_core.so": lib(unit("sm_80", "a")), "_extra.so": lib(unit(GENERAL, "b"))}
    assert worse(old, new, "t4") == [("_core.so", "T4", "verdict", "native", "fails")]


def test_targets_families_and_sizes():
    old = lib(unit(GENERAL, "_ZN2at4fillIfEEvv"), unit(GENERAL, "scan"))
    new = lib(*(unit("sm_80 sm_90 sm_100", f"_ZN2at4fillI{kind}EEvv") for kind in "fd"), unit("sm_80", "sort"))
    paths = releases({"k.so": old, "same.so": lib(unit(GENERAL))}, {"k.so": new, "same.so": lib(unit(GENERAL))})
    found = cli_json("diff", *paths, "--gpu", "a100@580")
    assert [found["size_before"], found["size_after"]] == [path.stat().st_size for path in paths]
    (binary,) = found["binaries"]
    assert (binary["name"], binary["size_before"], binary["size_after"]) == ("k.so", len(old), len(new))
    assert [(item["target"], item["before"] is None) for item in binary["targets"]] == [
        ("sm_75", False),
        ("sm_100", True),
    ]
    assert [tuple(item.values()) for item in binary["families"]] == [("at::fill", 1, 2), ("scan", 1, 0), ("sort", 0, 1)]
    said = cli("diff", *paths, "--gpu", "a100@580").stdout
    assert "Targets: lost sm_75; gained sm_100" in said
    assert "lost scan; gained sort; kernels of at::fill from 1 to 2" in " ".join(said.split())


def test_any_input_of_check_is_compared_with_any_other():
    write_files("old", {"lib/k.so": lib(unit(GENERAL))})
    Path("new.conda").write_bytes(conda({"lib/k.so": lib(unit("sm_80"))}))
    assert [one.gpu.short_name for one in fatbin.diff("old", "new.conda", "t4,a100").regressions] == ["T4"]
    assert fatbin.diff("old/lib/k.so", fatbin.Bundle(unit("sm_80 sm_90", "other")), "a100")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_check_gives_the_same_as_its_release(encoding):
    old, new = releases(
        {"k.so": lib(unit(GENERAL), with_ptx("9.0")), "gone.so": lib(unit(GENERAL, "b"))},
        {"k.so": lib(unit("sm_80 sm_90"), with_ptx("9.2"))},
    )
    gpus = "t4,orin,h100@580.65.06,b200"
    Path("saved").write_text(cli("check", old, "--gpu", gpus, "--json", status=1).stdout, encoding=encoding)
    for named, flags in [(gpus, []), ("b200,t4", ["--gpu", "b200,t4"])]:
        direct = cli_json("diff", old, new, "--gpu", named, status=1)
        assert cli_json("diff", "saved", new, *flags, status=1) == {**direct, "old": "saved"}
    assert fatbin.diff("saved", old).binaries == ()
    assert [one.cause for one in fatbin.diff("saved", new, "t4", exclude="gone.so").regressions] == ["verdict"]


def test_a_check_that_the_first_release_saved_is_compared_by_its_verdicts():
    old, new = releases({"k/a-1a2b3c4d.so": lib(unit(GENERAL))}, {"k/a-5e6f7a8b.so": lib(unit("sm_80"))})
    keys = "path gpu capability driver verdict error targets missing_kernels reason fix unreadable"
    results = cli_json("check", old, "--gpu", "t4@535,a100@535")["results"]
    Path("old.json").write_text(
        json.dumps({"schema": 1, "results": [{k: r[k] for k in keys.split()} for r in results]})
    )
    assert [(one.gpu.short_name, one.after) for one in fatbin.diff("old.json", new).regressions] == [("T4", "fails")]
    assert fatbin.diff("old.json", old).binaries == ()


def test_what_cannot_be_compared_is_an_error_and_never_a_pass():
    good = wheel("k", {"k.so": lib(unit(GENERAL))})
    cut = wheel("k", {"k.so": lib(unit(GENERAL)), "b.fatbin": unit(GENERAL)[:99]}, "2.0")
    empty = wheel("pure", {"k.py": b"pass"})
    Path("t4.json").write_text(cli("check", good, "--gpu", "t4", "--json").stdout)
    Path("plan.json").write_text(cli("plan", "--gpu", "t4", "--json").stdout)
    Path("half.json").write_text(Path("t4.json").read_text()[:200])
    for arguments, words in [
        ((good, "nothing.whl"), "nothing.whl: No such file"),
        ((good, cut), "leave it out with --exclude"),
        ((cut, good), "b.fatbin"),
        ((empty, empty), "has no kernel"),
        ((good, "t4.json"), "only the old release"),
        (("t4.json", good, "--gpu", "h100@580"), "no verdicts for H100@580"),
        (("t4.json", good, "--gpu", "t4@535"), "no verdicts for T4@535"),
        (("t4.json", good, "--strict"), "another --loader or --strict"),
        (("plan.json", good), "not the result of a check"),
        (("half.json", good), "half.json is not valid JSON"),
    ]:
        assert words in cli("diff", *arguments, status=2).stderr
    cli("diff", good, cut, "--exclude", "b.fatbin")


def test_thousands_of_changes_fit_one_screen_and_names_stay_text():
    def files(targets):
        return {f"[a](b)\x1b_{chr(97 + n % 26) * (1 + n // 26)}_.fatbin": unit(targets) for n in range(300)}

    paths = releases(files(GENERAL), files("sm_90"))
    said = cli("diff", *paths, status=1, env={"COLUMNS": "80"}).stdout
    assert len(said.splitlines()) <= 60
    assert "\x1b" not in said
    assert "[a](b)" not in cli("diff", *paths, "--gpu", "t4", "--markdown", status=1).stdout
