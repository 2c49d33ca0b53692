"""atheris on one parser: python -m tests.fuzz container -max_total_time=600

It goes on after a fault, and saves one input for each place that raised, in the current folder.
"""

import logging
import sys
import tempfile
import traceback
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["fatbin", "dispatch"], exclude=["fatbin.builder", "fatbin.toolchain"]):
    import fatbin.bundling.pack
    import fatbin.rewrite.prune
    import fatbin.rewrite.rewriter
    from tests.fuzz.parsers import PARSERS

name, flags = sys.argv[1], sys.argv[2:]
parse, seeds = PARSERS[name]
logging.disable()


def attempt(data):
    try:
        parse(data)
    except fatbin.FatbinError:
        pass
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        path = Path(f"fault-{name}-{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}")
        if not path.exists():
            path.write_bytes(data)
            traceback.print_exc()


with tempfile.TemporaryDirectory() as corpus:
    for number, seed in enumerate(seeds()):
        Path(corpus, str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, "-timeout=20", "-rss_limit_mb=2048", *flags], attempt)
    atheris.Fuzz()
