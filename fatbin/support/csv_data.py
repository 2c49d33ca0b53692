"""Reading the CSV tables that ship inside the package."""

from __future__ import annotations

import csv
import os


def read_table(beside: str, name: str) -> list[dict[str, str]]:
    """The rows of the CSV file `name`, relative to the module file `beside`. Lines that start with # are notes."""
    with open(os.path.join(os.path.dirname(beside), name), encoding="utf-8", newline="") as file:
        return list(csv.DictReader(line for line in file if not line.startswith("#")))
