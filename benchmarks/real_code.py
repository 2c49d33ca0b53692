"""The kernels that `fatbin build` makes of ggml-cuda and CUTLASS, beside nvcc 13.0's: registers and code size."""

import math
import os
import statistics
from concurrent.futures import ThreadPoolExecutor

from benchmarks.timing import scratch
from tests.support.real_code import kernel_pairs, units

TARGETS = {"registers": 1.10, "code_size": 1.25}
WORST_ALLOWED = 2
WORST_SHOWN = 3


def summarise(pairs):
    for measure, target in TARGETS.items():
        ranked = sorted(pairs, key=lambda pair: pair.ratio(measure))
        ratios = [pair.ratio(measure) for pair in ranked]
        ninetieth = ratios[math.ceil(0.9 * len(ratios)) - 1]
        met = ninetieth <= target and ratios[-1] <= WORST_ALLOWED
        print(
            f"  {measure}: median {statistics.median(ratios):.2f}, 90th percentile {ninetieth:.2f},",
            f"worst {ratios[-1]:.2f}; targets {target} and {WORST_ALLOWED}: {'met' if met else 'MISSED'}",
        )
        for pair in reversed(ranked[-WORST_SHOWN:]):
            print(f"    {getattr(pair.ours, measure)} against {getattr(pair.theirs, measure)}: {pair.name[:100]}")
    only_ours = [pair for pair in pairs if pair.ours.local and not pair.theirs.local]
    only_theirs = [pair for pair in pairs if pair.theirs.local and not pair.ours.local]
    print(f"  local memory: {len(only_ours)} kernels have it only from us, and {len(only_theirs)} only from nvcc")
    for pair in sorted(only_ours, key=lambda pair: -pair.ours.local)[:WORST_SHOWN]:
        print(f"    {pair.ours.local} bytes: {pair.name[:100]}")


def main():
    with scratch(), ThreadPoolExecutor(os.cpu_count()) as pool:
        sources = units()
        built = list(zip(sources, pool.map(kernel_pairs, sources), strict=True))
    for project in (*dict.fromkeys(unit.project for unit in sources), "All"):
        chosen = [pairs for unit, pairs in built if project in (unit.project, "All")]
        print(f"{project}: {len(chosen)} files, {sum(map(len, chosen))} kernels")
        summarise([pair for pairs in chosen for pair in pairs])


if __name__ == "__main__":
    main()
