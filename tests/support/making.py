"""Images, bundles and commands for tests."""

import json
import os
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import fatbin
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import write_container
from fatbin.support.cache import Cache
from fatbin.support.progress import Progress
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target
from fatbin.toolchain import ptxas
from fatbin.toolchain.process import Runner
from fatbin.toolchain.toolkit import fetched_toolkits
from tests.support.peers import run

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
SAXPY = FIXTURES / "kernels/saxpy.cu"
NO_PTXAS = {"FATBIN_TOOLCHAIN_DIR": "/nonexistent", "CUDA_HOME": "/nonexistent"}


@cache
def fetch_toolchain():
    from fatbin.toolchain.fetch import default_parts, fetch

    for part in default_parts():
        fetch(part, Progress())


def cli(*arguments, status=0, env=None, **options):
    """Run the real command line, and check that its exit status is `status`, or one of them."""
    finished = run(
        sys.executable, "-m", "fatbin", *arguments, check=False, env={**os.environ, **(env or {})}, **options
    )
    assert "Traceback" not in finished.stderr, finished.stderr
    assert finished.returncode in (status if isinstance(status, tuple) else [status]), finished.stdout + finished.stderr
    return finished


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


@cache
def saxpy(arch="sm_35,sm_70,sm_80", **options):
    return fatbin.build(SAXPY, arch=arch, **options)


def targets(bundle):
    return [str(image.target) for image in bundle.images]


def toolkit(version):
    return next(kit for kit in fetched_toolkits() if kit.release.startswith(version))


def ptx_text(target, name="k", isa=None, body="ret;"):
    target = Target.parse(target).as_cubin
    isa = isa or architectures()[target].ptx_isa
    return f".version {isa}\n.target {target}\n.address_size 64\n.visible .entry {name}()\n{{\n{body}\n}}\n".encode()


@cache
def image(target, name=None, *, cuda=None, isa=None, body="ret;", flags=()):
    """A cubin or PTX image whose one kernel is named after its target."""
    parsed = Target.parse(target)
    text = ptx_text(target, name or f"mark_{target}", isa, body)
    if parsed.virtual:
        return StoredImage.from_bytes(text)
    kit = toolkit(cuda) if cuda else next(kit for kit in fetched_toolkits() if kit.builds(parsed))
    assembled = ptxas.assemble(kit, text, parsed, flags, Runner(), Cache("build"))
    assert assembled.cubin, assembled.log
    return StoredImage.from_bytes(assembled.cubin)


def container(*images, compress="lz4", manifest=False):
    return write_container([_as_stored(item) for item in images], compress, manifest)


def _as_stored(item):
    if isinstance(item, str):
        return image(item)
    return item._stored if isinstance(item, fatbin.Image) else item


def relabelled(original, target):
    return replace(original, target=Target.parse(target))


@cache
def assorted(arch="compute_35", **options):
    """By default PTX alone, which every virtual GPU runs with no --bundle."""
    return fatbin.build(FIXTURES / "kernels/assorted.cu", arch=arch, **options)
