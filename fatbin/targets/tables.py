"""The tables in `data/`, as values."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from fatbin.support.csv_data import read_table
from fatbin.targets.target import Target, Version

#: 470.256.02 is (470, 256, 2).
DriverNumber = tuple[int, ...]

#: Outside the table, a CUDA version's major is taken to be this far ahead of its PTX ISA's.
CUDA_MAJOR_LEAD = 4


class Release(NamedTuple):
    cuda: Version
    ptx_isa: Version
    driver: DriverNumber
    major_floor: DriverNumber


class Architecture(NamedTuple):
    target: Target
    generation: str
    first_toolkit: Version
    last_toolkit: Version | None
    last_driver: int | None
    ptx_isa: Version
    jetson: bool
    renamed: int | None

    def built_by(self, toolkit: Version) -> bool:
        return self.first_toolkit <= toolkit <= (self.last_toolkit or toolkit)


class Product(NamedTuple):
    name: str
    capability: Version
    #: The host's, as `uname -m` names it, if the product comes with only one.
    processor: str = ""


class JetPack(NamedTuple):
    cuda: Version
    #: What nvidia-smi reports. It is empty for the releases that have no nvidia-smi.
    driver: DriverNumber
    #: Whether no later CUDA can be installed.
    final: bool


def driver_number(text: str) -> DriverNumber:
    return tuple(int(part) for part in text.split(".") if part)


@cache
def releases() -> tuple[Release, ...]:
    """Oldest first."""
    return tuple(
        Release(
            Version.parse(row["cuda"]),
            Version.parse(row["ptx_isa"]),
            driver_number(row["driver"]),
            driver_number(row["major_floor"]),
        )
        for row in read_table(__file__, "data/releases.csv")
    )


@cache
def architectures() -> dict[Target, Architecture]:
    """By cubin target, oldest first."""
    rows = (
        Architecture(
            Target.parse(f"sm_{row['sm']}"),
            row["generation"],
            Version.parse(row["first_toolkit"]),
            Version.parse(row["last_toolkit"]) if row["last_toolkit"] else None,
            int(row["last_driver"]) if row["last_driver"] else None,
            Version.parse(row["ptx_isa"]),
            bool(row["jetson"]),
            int(row["renamed"]) if row["renamed"] else None,
        )
        for row in read_table(__file__, "data/architectures.csv")
    )
    return {row.target: row for row in rows}


def architecture(number: int) -> Architecture | None:
    """The row of the plain target `number`, or None for a capability that the table does not list."""
    return architectures().get(Target(False, number))


@cache
def products() -> tuple[Product, ...]:
    rows = read_table(__file__, "data/products.csv")
    return tuple(Product(row["name"], Version.parse(row["capability"]), row["processor"] or "") for row in rows)


@cache
def pci_products() -> tuple[Product, ...]:
    rows = read_table(__file__, "data/pci_products.csv")
    return tuple(Product(row["name"], Version.parse(row["capability"])) for row in rows)


@cache
def instances() -> dict[str, str]:
    """The product of each cloud instance type, by a glob."""
    return {row["instance"]: row["product"] for row in read_table(__file__, "data/instances.csv")}


@cache
def jetpacks(number: int) -> tuple[JetPack, ...]:
    """The releases for Jetsons of this capability, oldest first. Other GPUs have none."""
    return tuple(
        JetPack(Version.parse(row["cuda"]), driver_number(row["driver"]), bool(row["final"]))
        for row in read_table(__file__, "data/jetpacks.csv")
        if int(row["sm"]) == number
    )


def ptx_isa_of(cuda: Version) -> Version:
    """The newest PTX ISA that a toolkit or driver knows."""
    for release in releases():
        if release.cuda == cuda:
            return release.ptx_isa
    return Version(cuda.major - CUDA_MAJOR_LEAD, cuda.minor)
