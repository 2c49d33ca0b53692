"""A quick, seeded stand-in for the fuzzers."""

import logging
import random
from contextlib import suppress

import pytest

import fatbin
from tests.fuzz.parsers import PARSERS

WORDS = [
    b"\0",
    b"\xff" * 4,
    b"\xff" * 8,
    b"\0" * 8,
    b"\1",
    b"\x80",
    b"9" * 12,
    b"-1",
    b"[",
    b'"',
    b"{",
    b"\n",
    b",",
    b"1e999",
    b"null",
]


def mutated(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 4])):
        # Headers and tables lie at the two ends.
        reach = generator.choice([len(data), min(len(data), 200), min(len(data), 1000)])
        start = generator.choice([1, -1]) * generator.randrange(reach) % len(data)
        word = generator.choice(
            [*WORDS, generator.randbytes(1), generator.randbytes(2), data[generator.randrange(len(data)) :][:8]]
        )
        data[start : start + len(word) * (generator.random() < 0.85)] = word
    return bytes(data)


@pytest.mark.parametrize("name", PARSERS)
def test_only_our_own_errors_are_raised(name, caplog):
    caplog.set_level(logging.ERROR)
    parse, seeds = PARSERS[name]
    generator, originals = random.Random(name), list(seeds())
    assert originals
    for _ in range(300):
        with suppress(fatbin.FatbinError):
            parse(mutated(generator.choice(originals), generator))


@pytest.mark.parametrize("name", ["container", "cubin", "host-file", "archive", "recording"])
def test_a_file_that_is_cut_short_never_passes(name, here):
    for data in PARSERS[name][1]():
        for size in {*range(0, 100, 7), *range(0, len(data), len(data) // 40), len(data) - 2}:
            if not (
                data.startswith(b"MZ") and size > len(data) - 1000
            ):  # That end is a symbol table that nothing reads.
                (here / "cut").write_bytes(data[:size])
                assert not any(result.passes() for result in fatbin.check("cut", "v100", loader="dispatch")), (
                    size,
                    len(data),
                )
