"""Credent: each model as a user would first write it, fitted with the defaults."""

import inspect
from time import perf_counter

import credent as cr
from posteriors import POSTERIORS

from . import CHAINS, Fit


def prepare(model, data, job):
    _, *inputs = inspect.signature(model).parameters

    def sample(seed):
        start = perf_counter()
        problem = cr.model(model)(**{name: data[name] for name in inputs}).given(y=data["y"])
        post = problem.fit(draws=job.draws, chains=CHAINS, seed=seed)
        draws = {name: post[name] for name in POSTERIORS[job.posterior].variables}
        timings = {**post.timings, "whole": perf_counter() - start}
        return Fit(draws, timings["sample"], int(post.diagnostics.divergences), timings)

    return sample


def kidiq(m, mom_iq):
    m.beta = cr.Flat(shape=2)
    m.sigma = cr.HalfCauchy(scale=2.5)
    m.y = cr.Normal(m.beta[0] + m.beta[1] * mom_iq, sd=m.sigma)


def earnings(m, X):
    m.beta = cr.Flat(shape=X.shape[1])
    m.sigma = cr.HalfFlat()
    m.y = cr.Normal(X @ m.beta, sd=m.sigma)


def sblrc(m, X):
    m.beta = cr.Normal(0, sd=10, shape=X.shape[1])
    m.sigma = cr.HalfNormal(sd=10)
    m.y = cr.Normal(X @ m.beta, sd=m.sigma)


def diamonds(m, X):
    m.b = cr.Normal(0, sd=1, shape=X.shape[1])
    m.Intercept = cr.StudentT(3, 8, scale=10)
    m.sigma = cr.StudentT(3, 0, scale=10).truncated(lower=0)
    m.y = cr.Normal(m.Intercept + X @ m.b, sd=m.sigma)


def autoregression(m, X):
    m.alpha = cr.Normal(0, sd=10)
    m.beta = cr.Normal(0, sd=10, shape=X.shape[1])
    m.sigma = cr.HalfCauchy(scale=2.5)
    m.y = cr.Normal(m.alpha + X @ m.beta, sd=m.sigma)


def wells(m, X):
    m.beta = cr.Flat(shape=X.shape[1])
    m.y = cr.Bernoulli(logit=X @ m.beta)


def logistic(m, X):
    m.beta = cr.Normal(0, sd=2.5, shape=X.shape[1])
    m.y = cr.Bernoulli(logit=X @ m.beta)


def radon(m, county, floor_measure):
    m.mu_alpha = cr.Normal(0, sd=10)
    m.mu_beta = cr.Normal(0, sd=10)
    m.sigma_alpha = cr.HalfNormal(sd=1)
    m.sigma_beta = cr.HalfNormal(sd=1)
    m.sigma_y = cr.HalfNormal(sd=1)
    m.alpha = cr.Normal(m.mu_alpha, sd=m.sigma_alpha, over=county)
    m.beta = cr.Normal(m.mu_beta, sd=m.sigma_beta, over=county)
    m.y = cr.Normal(m.alpha[county] + m.beta[county] * floor_measure, sd=m.sigma_y)


def eight_schools(m, sigma):
    m.mu = cr.Normal(0, sd=5)
    m.tau = cr.HalfCauchy(scale=5)
    m.theta = cr.Normal(m.mu, sd=m.tau, shape=len(sigma))
    m.y = cr.Normal(m.theta, sd=sigma)
