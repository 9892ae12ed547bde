"""Simulation-based calibration and Geweke's test of every sampler and rewrite, at length.

    python tests/long_calibration.py [--scale 30] [--seed 0] [PATTERN ...]

Exits with 1 if any check finds a fault. With no fault in Credent, that happens to at most one run in 100.
"""

import argparse
import sys
import time
import warnings
from fnmatch import fnmatch

from calibration_cases import CASES, faults_in

import credent as cr
from credent.calibration.uniformity import least_visible

FALSE_ALARM_RATE = 0.01


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help=f"such as 'gibbs*'. Cases: {', '.join(CASES)}"
    )
    parser.add_argument("--scale", type=float, default=30, help="how many times as long as the quick tests")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chosen = [name for name in CASES if any(fnmatch(name, pattern) for pattern in arguments.patterns)]
    if not chosen or arguments.scale < 1:
        parser.error("Choose at least one case, and a scale from 1 up.")
    warnings.simplefilter("ignore", cr.ConvergenceWarning)
    print(
        f"{'case':28}{'check':13}{'ranks':>7}{'sees bias':>11}{'and width':>11}{'p':>9}{'CPU s':>7}  faults"
    )
    at_fault = 0
    for name in chosen:
        CASES[name].assert_plan()
        for check in (CASES[name].calibration, CASES[name].geweke):
            started = time.process_time()
            findings = check(arguments.scale, FALSE_ALARM_RATE / (2 * len(chosen)), arguments.seed)
            *_, likelihood = findings.values()
            (bias, width), faults = least_visible(likelihood), faults_in(findings)
            p_value = min(found.p_values.min() for found in findings.values())
            figures = f"{len(likelihood.ranks):7}{bias:8.2f} sd{width:11.0%}{p_value:9.2g}"
            seconds = time.process_time() - started
            print(f"{name:28}{check.__name__:13}{figures}{seconds:7.1f}  {faults or ''}", flush=True)
            at_fault += bool(faults)
    print(f"{at_fault} of {2 * len(chosen)} checks found a fault.")
    return int(at_fault > 0)


if __name__ == "__main__":
    sys.exit(main())
