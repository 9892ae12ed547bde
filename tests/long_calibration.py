"""Simulation-based calibration and Geweke's test of every sampler and rewrite, at length.

    python tests/long_calibration.py [--scale 20] [--seed 0] [--only geweke] [PATTERN ...]

Exits with 1 if any check finds a fault. With no fault in Credent, that happens to at most one run in 100.
"""

import argparse
import sys
import time
import warnings
from fnmatch import fnmatch

from calibration_cases import CASES
from calibration_checks import faults_in

import credent as cr
from credent.calibration.uniformity import least_visible

FALSE_ALARM_RATE = 0.01
CHECKS = ["calibration", "geweke"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "patterns", nargs="*", default=["*"], help=f"such as 'gibbs*'. Cases: {', '.join(CASES)}"
    )
    parser.add_argument("--scale", type=float, default=20, help="how many times as long as the quick tests")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=CHECKS, help="run one of the two checks")
    arguments = parser.parse_args()
    checks = [arguments.only] if arguments.only else CHECKS
    chosen = [name for name in CASES if any(fnmatch(name, pattern) for pattern in arguments.patterns)]
    if not chosen or arguments.scale < 1:
        parser.error("Choose at least one case, and a scale from 1 up.")
    warnings.simplefilter("ignore", cr.ConvergenceWarning)
    print(
        f"{'case':28}{'check':13}{'ranks':>7}{'sees bias':>11}{'and width':>11}{'p':>9}{'CPU s':>7}  faults"
    )
    at_fault, count = 0, len(chosen) * len(checks)
    for name in chosen:
        CASES[name].assert_plan()
        for check in checks:
            started = time.process_time()
            findings = getattr(CASES[name], check)(arguments.scale, FALSE_ALARM_RATE / count, arguments.seed)
            *_, likelihood = findings.values()
            (bias, width), faults = least_visible(likelihood), faults_in(findings)
            p_value = min(found.p_values.min() for found in findings.values())
            figures = f"{len(likelihood.ranks):7}{bias:8.2f} sd{width - 1:11.0%}{p_value:9.2g}"
            seconds = time.process_time() - started
            print(f"{name:28}{check:13}{figures}{seconds:7.1f}  {faults or ''}", flush=True)
            at_fault += bool(faults)
    print(f"{at_fault} of {count} checks found a fault.")
    return int(at_fault > 0)


if __name__ == "__main__":
    sys.exit(main())
