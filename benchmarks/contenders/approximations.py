"""The peers' modes and mean-field fits. `python -m contenders.approximations PEER MODEL FOLDER` runs both."""

import importlib
import json
import sys
from pathlib import Path
from time import perf_counter
from unittest import mock

import numpy as np

from posteriors import POSTERIORS

STEPS, LEARNING_RATE, DRAWS = 10_000, 0.05, 4000


def timed(work):
    """The result and seconds of a second call. The first compiles."""
    work()
    start = perf_counter()
    return work(), perf_counter() - start


def by_pymc(model, data):
    import pymc as pm
    from scipy import optimize

    minimize, seconds = optimize.minimize, []

    def timed_minimize(*arguments, **keywords):
        result, taken = timed(lambda: minimize(*arguments, **keywords))
        seconds.append(taken)
        return result

    with pm.Model():
        model("plain", **data)
        # find_MAP compiles at every call, so only the search inside it is timed.
        with mock.patch.object(optimize, "minimize", timed_minimize):
            yield "map", pm.find_MAP(progressbar=False), sum(seconds)
        advi = pm.ADVI(random_seed=1)
        step = advi.objective.step_function(score=False, obj_optimizer=pm.adam(learning_rate=LEARNING_RATE))
        step()
        start = perf_counter()
        for _ in range(STEPS):
            step()
        taken = perf_counter() - start
        draws = advi.approx.sample(DRAWS, random_seed=1).posterior
        yield "vi", {name: draws[name].values.mean(axis=(0, 1)) for name in draws.data_vars}, taken


def by_numpyro(model, data):
    import jax
    from numpyro import infer, optim
    from numpyro.infer.autoguide import AutoDelta, AutoNormal

    def stated():
        model("plain", **data)

    key = jax.random.PRNGKey(1)
    for method, guide, optimiser, steps in [
        ("map", AutoDelta(stated), optim.Minimize(), 1),
        ("vi", AutoNormal(stated), optim.Adam(LEARNING_RATE), STEPS),
    ]:
        svi = infer.SVI(stated, guide, optimiser, infer.Trace_ELBO())
        start = svi.init(key)
        run = jax.jit(
            lambda at, svi=svi, steps=steps: jax.lax.scan(lambda s, _: svi.update(s), at, length=steps)[0]
        )
        state, taken = timed(lambda run=run, start=start: jax.block_until_ready(run(start)))
        draws = guide.sample_posterior(key, svi.get_params(state), sample_shape=(DRAWS,))
        yield method, {name: values.mean(axis=0) for name, values in draws.items()}, taken


def main(peer: str, name: str, folder: str) -> None:
    module, fit = {"PyMC": ("nutpie", by_pymc), "NumPyro": ("numpyro", by_numpyro)}[peer]
    posterior = POSTERIORS[name]
    model = getattr(importlib.import_module(f"contenders.{module}_models"), posterior.model)
    results = {
        method: [{key: np.asarray(point[key]).tolist() for key in posterior.variables}, seconds]
        for method, point, seconds in fit(model, posterior.load(Path(folder)))
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
