"""libFuzzer, AddressSanitizer and UBSan on the C loader: python -m tests.fuzz.c_loader -max_total_time=600"""

import subprocess
import sys
import tempfile
from pathlib import Path

import dispatch
from fatbin.formats.device.offload import write_offload
from tests.support.making import container, image
from tests.support.peers import require_sanitizers, run, system_tool


def seeds():
    images = [image(target) for target in ("sm_35", "sm_80", "sm_90a", "sm_100f", "compute_70", "compute_100a")]
    yield from (item.read() for item in images)
    yield write_offload(images[1::3])
    for compress in ("none", "lz4", "zstd", "solid"):
        for manifest in (False, True):
            yield container(*images[:2], *images[4:], compress=compress, manifest=manifest)
    yield container(*images[2:4])


def command(folder):
    flags = ["-g", "-O1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    source = Path(__file__).with_name("loader.c")
    clang = system_tool("clang-19")
    require_sanitizers(clang)
    run(clang, *flags, f"-I{dispatch.get_include()}", source, "-o", folder / "fuzzer")
    (folder / "corpus").mkdir()
    for number, seed in enumerate(seeds()):
        (folder / f"corpus/{number}").write_bytes(seed)
    return [folder / "fuzzer", folder / "corpus", "-timeout=10"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(subprocess.call([*command(Path(scratch)), *sys.argv[1:]]))
