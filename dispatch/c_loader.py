"""The C loader's folder, and the tables in its header. `make tables` runs this module to write them again."""

from __future__ import annotations

import math
import os
import re
import textwrap
from collections.abc import Iterable

from fatbin.support.files import read_file, write_file
from fatbin.targets.driver_version import Driver
from fatbin.targets.tables import architectures, releases
from fatbin.targets.target import Version

_GENERATED = re.compile(r"(?<=`make tables`: \*/\n).*?(?=/\* End of the generated part)", re.DOTALL)


def get_include() -> str:
    """The folder that holds `fatbin_loader.h`, for a compiler's -I."""
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")


def with_fresh_tables(header: str) -> str:
    primes = [n for n in range(2, 312) if all(n % factor for factor in range(2, n))]
    gpus = [
        _row(
            target.number,
            Driver.oldest_for(target.capability).cuda,
            Driver.newest_for(target.capability).cuda if row.last_driver else 0,
            int(row.jetson),
            row.renamed or 0,
        )
        for target, row in architectures().items()
        if not target.suffix
    ]
    tables = (
        _array("fatbin__release fatbin__releases", (_row(r.cuda, r.ptx_isa, r.driver[0]) for r in releases())),
        _array("fatbin__architecture fatbin__architectures", gpus),
        # SHA-256's constants are the fractions of the square and cube roots of the first primes.
        _array("uint32_t fatbin__sha256_start", (_fraction(math.sqrt(prime)) for prime in primes[:8])),
        _array("uint32_t fatbin__sha256_rounds", (_fraction(prime ** (1 / 3)) for prime in primes)),
    )
    return _GENERATED.sub("".join(tables), header)


def _fraction(root: float) -> str:
    return f"0x{int(root % 1 * 2**32):08x}"


def _row(*fields: int | Version) -> str:
    return "{" + ",".join(str(f.major * 100 + f.minor if isinstance(f, Version) else f) for f in fields) + "}"


def _array(declaration: str, items: Iterable[str]) -> str:
    body = textwrap.fill(", ".join(items), 118, initial_indent="  ", subsequent_indent="  ")
    return f"static const {declaration}[] = {{\n{body}\n}};\n"


if __name__ == "__main__":
    path = os.path.join(get_include(), "fatbin_loader.h")
    write_file(path, with_fresh_tables(read_file(path).decode()).encode())
