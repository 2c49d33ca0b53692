"""A GPU with its driver, and the `NAME[@DRIVER]` lists that name them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.targets.driver_version import Driver
from fatbin.targets.products import find_product, processor_of
from fatbin.targets.tables import architecture, architectures, jetpacks, products
from fatbin.targets.target import Target, Version


class Gpu(NamedTuple):
    """A kind of GPU on a given driver."""

    name: str
    capability: Version
    driver: Driver
    #: Whether nobody named the driver, so that it is the newest for this GPU.
    driver_assumed: bool = False

    @classmethod
    def on(cls, name: str, capability: Version, driver: Driver | None) -> Gpu:
        """A GPU on the driver that a user named for it, if any."""
        if driver:
            return cls(name, capability, driver.on_jetson(capability))
        return cls(name, capability, Driver.choices_for(capability)[-1], driver_assumed=True)

    @property
    def processor(self) -> str:
        """The host's, as `uname -m` names it, if the product comes with only one."""
        return "" if self.name == str(self.capability) else processor_of(self.name)

    @property
    def target(self) -> Target:
        return Target(False, self.capability.number)

    @property
    def short_name(self) -> str:
        return re.sub(r"^(NVIDIA |GeForce |Tesla )+", "", self.name)

    @property
    def with_driver(self) -> str:
        """Such as "H100@580"."""
        return f"{self.short_name}@{self.driver.version}"

    def json_keys(self) -> dict[str, object]:
        """The keys that name a GPU and its driver, wherever we write JSON."""
        return {"gpu": self.short_name, "capability": str(self.capability), "driver": self.driver.version}

    def driver_mismatch(self) -> str | None:
        """If this driver does not support this GPU at all, a clause that says so."""
        if self.driver.cuda < Driver.oldest_for(self.capability).cuda:
            return f"{self.driver} is older than {self.short_name}"
        row = architecture(self.capability.number)
        if row and row.last_driver and self.driver.cuda > Driver.newest_for(self.capability).cuda:
            return f"{self.driver} has dropped {self.short_name}"
        if any(jetpack.final and self.driver.cuda > jetpack.cuda for jetpack in jetpacks(self.capability.number)):
            return f"{self.driver} was never made for {self.short_name}"
        return None

    def __str__(self) -> str:
        named = self.name if self.name == str(self.capability) else f"{self.name} ({self.capability})"
        return f"{named}, on {self.driver}"


#: Newer than any, on a driver that knows everything.
FUTURE = Gpu("a future GPU", Version(99, 9), Driver(Version(99, 0), "9999"))


def parse_capability(text: str) -> Version | None:
    """Read `8.6`, `sm_86`, `compute_86` or `86`; None if `text` has none of these forms."""
    text = text.strip().lower()
    if match := re.fullmatch(r"([1-9][0-9]?)\.([0-9])[af]?", text):
        return Version(int(match[1]), int(match[2]))
    match = re.fullmatch(r"(sm_?|compute_)?([1-9][0-9]{1,2})[af]?", text)
    if not match:
        return None
    prefix, number = match[1], int(match[2])
    # A bare number that is no known capability may be a product, such as the GTX 750.
    return Version.from_number(number) if prefix or architecture(number) else None


def parse_gpu(text: str, driver: Driver | None = None) -> Gpu:
    """Read `NAME[@DRIVER]`. With no driver there or in `driver`, it is the newest that supports the GPU."""
    name, at, version = (part.strip() for part in text.partition("@"))
    if at:
        driver = Driver.parse(version)
    if capability := parse_capability(name):
        return Gpu.on(str(capability), capability, driver)
    product = find_product(name)
    gpu = Gpu.on(product.name, product.capability, driver)
    for row in architectures().values():  # An old driver reports a renamed GPU by its old capability.
        if row.renamed == product.capability.number and row.built_by(gpu.driver.cuda):
            return gpu._replace(capability=row.target.capability)
    return gpu


def parse_gpus(gpus: str | Iterable[str | Gpu], driver: str | None = None) -> list[Gpu]:
    """Read a comma list of `NAME[@DRIVER]`, or several. Order and repeats are kept."""
    default = Driver.parse(driver) if driver else None
    found: list[Gpu] = []
    for item in [gpus] if isinstance(gpus, str) else gpus:
        if isinstance(item, Gpu):
            found.append(item)
        else:
            found += [parse_gpu(part, default) for part in re.split("[,;]", item) if part.strip()]
    if not found:
        raise InputError("no GPU is named; give a list such as v100,a100@535,8.9")
    return found


def on_driver(gpus: Iterable[Gpu], driver: str | None) -> list[Gpu]:
    """The distinct ones among `gpus`, once each has `driver` in place of its own, if that is given."""
    if driver:
        gpus = [Gpu.on(gpu.name, gpu.capability, Driver.parse(driver)) for gpu in gpus]
    return distinct(gpus)


def distinct(gpus: Iterable[Gpu]) -> list[Gpu]:
    """The first of each GPU and driver, whether or not that was assumed."""
    first: dict[Gpu, Gpu] = {}
    for gpu in gpus:
        first.setdefault(gpu._replace(driver_assumed=False), gpu)
    return list(first.values())


def representatives() -> list[Gpu]:
    """One product of each capability, on its newest driver."""
    first = {product.capability: product.name for product in reversed(products())}
    return [Gpu.on(name, capability, None) for capability, name in sorted(first.items())]
