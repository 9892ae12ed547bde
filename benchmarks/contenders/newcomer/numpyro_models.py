"""NumPyro's models, written by hand for speed. A likelihood given as a factor leaves out its constant."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro import deterministic, factor
from numpyro import sample as draw

from ..numpyro_models import flat, group_effect, linear, logistic_likelihood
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


def normal(name, sd, *shape):
    return draw(name, dist.Normal(0, sd).expand(shape))


def half_normal(name, sd, *shape):
    return draw(name, dist.HalfNormal(sd).expand(shape))


def poisson_likelihood(log_rate, y):
    factor("y", jnp.sum(y * log_rate - jnp.exp(log_rate)))


def weibull_likelihood(k, log_exposure, ended):
    factor("shape", ended.sum() * jnp.log(k))
    poisson_likelihood(log_exposure, ended)


def weibull(form, X, log_time, ended):
    log_scale = draw("a", dist.Normal(6, 3)) + linear(X, normal("b", 1, X.shape[1]))
    k = draw("k", dist.Gamma(2, 1))
    weibull_likelihood(k, k * (log_time - log_scale), ended)


def frailty(form, X, patient, log_time, ended):
    u = group_effect("u", 0, half_normal("tau", 1), int(patient.max()) + 1, form == "centred")
    log_hazard = normal("a", 10) + linear(X, normal("b", 2, X.shape[1])) + u[patient]
    k = draw("k", dist.Gamma(2, 1))
    weibull_likelihood(k, k * log_time + log_hazard, ended)


def ordinal(form, X, judge, y):
    cutpoints = draw("cutpoints", flat(4, support=dist.constraints.ordered_vector))
    factor("cutpoints_prior", dist.Normal(0, 5).log_prob(cutpoints).sum())
    u = group_effect("u", 0, half_normal("tau", 1), int(judge.max()) + 1, form == "centred")
    eta = linear(X, normal("b", 2.5, X.shape[1])) + u[judge]
    edges = jnp.pad(cutpoints, 1, constant_values=(-np.inf, np.inf))
    factor("y", jnp.log(jax.nn.sigmoid(edges[y + 1] - eta) - jax.nn.sigmoid(edges[y] - eta)).sum())


def measurement_error(form, people, measured, reported, y):
    mean_above, error = normal("mean_above", 20), half_normal("error", 5)
    above = group_effect("above", mean_above, half_normal("tau", 20), int(people), centred=True)
    deterministic("mu", 170 + mean_above)
    height = deterministic("height", 170 + above)
    draw("measured", dist.Normal(height, error), obs=measured)
    draw("reported", dist.Normal(height + normal("bias", 5), error), obs=reported)
    logistic_likelihood(normal("a", 2.5) + normal("b", 1) * above, y)


def capture(form, days, candidates, y):
    omega, caught = draw("omega", dist.Uniform()), len(y)
    mu, tau = normal("mu", 1.5), half_normal("tau", 1)
    boldness = group_effect("boldness", mu, tau, int(candidates), form == "centred")
    logistic_likelihood(boldness[:caught], y, days)
    unseen = (1 + jnp.exp(boldness[caught:])) ** -int(days)
    factor("present", caught * jnp.log(omega) + jnp.log(1 - omega + omega * unseen).sum())


def jolly_seber(form, survived, misses, cohort, recaught, lost):
    survival, detection = (
        draw("survival", dist.Uniform().expand([len(lost)])),
        draw("detection", dist.Uniform()),
    )
    cell = survived @ jnp.log(survival) + misses * jnp.log1p(-detection) + jnp.log(detection)
    factor("y", recaught @ cell + lost @ jnp.log1p(-cohort @ jnp.exp(cell)))


def horseshoe_scales(size):
    tau = draw("tau", dist.HalfCauchy(GLOBAL_SCALE))
    deterministic("log_tau", jnp.log(tau))
    return tau * draw("local", dist.HalfCauchy(1).expand([size]))


def horseshoe(form, X, y):
    b = group_effect("b", 0, horseshoe_scales(X.shape[1]), X.shape[1], form == "centred")
    draw("y", dist.Normal(normal("a", 1) + linear(X, b), half_normal("sigma", 1)), obs=y)


def horseshoe_logistic(form, X, y):
    sd = (SLAB_SCALE**-2 + horseshoe_scales(X.shape[1]) ** -2) ** -0.5
    b = group_effect("b", 0, sd, X.shape[1], form == "centred")
    logistic_likelihood(normal("a", 2.5) + linear(X, b), y)


def volatility(form, days, y):
    phi, shock = draw("phi", dist.Uniform(-1, 1)), normal("shock", 1, len(y))

    def step(unit, push):
        return phi * unit + push, unit

    last, earlier = jax.lax.scan(step, shock[0] / jnp.sqrt(1 - phi**2), shock[1:])
    h = deterministic("h", normal("mu", 2) + half_normal("sigma", 1) * jnp.append(earlier, last))
    factor("y", -0.5 * jnp.sum(h + y**2 * jnp.exp(-h)))


def topics(form, counts):
    theta = draw("theta", dist.Dirichlet(np.ones((len(counts), TOPICS))))
    chance = theta @ draw("phi", dist.Dirichlet(np.full((TOPICS, counts.shape[1]), 0.5)))
    deterministic("chance", chance[:, :WORDS_CHECKED])
    factor("y", counts[counts > 0] @ jnp.log(chance[counts > 0]))


def car(form, left, right, degree, eigenvalues, y):
    rho, tau, log_rate = draw("rho", dist.Uniform()), half_normal("tau", 2), draw("log_rate", flat(len(y)))
    u = deterministic("u", log_rate - normal("a", 5))
    squares = degree @ u**2 - 2 * rho * u[left] @ u[right]
    factor(
        "field", 0.5 * jnp.log1p(-rho * eigenvalues).sum() - len(y) * jnp.log(tau) - 0.5 * squares / tau**2
    )
    poisson_likelihood(log_rate, y)


def latent_gp(form, place, distance, magnitude, y):
    s = np.sqrt(3) * distance / draw("length", dist.LogNormal(1, 0.5))
    cov = half_normal("tau", 0.5) ** 2 * (1 + s) * jnp.exp(-s) + JITTER * np.eye(len(y))
    f = deterministic("f", jnp.linalg.cholesky(cov) @ normal("z", 1, len(y)))
    poisson_likelihood(draw("a", dist.Normal(3, 2)) + normal("b", 2) * magnitude + f, y)


def network(form, x, grid, y):
    w, c, v = (normal(name, sd, HIDDEN_UNITS) for name, sd in (("w", 2), ("c", 2), ("v", 1)))
    a = normal("a", 1)

    def output(at):
        return a + v @ jnp.tanh(w[:, None] * at + c[:, None])

    deterministic("curve", output(grid))
    draw("y", dist.Normal(output(x), half_normal("sigma", 1)), obs=y)


def loop(form, at_bats, y):
    mu, tau = draw("mu", dist.Normal(-1, 1)), half_normal("tau", 1)
    logistic_likelihood(group_effect("skill", mu, tau, len(y), form == "centred"), y, at_bats)


def zero_inflated(form, X_zero, X, y):
    a, zero_a = normal("a", 2), normal("zero_a", 2)
    b, zero_b = normal("b", 1, X.shape[1]), normal("zero_b", 1, X.shape[1])
    poisson_likelihood(a + linear(X, b), y)
    factor("not_extra", -jnp.log1p(jnp.exp(zero_a + linear(X, zero_b))).sum())
    odds, rate = jnp.exp(zero_a + linear(X_zero, zero_b)), jnp.exp(a + linear(X_zero, b))
    factor("zeros", jnp.log((odds + jnp.exp(-rate)) / (1 + odds)).sum())


def robust(form, X, y):
    mean = normal("a", 5) + linear(X, normal("b", 1, X.shape[1]))
    draw("y", dist.StudentT(draw("df", dist.Gamma(2, 0.1)), mean, half_normal("sigma", 1)), obs=y)


def kinetics(form, subject, dose, time, y):
    shift, tau, size = normal("shift", 0.5, 3), half_normal("tau", 0.5, 3), int(subject.max()) + 1
    deterministic("mu", np.array(LOG_KINETICS) + shift)
    ka, ke, volume = (
        deterministic(
            name, jnp.exp(LOG_KINETICS[i] + group_effect(f"shift_{name}", shift[i], tau[i], size, centred))
        )
        for i, (name, centred) in enumerate(centred_kinetics(form).items())
    )
    gain = ka / (volume * (ka - ke))
    level = dose * gain[subject] * (jnp.exp(-ke[subject] * time) - jnp.exp(-ka[subject] * time))
    draw("y", dist.Normal(level, half_normal("sigma", 1)), obs=y)


def factors(form, pupils, member, average, root):
    L, tests = draw("L", dist.LKJCholesky(3, 2)), len(member)
    deterministic("correlation", (L @ L.T)[np.tril_indices(3, -1)])
    paths = half_normal("loading", 1, tests)[:, None] * (member @ L)
    C = jnp.linalg.cholesky(paths @ paths.T + jnp.diag(half_normal("sigma", 1, tests) ** 2))
    spread = jnp.column_stack([root, np.sqrt(pupils) * (average - normal("a", 1, tests))])
    factor(
        "y",
        -pupils * jnp.log(jnp.diag(C)).sum() - 0.5 * jnp.sum(solve_triangular(C, spread, lower=True) ** 2),
    )


def choice(form, X, chosen):
    weights = jnp.concatenate([normal("a", 5, 3), normal("by_income", 1, 3), normal("b", 5, 2)])
    odds = jnp.exp(linear(X, weights)).reshape(3, -1)
    factor("y", chosen @ weights - jnp.log1p(sum(odds)).sum())


def spline(form, basis, lines, wiggles, y):
    wiggle = half_normal("tau", 0.5) * (wiggles @ normal("z", 1, wiggles.shape[1]))
    poisson_likelihood(linear(basis, deterministic("w", lines @ draw("line", flat(2)) + wiggle)), y)
