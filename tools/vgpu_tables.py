"""Write the virtual GPU's tables again, from NVIDIA's headers and libraries in the pinned toolkits.

The tables hold names and numbers: every symbol of the driver and of each runtime, the runtime's errors, and the places
of the fields of cudaDeviceProp. The list of missing instructions in docs/vgpu.md is written too.
"""

from __future__ import annotations

import csv
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO, StringIO
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from fatbin.support.csv_data import read_table
from fatbin.toolchain.parts import parts, toolkit_part
from fatbin.toolchain.toolkit import Toolkit, fetched_toolkits
from fatbin.vgpu.ptx.instructions import missing_features

ROOT = Path(__file__).parents[1]
VGPU = ROOT / "fatbin/vgpu"
MANUAL = ROOT / "docs/vgpu.md"

_PROTOTYPE = re.compile(r"\bPFN_(cu\w+?)_v(\d+)(_ptds|_ptsz)?\)")
_ERROR = re.compile(r"^\s*(cudaSuccess|cudaError\w+)\s*=\s*(\d+)", re.MULTILINE)
_MISSING_TABLE = re.compile(r"(?<=\| Missing \| Instructions \|\n\|---\|---\|\n)(?:\|.*\n)*")


def driver_symbols(toolkit: Toolkit) -> Iterator[tuple[str, int]]:
    """A function's second prototype is exported with the suffix _v2, and so on."""
    headers = sorted(Path(toolkit.root, "include").glob("cuda*Typedefs.h"))
    prototypes = {match for header in headers for match in _PROTOTYPE.findall(header.read_text())}
    versions = defaultdict(set)
    for name, since, per_thread in prototypes:
        if not per_thread:
            versions[name].add(int(since))
    for name, since, per_thread in prototypes:
        number = sum(version <= int(since) for version in versions[name])
        suffix = f"_v{number}" if number > 1 else ""
        yield f"{name}{suffix}{per_thread}", int(since)


def runtime_symbols(toolkits: Sequence[Toolkit]) -> Iterator[tuple[str, int, int]]:
    majors = defaultdict(list)
    for toolkit in toolkits:
        for symbol in exported_functions(_runtime_library(toolkit)):
            majors[symbol].append(toolkit.version.major)
    return ((symbol, min(found), max(found)) for symbol, found in majors.items())


def exported_functions(library: bytes) -> set[str]:
    table = ELFFile(BytesIO(library)).get_section_by_name(".dynsym")
    assert isinstance(table, SymbolTableSection)
    defined = (symbol for symbol in table.iter_symbols() if symbol["st_shndx"] != "SHN_UNDEF")
    return {symbol.name for symbol in defined if symbol["st_info"]["type"] == "STT_FUNC"}


def _runtime_library(toolkit: Toolkit) -> bytes:
    """A fetched toolkit keeps only the headers of this wheel."""
    packages = parts()[toolkit_part(toolkit.version)].packages
    spec = next(package.spec for package in packages if "cuda-runtime" in package.spec)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, spec], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read(next(name for name in wheel.namelist() if "/libcudart.so." in name))


def errors(toolkits: Sequence[Toolkit]) -> list[tuple[int, str]]:
    headers = [Path(toolkit.root, "include/driver_types.h").read_text() for toolkit in toolkits]
    return list({int(code): name for text in headers for name, code in _ERROR.findall(text)}.items())


def properties(toolkits: Sequence[Toolkit]) -> Iterator[tuple[str, ...]]:
    """The fields and their attributes are kept from the table. Only their offsets are found again."""
    rows = read_table(str(VGPU / "runtime/libcudart.py"), "properties.csv")
    offsets = [_offsets(toolkit, [row["field"] for row in rows]) for toolkit in toolkits]
    return ((row["field"], row["attribute"], *(found.get(row["field"], "") for found in offsets)) for row in rows)


def _offsets(toolkit: Toolkit, fields: Iterable[str]) -> dict[str, str]:
    header = Path(toolkit.root, "include/driver_types.h").read_text()
    struct = header.partition("struct __device_builtin__ cudaDeviceProp")[2].partition("};")[0]
    present = [field for field in fields if re.search(rf" {field.partition('[')[0]}[;\[]", struct)]
    values = {field: f"offsetof(struct cudaDeviceProp, {field})" for field in present}
    values["end"] = "sizeof(struct cudaDeviceProp)"
    prints = "".join(f'printf("%zu\\n", {value});' for value in values.values())
    source = f"#include <stdio.h>\n#include <driver_types.h>\nint main() {{ {prints} }}"
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-xc", "-", f"-I{toolkit.root}/include", "-o", f"{folder}/offsets"]
        subprocess.run(command, input=source, text=True, check=True)
        return dict(zip(values, subprocess.check_output([f"{folder}/offsets"], text=True).split(), strict=True))


def with_fresh_list(manual: str) -> str:
    rows = []
    for feature, patterns in missing_features().items():
        listed = ", ".join(f"`{pattern}`" for pattern in patterns)
        rows.append(f"| {feature[0].upper()}{feature[1:]} | {listed} |\n")
    return _MISSING_TABLE.sub("".join(rows), manual)


def _rewrite(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """The table keeps its notes and its heading."""
    lines = path.read_text().splitlines(keepends=True)
    note_count = sum(line.startswith("#") for line in lines)
    body = StringIO()
    csv.writer(body, lineterminator="\n").writerows(rows)
    path.write_text("".join(lines[: note_count + 1]) + body.getvalue())


def main() -> None:
    toolkits = fetched_toolkits()
    _rewrite(VGPU / "driver/symbols.csv", sorted(driver_symbols(toolkits[-1])))
    _rewrite(VGPU / "runtime/symbols.csv", sorted(runtime_symbols(toolkits)))
    _rewrite(VGPU / "runtime/errors.csv", sorted(errors(toolkits)))
    _rewrite(VGPU / "runtime/properties.csv", properties(toolkits))
    MANUAL.write_text(with_fresh_list(MANUAL.read_text()))


if __name__ == "__main__":
    main()
