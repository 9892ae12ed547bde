"""PyMC's models, compiled by Numba and sampled by nutpie."""

from functools import partial
from time import perf_counter

import numpy as np
import nutpie
import pymc as pm

from posteriors import POSTERIORS

from . import CHAINS, Fit

ADAPTATIONS = {"diagonal": "diag", "low-rank": "low_rank"}


def prepare(model, data, job):
    variables = POSTERIORS[job.posterior].variables
    with pm.Model() as built:
        model(job.form, **data)
    run = partial(
        nutpie.sample,
        nutpie.compile_pymc_model(built, freeze_model=True),
        chains=CHAINS,
        adaptation=ADAPTATIONS[job.metric],
        target_accept=job.target_accept,
        progress_bar=False,
        return_raw_trace=True,  # On a small model, building the xarray result takes as long as sampling.
    )
    run(tune=50, draws=1, maxdepth=1, seed=0)  # Whatever compiles on first use does so off the clock.

    def sample(seed):
        start = perf_counter()
        trace = run(draws=job.draws, seed=seed)
        seconds = perf_counter() - start
        values, statistics = trace.get_arrow_trace()
        draws = {name: after_warmup(values, name, job.draws) for name in variables}
        return Fit(draws, seconds, int(after_warmup(statistics, "diverging", job.draws).sum()))

    return sample


def after_warmup(chains, name, draws):
    return np.array([chain[name].to_pylist()[-draws:] for chain in chains])


def by_column(X, beta):
    """`X @ beta` as a sum, which PyTensor fuses with the likelihood: quicker when X is narrow."""
    return sum(beta[k] * column for k, column in enumerate(X.T.copy()))


def group_effect(name, mean, sd, size, centred):
    if centred:
        return pm.Normal(name, mean, sd, shape=size)
    return pm.Deterministic(name, mean + sd * pm.Normal(f"{name}_raw", shape=size))


def kidiq(form, mom_iq, y):
    beta = pm.Flat("beta", shape=2)
    pm.Normal("y", beta[0] + beta[1] * mom_iq, pm.HalfCauchy("sigma", 2.5), observed=y)


def earnings(form, X, y):
    beta = pm.Flat("beta", shape=X.shape[1])
    pm.Normal("y", by_column(X, beta), pm.HalfFlat("sigma"), observed=y)


def sblrc(form, X, y):
    beta = pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.Normal("y", by_column(X, beta), pm.HalfNormal("sigma", 10), observed=y)


def diamonds(form, X, y):
    b = pm.Normal("b", 0, 1, shape=X.shape[1])
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    pm.Normal("y", intercept + X @ b, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=y)


def autoregression(form, X, y):
    alpha = pm.Normal("alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=X.shape[1])
    pm.Normal("y", alpha + by_column(X, beta), pm.HalfCauchy("sigma", 2.5), observed=y)


def wells(form, X, y):
    pm.Bernoulli("y", logit_p=by_column(X, pm.Flat("beta", shape=X.shape[1])), observed=y)


def logistic(form, X, y):
    pm.Bernoulli("y", logit_p=X @ pm.Normal("beta", 0, 2.5, shape=X.shape[1]), observed=y)


def radon(form, county, floor_measure, y):
    size = int(county.max()) + 1
    mu_alpha, mu_beta = pm.Normal("mu_alpha", 0, 10), pm.Normal("mu_beta", 0, 10)
    alpha = group_effect("alpha", mu_alpha, pm.HalfNormal("sigma_alpha", 1), size, form != "non-centred")
    beta = group_effect("beta", mu_beta, pm.HalfNormal("sigma_beta", 1), size, form == "centred")
    pm.Normal("y", alpha[county] + beta[county] * floor_measure, pm.HalfNormal("sigma_y", 1), observed=y)


def eight_schools(form, sigma, y):
    theta = group_effect("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), len(y), form == "centred")
    pm.Normal("y", theta, sigma, observed=y)
