"""Time every public call and command at a usual size, and with each of its sizes ten times as large.

No call has more than ten times the work at the larger size, so growth above 15 is marked with `!`. "Of first"
is a call's time over that of the first in its case, which is the fit where there is one. Memory is the most
that the call added to the resident set at any size, and is measured on Linux only. A call is timed after a
first run, which pays for imports and compilation; `commands` shows what those cost.
"""

import argparse
import gc
import inspect
import os
import re
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import matplotlib

from calls import CASES

FACTOR, MOST_GROWTH = 10, 15
# Growth is not judged on times under this, which are mostly noise.
NOTICEABLE = 0.02
# A call is repeated, and its best time taken, while its runs total less than this.
SECONDS_OF_REPEATS, MOST_REPEATS = 0.1, 3


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cpu_time():
    """Of all threads, and of the child processes that have ended."""
    return time.process_time() + sum(os.times()[2:4])


def peak_megabytes(reset=False):
    with suppress(OSError):
        if reset:
            Path("/proc/self/clear_refs").write_text("5")
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000
    return 0.0


def measure(call, clock):
    # Otherwise a full collection, which walks every module imported, is charged to whichever call meets it.
    gc.freeze()
    before, times = peak_megabytes(reset=True), []
    while len(times) < MOST_REPEATS and sum(times) < SECONDS_OF_REPEATS:
        result, start = None, clock()
        result = call()
        times.append(clock() - start)
    gc.unfreeze()
    return result, Cost(min(times), peak_megabytes() - before)


def costs_of(case, sizes, wanted, clock, warm_up):
    """The cost of the first call, and of those whose names match."""
    costs, result = {}, None
    with tempfile.TemporaryDirectory() as folder, suppress(StopIteration):
        calls = case(Path(folder), **sizes)
        while True:
            (name, call), result = calls.send(result), None
            if not costs or re.search(wanted, name):
                if warm_up:
                    call()
                result, costs[name] = measure(call, clock)
    return costs


def growth(usual, larger):
    ratio = larger.seconds / max(usual.seconds, 1e-6)
    return (
        f"{larger.seconds:.3f} (×{ratio:.1f}{' !' * (ratio > MOST_GROWTH and larger.seconds > NOTICEABLE)})"
    )


def rows_of(name, wanted, clock):
    case = CASES[name]
    sizes = {size: each.default for size, each in list(inspect.signature(case).parameters.items())[1:]}
    gc.collect()
    usual = costs_of(case, sizes, wanted, clock, warm_up=name != "commands")
    larger = [costs_of(case, {size: FACTOR * sizes[size]}, wanted, clock, False) for size in sizes]
    blank = [""] * (2 - len(sizes))
    described = ", ".join(f"{count:,} {size}" for size, count in sizes.items())
    yield [f"**{name}**", described, "", *(f"{FACTOR * n:,} {size}" for size, n in sizes.items()), *blank, ""]
    first = next(iter(usual.values())).seconds
    for call, cost in usual.items():
        grown = [growth(cost, each[call]) for each in larger]
        memory = max(each[call].megabytes for each in (usual, *larger))
        yield [call, f"{cost.seconds:.3f}", f"{cost.seconds / first:.2f}", *grown, *blank, f"{memory:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--calls", default="", help="a regular expression for the names of calls")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    matplotlib.use("agg")
    warnings.simplefilter("ignore")
    unit, clock = ("CPU seconds", cpu_time) if options.cpu else ("Seconds", time.perf_counter)
    print(f"| Call | {unit} | Of first | Larger | Larger | MB |\n|---|--:|--:|--:|--:|--:|")
    for name in options.cases:
        for row in rows_of(name, options.calls, clock):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
