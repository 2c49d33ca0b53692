"""What programs may rely on. Lines are added to public_surface.txt, and never changed or taken away."""

import inspect
import json
import os
import sys
from pathlib import Path

import click
import pytest

import dispatch
import fatbin
from fatbin.cli import cli as root
from fatbin.vgpu.launcher import environment
from tests.support.making import FIXTURES, SAXPY, cli, saxpy
from tests.support.packing import unit, wheel
from tests.support.peers import run

PINNED = Path(__file__).with_name("public_surface.txt").read_text().splitlines()
BITCODE = b"BC\xc0\xde nvptx64"
RECORDING = FIXTURES / "formats/saxpy-v1.recording"


def commands(command=root, name="fatbin"):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for word in command.list_commands(context):
            yield from commands(command.get_command(context, word), f"{name} {word}")


def parameters(function):
    """A line for each, with its place if it can be given by position."""
    for place, item in enumerate(p for p in inspect.signature(function).parameters.values() if p.name != "self"):
        shown = item.replace(annotation=item.empty)
        yield f"({shown})" if item.kind is item.KEYWORD_ONLY else f"({place}: {shown})"


def python_surface():
    for package in (fatbin, dispatch):
        for name in package.__all__:
            value, whole = getattr(package, name), f"python {package.__name__}.{name}"
            if not inspect.isclass(value):
                yield from (whole, *(whole + line for line in parameters(value)))
            elif issubclass(value, Exception):
                yield from (f"{whole} is a {base.__name__}" for base in value.__mro__[1:-3] or [Exception])
            else:
                yield whole
                for member in {*vars(value), *inspect.get_annotations(value)}:
                    if not member.startswith("_"):
                        yield f"{whole}.{member}"
                        if inspect.isroutine(method := getattr(value, member, None)) and callable(method):
                            yield from (f"{whole}.{member}{line}" for line in parameters(method))


def flag_surface():
    for name, command in commands():
        yield f"command {name}"
        for option in command.params:
            for flag in (*option.opts, *option.secondary_opts) if isinstance(option, click.Option) else ():
                yield f"command {name} {flag}"
                yield from (f"command {name} {flag} {choice}" for choice in getattr(option.type, "choices", ()))


def keys(value, path):
    if isinstance(value, list):
        for item in value:
            yield from keys(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from keys(item, f"{path}.{key}")


def json_surface():
    saxpy().save("saxpy.fatbin")
    Path("changed.cu").write_text(SAXPY.read_text().replace("+ y[i]", "+ 7"))
    fatbin.build("changed.cu", arch="compute_35").save("changed.fatbin")
    old = wheel("k", {"a": unit("sm_70 sm_80", "a"), "b": unit("sm_70", "b")}, "0.9")
    new = wheel("k", {"a": unit("sm_80", "c")}, "2.0")
    Path("policy.toml").write_text('[[tool.fatbin.allow]]\npath = "b"')
    for line in (
        f"diff {old} {new} --gpu v100 --config policy.toml",
        f"check {new} --gpu v100 --max-size 1",
        "inspect saxpy.fatbin --sizes",
        f"inspect saxpy.fatbin {RECORDING} --kernels",
        f"check {wheel('k', {'k': bytes(saxpy()), 'cut': bytes(saxpy())[:99], 'k.bc': BITCODE})} --gpu v100",
        "plan --gpu v100",
        "prune saxpy.fatbin --gpu v100 --dry-run",
        "retarget saxpy.fatbin --gpu t4 --dry-run",
        f"replay {RECORDING} --bundle changed.fatbin",
        "doctor",
        "toolchain list",
    ):
        printed = cli(*line.split(), "--json", env=environment("v100"), status=(0, 1, 2)).stdout
        yield from keys(json.loads(printed), f"json {line.split()[0]} ")


@pytest.mark.parametrize(
    ("kind", "surface"), [("python", python_surface), ("command", flag_surface), ("json", json_surface)]
)
def test_it_is_as_pinned(kind, surface, here):
    found, pinned = set(surface()), {line for line in PINNED if line.startswith(kind)}
    assert sorted(pinned - found) == [], "programs rely on these"
    assert sorted(found - pinned) == [], "if these are meant to be public for good, add them to public_surface.txt"


@pytest.mark.vgpu("v100")
def test_the_values_that_results_hold():
    """Their classes are not exported, since callers never make them."""
    (binary,), (result,) = fatbin.inspect(RECORDING), fatbin.check(RECORDING, "v100")
    module, replayed = dispatch.load(saxpy("compute_35")), dispatch.replay_recording(RECORDING, grid=1, block=1)
    for value, names in [
        (binary.containers[0], "images path offset size format section"),
        (module.image.kernels[0], "name params registers shared local constant code_size mode"),
        (module.image.kernels[0].params[0], "offset size type declared"),
        (module.image.target, "virtual number suffix capability"),
        (result.gpu, "name capability driver driver_assumed"),
        (result.gpu.capability, "major minor"),
        (result.gpu.driver, "version cuda"),
        (fatbin.plan("v100").toolkits[0], "oldest newest targets"),
        (fatbin.prune(FIXTURES / "formats/saxpy-v1.fatbin", None, "v100").changes[0], "before after"),
        (fatbin.prune(FIXTURES / "formats/saxpy-v1.fatbin", None, "v100").stayed[0], "path cause size reason"),
        (replayed.buffers[1], "name type shape differing first largest_error largest_relative_error"),
        (replayed.buffers[1].first, "index field recorded replayed"),
        (module, "image bundle handle"),
        (module.bundle, "name"),
        (module.kernel("saxpy"), "name params module handle"),
        (dispatch.zeros(1), "pointer shape dtype __cuda_array_interface__"),
    ]:
        assert [name for name in names.split() if not hasattr(value, name)] == []


@pytest.mark.parametrize(
    ("name", "command"), list(commands()), ids=lambda value: value if isinstance(value, str) else ""
)
def test_each_help_has_an_example_and_explains_each_flag(name, command):
    assert name in command.help.partition("Example:")[2]
    assert all(option.help for option in command.params if isinstance(option, click.Option))


@pytest.mark.parametrize(
    ("typed", "offered"), [("fatbin re", "retarget replay"), ("fatbin build --compress z", "zstd")]
)
def test_completion_in_bash(typed, offered):
    script = f"""eval "$(_FATBIN_COMPLETE=bash_source fatbin)"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}; _fatbin_completion fatbin; echo "${{COMPREPLY[@]}}" """
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert run("bash", "-c", script, env=env).stdout.strip() == offered
