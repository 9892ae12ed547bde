"""Credent: each model as someone new to it would write it, centred and with its discrete variables in."""

import numpy as np
from scipy.special import expit

import credent as cr

from . import GLOBAL_SCALE, HIDDEN_UNITS, JITTER, LOG_KINETICS, SLAB_SCALE, TOPICS, WORDS_CHECKED


def weibull(m, X, time, ended):
    m.a = cr.Normal(6, sd=3)
    m.b = cr.Normal(0, sd=1, shape=X.shape[1])
    m.k = cr.Gamma(2, rate=1)
    m.y = cr.Weibull(m.k, scale=np.exp(m.a + X @ m.b)).censored(upper=np.where(ended == 1, np.inf, time))


def frailty(m, X, patient, time, ended):
    m.a = cr.Normal(0, sd=10)
    m.b = cr.Normal(0, sd=2, shape=X.shape[1])
    m.k = cr.Gamma(2, rate=1)
    m.tau = cr.HalfNormal(sd=1)
    m.u = cr.Normal(0, sd=m.tau, over=patient)
    log_hazard = m.a + X @ m.b + m.u[patient]
    m.y = cr.Weibull(m.k, scale=np.exp(-log_hazard / m.k)).censored(upper=np.where(ended == 1, np.inf, time))


def ordinal(m, X, judge):
    m.cutpoints = cr.Normal(0, sd=5, shape=4).ordered()
    m.b = cr.Normal(0, sd=2.5, shape=X.shape[1])
    m.tau = cr.HalfNormal(sd=1)
    m.u = cr.Normal(0, sd=m.tau, over=judge)
    m.y = cr.OrderedLogistic(X @ m.b + m.u[judge], m.cutpoints)


def measurement_error(m, people):
    m.mu = cr.Normal(170, sd=20)
    m.tau = cr.HalfNormal(sd=20)
    m.height = cr.Normal(m.mu, sd=m.tau, shape=people)
    m.bias = cr.Normal(0, sd=5)
    m.error = cr.HalfNormal(sd=5)
    m.measured = cr.Normal(m.height, sd=m.error)
    m.reported = cr.Normal(m.height + m.bias, sd=m.error)
    m.a = cr.Normal(0, sd=2.5)
    m.b = cr.Normal(0, sd=1)
    m.y = cr.Bernoulli(logit=m.a + m.b * (m.height - 170))


def capture(m, days, candidates):
    m.omega = cr.Beta(1, 1)
    m.mu = cr.Normal(0, sd=1.5)
    m.tau = cr.HalfNormal(sd=1)
    m.present = cr.Bernoulli(m.omega, shape=candidates)
    m.boldness = cr.Normal(m.mu, sd=m.tau, shape=candidates)
    m.population = m.present.sum()
    m.y = cr.Binomial(days, m.present * expit(m.boldness))


def jolly_seber(m, year):
    m.survival = cr.Beta(1, 1, shape=len(year))
    m.detection = cr.Beta(1, 1)
    chance = m.survival[year]
    m.alive = cr.Markov(
        cr.Bernoulli(chance[0]), lambda alive, p: cr.Bernoulli(alive * p), steps=len(year), inputs=chance[1:]
    )
    m.y = cr.Bernoulli(m.alive * m.detection)


def horseshoe(m, X):
    m.a = cr.Normal(0, sd=1)
    m.sigma = cr.HalfNormal(sd=1)
    m.tau = cr.HalfCauchy(scale=GLOBAL_SCALE)
    m.local = cr.HalfCauchy(scale=1, shape=X.shape[1])
    m.b = cr.Normal(0, sd=m.tau * m.local)
    m.y = cr.Normal(m.a + X @ m.b, sd=m.sigma)


def horseshoe_logistic(m, X):
    m.a = cr.Normal(0, sd=2.5)
    m.tau = cr.HalfCauchy(scale=GLOBAL_SCALE)
    m.local = cr.HalfCauchy(scale=1, shape=X.shape[1])
    m.log_tau = np.log(m.tau)  # The slab leaves tau its Cauchy tail, and so no mean to check.
    spread = m.tau * m.local
    m.b = cr.Normal(0, sd=SLAB_SCALE * spread / np.sqrt(SLAB_SCALE**2 + spread**2))
    m.y = cr.Bernoulli(logit=m.a + X @ m.b)


def volatility(m, days):
    m.mu = cr.Normal(0, sd=2)
    m.phi = cr.Uniform(-1, 1)
    m.sigma = cr.HalfNormal(sd=1)
    first = cr.Normal(m.mu, sd=m.sigma / np.sqrt(1 - m.phi**2))
    m.h = cr.Markov(first, lambda h: cr.Normal(m.mu + m.phi * (h - m.mu), sd=m.sigma), steps=days)
    m.y = cr.Normal(0, sd=np.exp(m.h / 2))


def topics(m, documents, vocabulary, document):
    m.theta = cr.Dirichlet(np.ones((documents, TOPICS)))
    m.phi = cr.Dirichlet(np.full((TOPICS, vocabulary), 0.5))
    m.topic = cr.Categorical(m.theta[document])
    m.y = cr.Categorical(m.phi[m.topic])
    m.chance = (m.theta @ m.phi)[:, :WORDS_CHECKED]


def car(m, adjacent):
    m.a = cr.Normal(0, sd=5)
    m.rho = cr.Uniform(0, 1)
    m.tau = cr.HalfNormal(sd=2)
    precision = (np.diag(adjacent.sum(axis=1)) - m.rho * adjacent) / m.tau**2
    m.u = cr.MultivariateNormal(0, precision=precision)
    m.y = cr.Poisson(log_rate=m.a + m.u)


def latent_gp(m, place, magnitude):
    m.a = cr.Normal(3, sd=2)
    m.b = cr.Normal(0, sd=2)
    m.length = cr.LogNormal(1, sd=0.5)
    m.tau = cr.HalfNormal(sd=0.5)
    signal = cr.kernels.matern32(place, length_scale=m.length, sd=m.tau)
    m.f = cr.MultivariateNormal(0, cov=signal + JITTER * np.eye(len(place)))
    m.y = cr.Poisson(log_rate=m.a + m.b * magnitude + m.f)


def network(m, x, grid):
    m.w = cr.Normal(0, sd=2, shape=HIDDEN_UNITS)
    m.c = cr.Normal(0, sd=2, shape=HIDDEN_UNITS)
    m.v = cr.Normal(0, sd=1, shape=HIDDEN_UNITS)
    m.a = cr.Normal(0, sd=1)
    m.sigma = cr.HalfNormal(sd=1)

    def output(at):
        return m.a + np.tanh(at[:, None] * m.w + m.c) @ m.v

    m.curve = output(grid)
    m.y = cr.Normal(output(x), sd=m.sigma)


def loop(m, at_bats):
    m.mu = cr.Normal(-1, sd=1)
    m.tau = cr.HalfNormal(sd=1)
    skills = []
    for player in range(len(at_bats)):
        setattr(m, f"skill_{player}", cr.Normal(m.mu, sd=m.tau))
        skills.append(getattr(m, f"skill_{player}"))
    m.skill = np.stack(skills)
    m.y = cr.Binomial(at_bats, logit=m.skill)


def zero_inflated(m, X):
    m.a = cr.Normal(0, sd=2)
    m.b = cr.Normal(0, sd=1, shape=X.shape[1])
    m.zero_a = cr.Normal(0, sd=2)
    m.zero_b = cr.Normal(0, sd=1, shape=X.shape[1])
    m.y = cr.ZeroInflated(expit(m.zero_a + X @ m.zero_b), cr.Poisson(np.exp(m.a + X @ m.b)))


def robust(m, X):
    m.a = cr.Normal(0, sd=5)
    m.b = cr.Normal(0, sd=1, shape=X.shape[1])
    m.sigma = cr.HalfNormal(sd=1)
    m.df = cr.Gamma(2, rate=0.1)
    m.y = cr.StudentT(m.df, m.a + X @ m.b, scale=m.sigma)


def kinetics(m, subject, dose, time):
    m.mu = cr.Normal(LOG_KINETICS, sd=0.5)
    m.tau = cr.HalfNormal(sd=0.5, shape=3)
    m.sigma = cr.HalfNormal(sd=1)
    m.absorption = cr.LogNormal(m.mu[0], sd=m.tau[0], over=subject)
    m.elimination = cr.LogNormal(m.mu[1], sd=m.tau[1], over=subject)
    m.volume = cr.LogNormal(m.mu[2], sd=m.tau[2], over=subject)
    ka, ke = m.absorption[subject], m.elimination[subject]
    level = dose / m.volume[subject] * ka / (ka - ke) * (np.exp(-ke * time) - np.exp(-ka * time))
    m.y = cr.Normal(level, sd=m.sigma)


def factors(m, pupils, factor):
    m.R = cr.LKJ(3, 2)
    m.a = cr.Normal(0, sd=1, shape=len(factor))
    m.loading = cr.HalfNormal(sd=1, shape=len(factor))
    m.sigma = cr.HalfNormal(sd=1, shape=len(factor))
    m.score = cr.MultivariateNormal(0, cov=m.R, shape=pupils)
    m.y = cr.Normal(m.a + m.loading * m.score[:, factor], sd=m.sigma)
    m.correlation = np.stack([m.R[1, 0], m.R[2, 0], m.R[2, 1]])


def choice(m, cost, wait, income):
    m.a = cr.Normal(0, sd=5, shape=3)
    m.by_income = cr.Normal(0, sd=1, shape=3)
    m.b = cr.Normal(0, sd=5, shape=2)
    against_car = m.a + income[:, None] * m.by_income
    appeal = np.concatenate([against_car, np.zeros((len(income), 1))], axis=1)
    m.y = cr.Categorical(logit=appeal + m.b[0] * cost + m.b[1] * wait)


def spline(m, basis):
    m.tau = cr.HalfNormal(sd=0.5)
    m.w = cr.Flat(shape=basis.shape[1])
    m.penalty = cr.Factor(cr.Normal(0, sd=m.tau).logpdf(np.diff(m.w, 2)).sum())
    m.y = cr.Poisson(log_rate=basis @ m.w)
