"""Run every GPU test, and say in a few lines what that proved: python -m tests.hardware.report [PYTEST_ARGUMENT...]

It exits 0 if some test passed and none failed, 2 if there is no usable GPU, and 1 otherwise.
"""

import os
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import dispatch
import fatbin
from tests.hardware.machines import is_virtual, kernel_module_version
from tests.support.virtual import in_child

HERE = Path(__file__).parent


def describe_gpu():
    """The card and driver, and None; or None, and why there is no usable GPU."""
    try:
        dispatch.synchronize()
    except dispatch.DriverError as error:
        return None, str(error)
    gpu = dispatch.devices()[0].gpu
    driver = f"driver {kernel_module_version() or gpu.driver.version} (CUDA {gpu.driver.cuda})"
    return f"{gpu.name} ({gpu.capability}), {driver}", None


class Outcomes:
    """A pytest plugin. What a test prints is an observation, which no assertion holds."""

    def __init__(self):
        self.passed = set()
        self.failed = set()
        self.skipped = defaultdict(list)
        self.observed = []

    def pytest_runtest_logreport(self, report):
        name = report.nodeid.rpartition("/")[2]
        if report.failed:
            self.passed.discard(name)
            self.failed.add(name)
        elif report.skipped:
            reason = f"expected to fail: {report.wasxfail}" if hasattr(report, "wasxfail") else report.longrepr[2]
            self.skipped[reason.removeprefix("Skipped: ")].append(name)
        elif report.when == "call":
            self.passed.add(name)
        if report.when == "call":
            self.observed += report.capstdout.splitlines()

    def pytest_collectreport(self, report):
        """A module may fail, or skip, as it is imported."""
        self.pytest_runtest_logreport(report)

    def lines(self):
        skipped = sum(map(len, self.skipped.values()))
        yield f"{len(self.passed)} passed, {len(self.failed)} failed, {skipped} not checked"
        reasons = [f"{len(names)}: {reason}" for reason, names in self.skipped.items()]
        sections = {"Failed": sorted(self.failed), "Not checked": reasons, "Observed, and not counted": self.observed}
        for heading, items in sections.items():
            if items:
                yield f"{heading}:"
                yield from (f"  {item}" for item in items)


def main(arguments):
    gpu, why_not = in_child(describe_gpu, gpus="real")  # The tests fork, so this process must not start CUDA.
    if why_not:
        print(f"FAILED: there is no usable GPU: {why_not}", file=sys.stderr)
        return 2
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    outcomes = Outcomes()
    quietly = ["-qq", "-rN", "--tb=short", "--disable-warnings", "-pno:cacheprovider"]
    status = pytest.main([str(HERE), *quietly, *arguments, "-m", "gpu"], [outcomes])
    succeeded = status == 0 and bool(outcomes.passed)
    where = "a VIRTUAL" if is_virtual() else "a real"
    print(f"\nfatbin {fatbin.__version__} on {where} {gpu}", *outcomes.lines(), sep="\n")
    print("PASSED" if succeeded else "FAILED")
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
