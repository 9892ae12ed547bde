"""PyMC's models, compiled by Numba and sampled by nutpie."""

from functools import partial
from time import perf_counter

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered

from suites import EVERY_POSTERIOR

from . import CHAINS, Fit, forward_step, partial_scale

ADAPTATIONS = {"diagonal": "diag", "low-rank": "low_rank"}


def prepare(model, data, job):
    variables = EVERY_POSTERIOR[job.posterior].variables
    with pm.Model() as built:
        model(job.form, **data)
    compiled = nutpie.compile_pymc_model(built, freeze_model=True)
    run = partial(
        nutpie.sample,
        compiled,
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
        draws = {
            name: after_warmup(values, name, job.draws).reshape(CHAINS, job.draws, *compiled.shapes[name])
            for name in variables
        }
        return Fit(draws, seconds, int(after_warmup(statistics, "diverging", job.draws).sum()))

    return sample


def after_warmup(chains, name, draws):
    return np.stack([np.array(chain[name].to_pylist()[-draws:]) for chain in chains])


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


def logistic_likelihood(logit, successes, trials=1):
    """The binomial log likelihood without its constant or checks on its parameters."""
    pm.Potential("y", pt.sum(successes * logit - trials * pt.softplus(logit)))


def mixture(form, N, y):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=Ordered(), initval=[-1, 1])
    sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
    first = pt.log(theta / sigma[0]) - 0.5 * ((y - mu[0]) / sigma[0]) ** 2
    second = pt.log((1 - theta) / sigma[1]) - 0.5 * ((y - mu[1]) / sigma[1]) ** 2
    pm.Potential("y", pt.sum(first + pt.softplus(second - first)))


def hidden_markov(form, N, y):
    to_second = pm.Uniform("to_second", shape=2)
    pm.Deterministic("theta", pt.stack([1 - to_second, to_second], axis=1))
    mu = pm.Normal("mu", [3, 10], 1, default_transform=Ordered(positive=True))
    first, second = -0.5 * (y - mu[0]) ** 2, -0.5 * (y - mu[1]) ** 2
    ratios, start = pt.exp(second - first), pt.constant(0.5, dtype="float64")
    later = pytensor.scan(
        lambda ratio, chance, enter, stay: forward_step(chance, ratio, enter, stay),
        sequences=ratios[:-1],
        outputs_info=start,
        non_sequences=[to_second[0], to_second[1]],
        return_updates=False,
    )
    chances = pt.concatenate([start[None], later])
    pm.Potential("y", pt.sum(first + pt.log(1 - chances + chances * ratios)))


def local_level(form, N, y):
    sigma_level = pm.HalfNormal("sigma_level", 1)
    if form == "centred":
        level = pm.Flat("level", shape=len(y))
        moves = -0.5 * pt.sum(pt.diff(level) ** 2) / sigma_level**2 - (len(y) - 1) * pt.log(sigma_level)
        pm.Potential("walk", pm.logp(pm.Normal.dist(0, 10), level[0]) + moves)
    else:
        start, moves = pm.Normal("start", 0, 10, shape=1), pm.Normal("moves", shape=len(y) - 1)
        level = pm.Deterministic("level", pt.cumsum(pt.concatenate([start, sigma_level * moves])))
    pm.Normal("y", level, pm.HalfNormal("sigma_y", 1), observed=y)


def election(form, X, trials, y, **groups):
    free = pm.Flat("free", shape=X.shape[1])
    logit, average = by_column(X[:, 1:], free[1:]), pt.sum(X[:, 1:].mean(axis=0) * free[1:])
    for name, codes in groups.items():
        sd = pm.Uniform(f"sigma_{name}", 0, 100, initval=1)
        size = int(codes.max()) + 1
        raw, scale = pm.Flat(f"raw_{name}", shape=size), partial_scale(sd) if form == "partial" else 1.0
        unit = scale * raw + (1 - scale) * raw.mean()
        pm.Potential(f"prior_{name}", (size - 1) * pt.log(scale) - 0.5 * pt.sum(unit**2))
        effect = pm.Deterministic(f"b_{name}", sd * unit)
        logit, average = logit + effect[codes], average + effect.mean()
    beta = pm.Deterministic("beta", free[0].inc(-average))
    pm.Potential("beta_prior", pm.logp(pm.Normal.dist(0, 100), beta).sum())
    logistic_likelihood(beta[0] + logit, y, trials)


def item_response(form, items, people, y):
    sigma_theta, sigma_a, sigma_b = (pm.HalfCauchy(f"sigma_{name}", 2) for name in ("theta", "a", "b"))
    theta = group_effect("theta", 0, sigma_theta, int(people), form == "centred")
    a = pm.Deterministic("a", pt.exp(group_effect("log_a", 0, sigma_a, int(items), form == "centred")))
    b = group_effect("b", pm.Normal("mu_b", 0, 5), sigma_b, int(items), form != "non-centred")
    logistic_likelihood(a[:, None] * (theta - b[:, None]), y)


def garch(form, previous, first_variance, y):
    mu, alpha0, alpha1 = pm.Flat("mu"), pm.HalfFlat("alpha0"), pm.Beta("alpha1", 1, 2)
    beta1 = pm.Deterministic("beta1", (1 - alpha1) * pm.Uniform("share"))
    start = pt.constant(first_variance, dtype="float64")
    later = pytensor.scan(
        lambda push, variance, memory: push + memory * variance,
        sequences=alpha0 + alpha1 * (previous - mu) ** 2,
        outputs_info=start,
        non_sequences=beta1,
        return_updates=False,
    )
    variances = pt.concatenate([start[None], later])
    pm.Potential("y", -0.5 * pt.sum(pt.log(variances) + (y - mu) ** 2 / variances))


def gaussian_process(form, x, squared_distance, y):
    rho, alpha, sigma = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2), pm.HalfNormal("sigma", 1)
    cov = alpha**2 * pt.exp(-0.5 * squared_distance / rho**2) + sigma * np.eye(len(y))
    pm.MvNormal("y", np.zeros(len(y)), cov=cov, observed=y)
