"""Fit many times in one process, and see whether memory, objects, threads or open files pile up.

Bounded caches fill during the first quarter of the fits, so growth is measured over the rest. The exit status
is 1 if anything leaks. It needs Linux.
"""

import argparse
import gc
import os
import sys
import threading
import warnings
from pathlib import Path

import numpy as np

import credent as cr
from calls import logistic, table_of, varying_intercepts

# The resident set drifts by a few megabytes, and llvmlite loses 1.5 kB at each compilation.
MOST_KILOBYTES_A_FIT, MOST_OBJECTS_A_FIT = 20, 0.5
_BENDS = (np.tanh, np.sin, np.cos, np.arctan, np.arcsinh, np.square)


def same_model(number):
    table = table_of(200, 10)
    return varying_intercepts(table).given(y=table["y"])


def new_data(number):
    table = table_of(50 + number * 37 % 2000, 1)
    return logistic(table).given(y=table["hit"])


def new_models(number):
    """The digits of the number choose the functions, so each model needs its own machine code."""

    @cr.model
    def bent(m, x):
        m.a = cr.Normal(0, sd=0.1)
        m.b = cr.Normal(0, sd=0.1)
        effect = m.b * x
        for digit in np.base_repr(number, len(_BENDS)):
            effect = _BENDS[int(digit)](effect + 0.1)
        m.y = cr.Bernoulli(logit=m.a + effect)

    table = table_of(50, 1)
    return bent(table).given(y=table["hit"])


CASES = {case.__name__: case for case in (same_model, new_data, new_models)}


def holdings():
    """Resident kilobytes, live objects, threads and open files."""
    gc.collect()
    kilobytes = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1000
    return np.array([kilobytes, len(gc.get_objects()), threading.active_count(), len(os.listdir("/dev/fd"))])


def growth(case, fits, draws):
    for number in range(fits):
        if number == fits // 4:
            before = holdings()
        post = case(number).fit(seed=number, draws=draws, repair=False)
        str(post), post.predict()
        del post
    return holdings() - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--fits", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=100)
    options = parser.parse_args()
    warnings.simplefilter("ignore", cr.ConvergenceWarning)
    print("| Case | kB a fit | Objects a fit | New threads | New open files | Leaks |")
    print("|---|--:|--:|--:|--:|---|")
    verdicts = []
    for name in options.cases:
        *held, threads, files = growth(CASES[name], options.fits, options.draws)
        kilobytes, objects = np.array(held) / (options.fits - options.fits // 4)
        verdicts.append(
            kilobytes > MOST_KILOBYTES_A_FIT or objects > MOST_OBJECTS_A_FIT or threads + files > 0
        )
        verdict = "yes" if verdicts[-1] else "no"
        print(
            f"| {name} | {kilobytes:.1f} | {objects:.2f} | {threads:.0f} | {files:.0f} | {verdict} |",
            flush=True,
        )
    return int(any(verdicts))


if __name__ == "__main__":
    sys.exit(main())
