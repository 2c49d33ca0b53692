"""Judging a rewritten ELF file with tools that we did not write."""

import base64
import hashlib
import os
import re
import shlex
import shutil
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import lief

import fatbin
from tests.support.making import cli
from tests.support.peers import run, system_tool

lief.logging.disable()


def wrapped(path):
    """The bundle that each wrapper points at, as lief reads the relocations."""
    binary = lief.parse(str(path))
    section = binary.get_section(".nvFatBinSegment")
    addends = {relocation.address: relocation.addend for relocation in binary.dynamic_relocations}
    found = []
    for offset in range(8, section.size, 24):
        stored = int.from_bytes(section.content[offset : offset + 8], "little")
        address = addends.get(section.virtual_address + offset) or stored
        size = int.from_bytes(binary.get_content_from_virtual_address(address + 8, 8), "little")
        found.append(fatbin.Bundle(bytes(binary.get_content_from_virtual_address(address, 16 + size))))
    return found


def stripped(path, tool="strip"):
    """A stripped copy. Neither that tool nor readelf may have a word to say against the file."""
    copy = Path(shutil.copy(path, f"{path}.stripped"))
    assert run(system_tool(tool), copy).stderr == ""
    for file in (path, copy):
        assert run("readelf", "-lSdrsVW", file).stderr == ""
    return copy


def start(path, **options):
    """Run a program built from runtime_main.cu, or call it as a library. Returns what it printed."""
    call = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).compute())"
    path = Path(path).absolute()
    return sorted(run(*([sys.executable, "-c", call] if ".so" in path.name else []), path, **options).stdout.split())


def registered(path):
    """What the program hands to __cudaRegisterFatBinary: its containers, and the parts of a device link."""
    with tempfile.TemporaryDirectory() as folder:
        run("cc", "-shared", "-fPIC", Path(__file__).with_name("registrar.c"), "-o", f"{folder}/registrar.so")
        assert "started" in start(path, cwd=folder, env={**os.environ, "LD_PRELOAD": f"{folder}/registrar.so"})
        return [
            [file.read_bytes() for file in sorted(Path(folder).glob(pattern))] for pattern in ("*.fatbin", "*.part")
        ]


def wrong_in_records(site):
    """The files of a site-packages that lack the hash or size in their RECORD, as importlib reads that."""
    hashed = [file for found in metadata.distributions(path=[str(site)]) for file in found.files if file.hash]
    assert hashed

    def actual(file):
        content = file.read_binary()
        return base64.urlsafe_b64encode(hashlib.new(file.hash.mode, content).digest()).decode().rstrip("="), len(
            content
        )

    return [str(file) for file in hashed if file.locate().exists() and actual(file) != (file.hash.value, file.size)]


def follow_advice(result):
    """Run the command that a result of `check` names."""
    cli(*shlex.split(re.search("`fatbin (.*?)`", result.fix)[1]))
