"""Credent: each model as a user would first write it, fitted with the defaults."""

import inspect
from time import perf_counter

import numpy as np

import credent as cr
from suites import EVERY_POSTERIOR

from . import CHAINS, ODE_STEPS, ODE_TOLERANCE, RATE_MEANS, RATE_SDS, Fit


def prepare(model, data, job):
    _, *names = inspect.signature(model).parameters
    inputs = {name: data[name] if data[name].ndim else data[name].item() for name in names}
    observed = {name: data[name] for name in ("y", *EVERY_POSTERIOR[job.posterior].also_observed)}

    def sample(seed):
        start = perf_counter()
        problem = cr.model(model)(**inputs).given(**observed)
        post = problem.fit(draws=job.draws, chains=CHAINS, seed=seed)
        draws = {name: post[name] for name in EVERY_POSTERIOR[job.posterior].variables}
        timings = {**post.timings, "whole": perf_counter() - start}
        return Fit(
            draws, timings["sample"], int(post.diagnostics.divergences), timings, post.diagnostics.problems
        )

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


def mixture(m, N):
    m.mu = cr.Normal(0, sd=2, shape=2).ordered()
    m.sigma = cr.HalfNormal(sd=2, shape=2)
    m.theta = cr.Beta(5, 5)
    m.label = cr.Bernoulli(1 - m.theta, shape=N)
    m.y = cr.Normal(m.mu[m.label], sd=m.sigma[m.label])


def hidden_markov(m, N):
    m.theta = cr.Dirichlet(np.ones((2, 2)))
    m.mu = cr.Normal([3, 10], sd=1).truncated(lower=0).ordered()
    m.state = cr.Markov(
        cr.Categorical([0.5, 0.5]), lambda previous: cr.Categorical(m.theta[previous]), steps=N
    )
    m.y = cr.Normal(m.mu[m.state], sd=1)


def local_level(m, N):
    m.sigma_level = cr.HalfNormal(sd=1)
    m.sigma_y = cr.HalfNormal(sd=1)
    m.level = cr.Markov(cr.Normal(0, sd=10), lambda previous: cr.Normal(previous, sd=m.sigma_level), steps=N)
    m.y = cr.Normal(m.level, sd=m.sigma_y)


def election(m, X, age, edu, age_edu, state, region_full):
    m.beta = cr.Normal(0, sd=100, shape=X.shape[1])
    m.sigma_age = cr.Uniform(0, 100)
    m.sigma_edu = cr.Uniform(0, 100)
    m.sigma_age_edu = cr.Uniform(0, 100)
    m.sigma_state = cr.Uniform(0, 100)
    m.sigma_region_full = cr.Uniform(0, 100)
    m.b_age = cr.Normal(0, sd=m.sigma_age, over=age)
    m.b_edu = cr.Normal(0, sd=m.sigma_edu, over=edu)
    m.b_age_edu = cr.Normal(0, sd=m.sigma_age_edu, over=age_edu)
    m.b_state = cr.Normal(0, sd=m.sigma_state, over=state)
    m.b_region_full = cr.Normal(0, sd=m.sigma_region_full, over=region_full)
    person = m.b_age[age] + m.b_edu[edu] + m.b_age_edu[age_edu]
    place = m.b_state[state] + m.b_region_full[region_full]
    m.y = cr.Bernoulli(logit=X @ m.beta + person + place)


def item_response(m, items, people):
    m.sigma_theta = cr.HalfCauchy(scale=2)
    m.sigma_a = cr.HalfCauchy(scale=2)
    m.sigma_b = cr.HalfCauchy(scale=2)
    m.mu_b = cr.Normal(0, sd=5)
    m.theta = cr.Normal(0, sd=m.sigma_theta, shape=people)
    m.a = cr.LogNormal(0, sd=m.sigma_a, shape=items)
    m.b = cr.Normal(m.mu_b, sd=m.sigma_b, shape=items)
    m.y = cr.Bernoulli(logit=m.a[:, None] * (m.theta[None, :] - m.b[:, None]))


def garch(m, previous, first_variance):
    m.mu = cr.Flat()
    m.alpha0 = cr.HalfFlat()
    m.alpha1 = cr.Beta(1, 2)  # With the next line, uniform on the triangle.
    m.beta1 = cr.Uniform(0, 1 - m.alpha1)
    later = cr.scan(
        lambda var, y: m.alpha0 + m.alpha1 * (y - m.mu) ** 2 + m.beta1 * var, first_variance, previous
    )
    m.y = cr.Normal(m.mu, var=np.concatenate([[first_variance], later]))


def gaussian_process(m, squared_distance):
    m.rho = cr.Gamma(25, rate=4)
    m.alpha = cr.HalfNormal(sd=2)
    m.sigma = cr.HalfNormal(sd=1)
    size = len(squared_distance)
    cov = m.alpha**2 * np.exp(-0.5 * squared_distance / m.rho**2) + m.sigma * np.eye(size)
    m.y = cr.MultivariateNormal(np.zeros(size), cov=cov)


def lotka_volterra(m, times):
    m.theta = cr.Normal(RATE_MEANS, sd=RATE_SDS).truncated(lower=0)
    m.z_init = cr.LogNormal(np.log(10), sd=1, shape=2)
    m.sigma = cr.LogNormal(-1, sd=1, shape=2)
    a, b, c, d = m.theta

    def rate(t, z):
        return [(a - b * z[1]) * z[0], (d * z[0] - c) * z[1]]

    z = cr.ode(
        rate,
        m.z_init,
        np.concatenate([[0.0], times]),
        rtol=ODE_TOLERANCE,
        atol=ODE_TOLERANCE,
        max_steps=ODE_STEPS,
    )
    m.y = cr.LogNormal(np.log(z), sd=m.sigma)
