"""Time what comes before sampling: the import, the one-time kernel build, and compiling at two sizes."""

import json
import os
import subprocess
import sys
import tempfile
from statistics import median

IMPORT = "from time import perf_counter as now; start = now(); import credent; print(now() - start)"
FIT = """
import json, sys, warnings
import numpy as np
import credent as cr

@cr.model
def logistic(m, X, group):
    m.b = cr.Normal(0, sd=2, shape=X.shape[1])
    m.y = cr.Bernoulli(logit=X @ m.b)

@cr.model
def hierarchical(m, X, group):
    m.b = cr.Normal(0, sd=2, shape=X.shape[1])
    m.tau = cr.HalfNormal(sd=1)
    m.a = cr.Normal(0, sd=m.tau, over=group)
    m.y = cr.Bernoulli(logit=X @ m.b + m.a[group])

@cr.model
def mixed(m, X, group):
    m.b = cr.Normal(0, sd=2, shape=X.shape[1])
    m.tau, m.sigma = cr.HalfNormal(sd=1), cr.HalfNormal(sd=1)
    m.a = cr.Normal(0, sd=m.tau, over=group)
    m.y = cr.Normal(X @ m.b + m.a[group], sd=m.sigma)

rng, rows = np.random.default_rng(1), int(sys.argv[2])
problem = globals()[sys.argv[1]](X=rng.normal(size=(rows, 4)), group=rng.integers(20, size=rows))
warnings.simplefilter("ignore", cr.ConvergenceWarning)
post = problem.given(y=rng.integers(2, size=rows)).fit(draws=10, max_depth=2, seed=1)
print(json.dumps(post.timings))
"""


def in_a_new_process(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def main():
    print(f"import credent: {median(in_a_new_process(IMPORT) for _ in range(5)):.2f} s (target: under 0.3 s)")
    with tempfile.TemporaryDirectory() as empty:
        timings = in_a_new_process(FIT, "logistic", 1000, CREDENT_CACHE_DIR=empty)
    print(f"Building the kernels of a first NUTS fit: {timings['load']:.1f} s (target: under 15 s)")
    for model in ("logistic", "hierarchical", "mixed"):
        small, large = (in_a_new_process(FIT, model, rows)["compile"] for rows in (10**3, 10**6))
        print(f"Compiling {model}: {1e3 * small:.0f} ms at 1,000 rows, {1e3 * large:.0f} ms at 1,000,000")


if __name__ == "__main__":
    main()
