"""PyMC's models, written by hand for speed. A likelihood given as a potential leaves out its constant."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered

from ..nutpie_models import by_column, group_effect, logistic_likelihood
from . import (
    GLOBAL_SCALE,
    HIDDEN_UNITS,
    JITTER,
    LOG_KINETICS,
    SLAB_SCALE,
    TOPICS,
    WORDS_CHECKED,
    centred_kinetics,
)


def poisson_likelihood(log_rate, y):
    pm.Potential("y", pt.sum(y * log_rate - pt.exp(log_rate)))


def weibull_likelihood(k, log_exposure, ended):
    pm.Potential("shape", ended.sum() * pt.log(k))
    poisson_likelihood(log_exposure, ended)


def weibull(form, X, log_time, ended):
    log_scale = pm.Normal("a", 6, 3) + by_column(X, pm.Normal("b", shape=X.shape[1]))
    k = pm.Gamma("k", 2, 1)
    weibull_likelihood(k, k * (log_time - log_scale), ended)


def frailty(form, X, patient, log_time, ended):
    u = group_effect("u", 0, pm.HalfNormal("tau", 1), int(patient.max()) + 1, form == "centred")
    log_hazard = pm.Normal("a", 0, 10) + by_column(X, pm.Normal("b", 0, 2, shape=X.shape[1])) + u[patient]
    k = pm.Gamma("k", 2, 1)
    weibull_likelihood(k, k * log_time + log_hazard, ended)


def ordinal(form, X, judge, y):
    cutpoints = pm.Normal("cutpoints", 0, 5, shape=4, transform=Ordered(), initval=[-2, -1, 1, 2])
    u = group_effect("u", 0, pm.HalfNormal("tau", 1), int(judge.max()) + 1, form == "centred")
    eta = by_column(X, pm.Normal("b", 0, 2.5, shape=X.shape[1])) + u[judge]
    edges = pt.concatenate([[-100.0], cutpoints, [100.0]])  # As good as infinite.
    pm.Potential("y", pt.log(pt.sigmoid(edges[y + 1] - eta) - pt.sigmoid(edges[y] - eta)).sum())


def measurement_error(form, people, measured, reported, y):
    height = pm.Normal("height", pm.Normal("mu", 170, 20), pm.HalfNormal("tau", 20), shape=int(people))
    error = pm.HalfNormal("error", 5)
    pm.Normal("measured", height, error, observed=measured)
    pm.Normal("reported", height + pm.Normal("bias", 0, 5), error, observed=reported)
    logistic_likelihood(pm.Normal("a", 0, 2.5) + pm.Normal("b") * (height - 170), y)


def capture(form, days, candidates, y):
    omega, caught = pm.Uniform("omega"), len(y)
    mu, tau = pm.Normal("mu", 0, 1.5), pm.HalfNormal("tau", 1)
    boldness = group_effect("boldness", mu, tau, int(candidates), form == "centred")
    logistic_likelihood(boldness[:caught], y, days)
    unseen = (1 + pt.exp(boldness[caught:])) ** -int(days)
    pm.Potential("present", caught * pt.log(omega) + pt.log(1 - omega + omega * unseen).sum())


def jolly_seber(form, survived, misses, cohort, recaught, lost):
    survival, detection = pm.Uniform("survival", shape=len(lost)), pm.Uniform("detection")
    cell = survived @ pt.log(survival) + misses * pt.log1p(-detection) + pt.log(detection)
    pm.Potential("y", pt.sum(recaught * cell) + pt.sum(lost * pt.log1p(-cohort @ pt.exp(cell))))


def horseshoe_scales(size):
    tau = pm.HalfCauchy("tau", GLOBAL_SCALE)
    pm.Deterministic("log_tau", pt.log(tau))
    return tau * pm.HalfCauchy("local", 1, shape=size)


def horseshoe(form, X, y):
    b = group_effect("b", 0, horseshoe_scales(X.shape[1]), X.shape[1], form == "centred")
    pm.Normal("y", pm.Normal("a") + X @ b, pm.HalfNormal("sigma", 1), observed=y)


def horseshoe_logistic(form, X, y):
    sd = (SLAB_SCALE**-2 + horseshoe_scales(X.shape[1]) ** -2) ** -0.5
    b = group_effect("b", 0, sd, X.shape[1], form == "centred")
    logistic_likelihood(pm.Normal("a", 0, 2.5) + X @ b, y)


def volatility(form, days, y):
    phi, shock = pm.Uniform("phi", -1, 1), pm.Normal("shock", shape=len(y))
    first = shock[0] / pt.sqrt(1 - phi**2)
    later = pytensor.scan(
        lambda push, unit, memory: push + memory * unit,
        sequences=shock[1:],
        outputs_info=first,
        non_sequences=phi,
        return_updates=False,
    )
    unit = pt.concatenate([first[None], later])
    h = pm.Deterministic("h", pm.Normal("mu", 0, 2) + pm.HalfNormal("sigma", 1) * unit)
    pm.Potential("y", -0.5 * pt.sum(h + y**2 * pt.exp(-h)))


def topics(form, counts):
    theta = pm.Dirichlet("theta", np.ones((len(counts), TOPICS)))
    chance = theta @ pm.Dirichlet("phi", np.full((TOPICS, counts.shape[1]), 0.5))
    pm.Deterministic("chance", chance[:, :WORDS_CHECKED])
    used = np.flatnonzero(counts)
    pm.Potential("y", pt.sum(counts.ravel()[used] * pt.log(chance.ravel()[used])))


def car(form, left, right, degree, eigenvalues, y):
    rho, tau, log_rate = pm.Uniform("rho"), pm.HalfNormal("tau", 2), pm.Flat("log_rate", shape=len(y))
    u = pm.Deterministic("u", log_rate - pm.Normal("a", 0, 5))
    squares = pt.sum(degree * u**2) - 2 * rho * pt.sum(u[left] * u[right])
    log_determinant = pt.log1p(-rho * eigenvalues).sum() - 2 * len(y) * pt.log(tau)
    pm.Potential("field", 0.5 * (log_determinant - squares / tau**2))
    poisson_likelihood(log_rate, y)


def latent_gp(form, place, distance, magnitude, y):
    s = np.sqrt(3) * distance / pm.LogNormal("length", 1, 0.5)
    cov = pm.HalfNormal("tau", 0.5) ** 2 * (1 + s) * pt.exp(-s) + JITTER * np.eye(len(y))
    f = pm.Deterministic("f", pt.linalg.cholesky(cov) @ pm.Normal("z", shape=len(y)))
    poisson_likelihood(pm.Normal("a", 3, 2) + pm.Normal("b", 0, 2) * magnitude + f, y)


def network(form, x, grid, y):
    w, c, v = (pm.Normal(name, 0, sd, shape=HIDDEN_UNITS) for name, sd in (("w", 2), ("c", 2), ("v", 1)))
    a = pm.Normal("a")

    def output(at):
        return a + sum(v[j] * pt.tanh(w[j] * at + c[j]) for j in range(HIDDEN_UNITS))

    pm.Deterministic("curve", output(grid))
    pm.Normal("y", output(x), pm.HalfNormal("sigma", 1), observed=y)


def loop(form, at_bats, y):
    mu, tau = pm.Normal("mu", -1, 1), pm.HalfNormal("tau", 1)
    logistic_likelihood(group_effect("skill", mu, tau, len(y), form == "centred"), y, at_bats)


def zero_inflated(form, X_zero, X, y):
    a, zero_a = pm.Normal("a", 0, 2), pm.Normal("zero_a", 0, 2)
    b, zero_b = pm.Normal("b", shape=X.shape[1]), pm.Normal("zero_b", shape=X.shape[1])
    poisson_likelihood(a + by_column(X, b), y)
    pm.Potential("not_extra", -pt.softplus(zero_a + by_column(X, zero_b)).sum())
    odds, rate = pt.exp(zero_a + by_column(X_zero, zero_b)), pt.exp(a + by_column(X_zero, b))
    pm.Potential("zeros", pt.log((odds + pt.exp(-rate)) / (1 + odds)).sum())


def robust(form, X, y):
    mean = pm.Normal("a", 0, 5) + by_column(X, pm.Normal("b", shape=X.shape[1]))
    pm.StudentT("y", nu=pm.Gamma("df", 2, 0.1), mu=mean, sigma=pm.HalfNormal("sigma", 1), observed=y)


def kinetics(form, subject, dose, time, y):
    mu, tau, size = (
        pm.Normal("mu", LOG_KINETICS, 0.5),
        pm.HalfNormal("tau", 0.5, shape=3),
        int(subject.max()) + 1,
    )
    ka, ke, volume = (
        pm.Deterministic(name, pt.exp(group_effect(f"log_{name}", mu[i], tau[i], size, centred)))
        for i, (name, centred) in enumerate(centred_kinetics(form).items())
    )
    gain = ka / (volume * (ka - ke))
    level = dose * gain[subject] * (pt.exp(-ke[subject] * time) - pt.exp(-ka[subject] * time))
    pm.Normal("y", level, pm.HalfNormal("sigma", 1), observed=y)


def factors(form, pupils, member, average, root):
    # LKJ(3, 2) is independent betas on two correlations and on the third one's partial correlation.
    first, second, partial = 2 * pm.Beta("vine", [2.5, 2.5, 2], [2.5, 2.5, 2]) - 1
    third = first * second + partial * pt.sqrt((1 - first**2) * (1 - second**2))
    correlation = pm.Deterministic("correlation", pt.stack([first, second, third]))
    entry = (member @ np.array([[3, 0, 1], [0, 3, 2], [1, 2, 3]]) @ member.T).astype(int)
    loading, sigma = (pm.HalfNormal(name, 1, shape=len(member)) for name in ("loading", "sigma"))
    cov = pt.outer(loading, loading) * pt.concatenate([correlation, [1.0]])[entry] + pt.diag(sigma**2)
    C, gap = pt.linalg.cholesky(cov), average - pm.Normal("a", shape=len(member))
    spread = pt.concatenate([root, np.sqrt(pupils) * gap[:, None]], axis=1)
    whitened = pt.linalg.solve_triangular(C, spread, lower=True)
    pm.Potential("y", -pupils * pt.log(pt.diag(C)).sum() - 0.5 * pt.sum(whitened**2))


def choice(form, X, chosen):
    weights = pt.concatenate(
        [pm.Normal("a", 0, 5, shape=3), pm.Normal("by_income", shape=3), pm.Normal("b", 0, 5, shape=2)]
    )
    odds = pt.exp(X @ weights).reshape((3, -1))
    pm.Potential("y", pt.sum(chosen * weights) - pt.log1p(odds.sum(axis=0)).sum())


def spline(form, basis, lines, wiggles, y):
    wiggle = pm.HalfNormal("tau", 0.5) * (wiggles @ pm.Normal("z", shape=wiggles.shape[1]))
    poisson_likelihood(basis @ pm.Deterministic("w", lines @ pm.Flat("line", shape=2) + wiggle), y)
