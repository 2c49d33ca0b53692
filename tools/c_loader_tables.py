"""Write the tables of `fatbin_loader.h` again, from those in `fatbin/targets/data`."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path

from fatbin.targets.driver_version import Driver
from fatbin.targets.tables import architectures, releases
from fatbin.targets.target import Version

HEADER = Path(__file__).parents[1] / "dispatch/include/fatbin_loader.h"
_GENERATED = re.compile(r"(?<=`make tables`: \*/\n).*?(?=/\* End of the generated part)", re.DOTALL)


def with_fresh_tables(header: str) -> str:
    release_rows = [_row(release.cuda, release.ptx_isa, release.driver[0]) for release in releases()]
    # SHA-256's constants are the fractions of the square and cube roots of the first primes.
    start = [_fraction(math.sqrt(prime)) for prime in _primes(8)]
    rounds = [_fraction(prime ** (1 / 3)) for prime in _primes(64)]
    tables = (
        _array("fatbin__release fatbin__releases", release_rows),
        _array("fatbin__architecture fatbin__architectures", _architecture_rows()),
        _array("uint32_t fatbin__sha256_start", start),
        _array("uint32_t fatbin__sha256_rounds", rounds),
    )
    return _GENERATED.sub("".join(tables), header)


def _architecture_rows() -> Iterator[str]:
    for target, row in architectures().items():
        if not target.suffix:
            first_cuda = Driver.oldest_for(target.capability).cuda
            last_cuda = Driver.newest_for(target.capability).cuda if row.last_driver else 0
            yield _row(target.number, first_cuda, last_cuda, int(row.jetson), row.renamed or 0)


def _primes(how_many: int) -> Iterator[int]:
    every_prime = (number for number in count(2) if all(number % factor for factor in range(2, number)))
    return islice(every_prime, how_many)


def _fraction(root: float) -> str:
    return f"0x{int(root % 1 * 2**32):08x}"


def _row(*fields: int | Version) -> str:
    """The header writes version 11.4 as 1104."""
    numbers = (field.major * 100 + field.minor if isinstance(field, Version) else field for field in fields)
    return "{" + ",".join(map(str, numbers)) + "}"


def _array(declaration: str, items: Iterable[str]) -> str:
    body = textwrap.fill(", ".join(items), 118, initial_indent="  ", subsequent_indent="  ")
    return f"static const {declaration}[] = {{\n{body}\n}};\n"


if __name__ == "__main__":
    HEADER.write_text(with_fresh_tables(HEADER.read_text()))
