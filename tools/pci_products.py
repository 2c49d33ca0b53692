"""Write fatbin/targets/data/pci_products.csv from the PCI ID list: `python -m tools.pci_products PCI_IDS`.

The list names each product's chip, as in `GP107GL [Quadro P400]`, and the chip gives the capability.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

TABLE = Path(__file__).parents[1] / "fatbin/targets/data/pci_products.csv"

#: The first pattern that fits the start of a chip's name gives its capability.
_CHIPS = {
    "GK10": "3.0",
    "GK210": "3.7",
    "GK(110|180|208)": "3.5",
    "GM10": "5.0",
    "GM20[046]": "5.2",
    "GP100": "6.0",
    "GP10[2-8]": "6.1",
    "GV100": "7.0",
    "TU1": "7.5",
    "GA100": "8.0",
    "GA10[2-7]": "8.6",
    "AD10": "8.9",
    "GH100": "9.0",
    "GB10[02]": "10.0",
    "GB11[02]": "10.3",
    "GB20[2-7]": "12.0",
}
_DEVICE = re.compile(r"\t[0-9a-f]{4}  (?P<chip>\w+)[^\[]*\[(?P<names>.*)\]")
#: A series and a model number, such as `Quadro RTX 4000` or `GTX 750 Ti`. Form factors and memory sizes follow it.
_PRODUCT = re.compile(
    r"(?:(?:Tesla|Quadro|GRID|NVS|CMP|GTX|GT|RTX|PRO) )*(?:[A-Z]{1,2})?[0-9]{1,4}[A-Z]{0,2}\b"
    r"(?: (?:Ti|SUPER|SFF|Ada|Blackwell|A|v2)\b)*"
)
#: Prototypes, and devices that are no GPU.
_NO_PRODUCT = re.compile(r"Engineering|FAKE|Audio|NVSwitch|USM|vGPU|SKU|DRIVE|^[A-Z]+[0-9]+[A-Z]*-|^(GK|GM|NB|PG|TS)")


def products(pci_ids: str) -> Iterator[tuple[str, str]]:
    """Each name, with its capability. One name may have several, as chips of two generations were sold under it."""
    nvidia = pci_ids.partition("\n10de  ")[2]
    for line in re.split(r"\n[0-9a-f]{4}  ", nvidia)[0].splitlines():
        device = _DEVICE.fullmatch(line)
        if not device or _NO_PRODUCT.search(device["names"]) or "Audio" in line:
            continue
        capability = next((value for chip, value in _CHIPS.items() if re.match(chip, device["chip"])), None)
        for name in device["names"].split(" / "):
            if name != device["names"] and not re.match("[A-Z]+[0-9]+[A-Z]?$|Quadro|GeForce|Tesla|RTX|GH", name):
                continue  # Such as the "480GB" or "Max-Q" that continues the name before it.
            product = _PRODUCT.match(re.sub("^GeForce ", "", name, flags=re.IGNORECASE))
            if capability and product:
                yield _with_series(product[0], device["names"]), capability


def _with_series(name: str, whole: str) -> str:
    if name[0].isdigit():
        return f"GeForce {name}"
    return f"{name} Ada" if " Ada " in whole and not name.endswith("Ada") else name


def main() -> None:
    pci_ids = Path(sys.argv[1]).read_text(encoding="utf-8")
    version = pci_ids.partition("Version:")[2].split()[0]
    rows = sorted(set(products(pci_ids)), key=lambda row: (float(row[1]), row[0]))
    lines = [
        f"# Written by tools/pci_products.py from version {version} of the PCI ID list, which Albert Pool,",
        "# Martin Mares and other volunteers keep, and offer under the 3-clause BSD licence.",
        "name,capability",
        *map(",".join, rows),
    ]
    TABLE.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
