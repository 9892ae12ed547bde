"""NumPyro's models, in float64, with one host device per chain."""

from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.experimental.ode import odeint
from numpyro import sample as draw
from numpyro.infer import MCMC, NUTS, init_to_uniform, init_to_value

from . import (
    CHAINS,
    NEAR_MODE,
    ODE_STEPS,
    ODE_TOLERANCE,
    RATE_MEANS,
    RATE_SDS,
    Fit,
    forward_step,
    partial_scale,
)

numpyro.set_host_device_count(CHAINS)
numpyro.enable_x64()
numpyro.enable_validation(False)


def prepare(model, data, job):
    def chain(key):
        start = init_to_value(values=NEAR_MODE) if model is lotka_volterra else init_to_uniform
        kernel = NUTS(
            model, dense_mass=job.metric == "dense", target_accept_prob=job.target_accept, init_strategy=start
        )
        mcmc = MCMC(kernel, num_warmup=1000, num_samples=job.draws, progress_bar=False)
        mcmc.run(key, job.form, **data)
        return mcmc.get_samples(), mcmc.get_extra_fields()["diverging"]

    def keys(seed):
        return np.asarray(jax.random.split(jax.random.PRNGKey(seed), CHAINS))

    # `MCMC.run` with parallel chains traces and compiles again at every call, so timing a second call would
    # count that. This is the same `pmap`, compiled ahead of time: the executable cannot compile anything.
    chains = jax.pmap(chain).lower(keys(0)).compile()

    def sample(seed):
        chain_keys = keys(seed)
        start = perf_counter()
        draws, diverging = jax.block_until_ready(chains(chain_keys))
        seconds = perf_counter() - start
        return Fit(jax.device_get(draws), seconds, int(np.asarray(diverging).sum()))

    return sample


def flat(*shape, support=dist.constraints.real):
    return dist.ImproperUniform(support, (), shape)


def linear(X, beta):
    """`X @ beta` with each column contiguous, which XLA runs faster than rows or a sum of columns."""
    return beta @ X.T.copy()


def group_effect(name, mean, sd, size, centred):
    if centred:
        return draw(name, dist.Normal(mean, sd).expand([size]))
    return numpyro.deterministic(name, mean + sd * draw(f"{name}_raw", dist.Normal().expand([size])))


def kidiq(form, mom_iq, y):
    beta = draw("beta", flat(2))
    draw("y", dist.Normal(beta[0] + beta[1] * mom_iq, draw("sigma", dist.HalfCauchy(2.5))), obs=y)


def earnings(form, X, y):
    beta = draw("beta", flat(X.shape[1]))
    sigma = draw("sigma", flat(support=dist.constraints.positive))
    draw("y", dist.Normal(linear(X, beta), sigma), obs=y)


def sblrc(form, X, y):
    beta = draw("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    draw("y", dist.Normal(linear(X, beta), draw("sigma", dist.HalfNormal(10))), obs=y)


def diamonds(form, X, y):
    b = draw("b", dist.Normal(0, 1).expand([X.shape[1]]))
    intercept = draw("Intercept", dist.StudentT(3, 8, 10))
    sigma = draw("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    draw("y", dist.Normal(intercept + linear(X, b), sigma), obs=y)


def autoregression(form, X, y):
    alpha = draw("alpha", dist.Normal(0, 10))
    beta = draw("beta", dist.Normal(0, 10).expand([X.shape[1]]))
    draw("y", dist.Normal(alpha + linear(X, beta), draw("sigma", dist.HalfCauchy(2.5))), obs=y)


def wells(form, X, y):
    draw("y", dist.Bernoulli(logits=linear(X, draw("beta", flat(X.shape[1])))), obs=y)


def logistic(form, X, y):
    beta = draw("beta", dist.Normal(0, 2.5).expand([X.shape[1]]))
    draw("y", dist.Bernoulli(logits=linear(X, beta)), obs=y)


def radon(form, county, floor_measure, y):
    size = int(county.max()) + 1
    mu_alpha, mu_beta = (draw(name, dist.Normal(0, 10)) for name in ("mu_alpha", "mu_beta"))
    sigma_alpha, sigma_beta, sigma_y = (
        draw(name, dist.HalfNormal(1)) for name in ("sigma_alpha", "sigma_beta", "sigma_y")
    )
    alpha = group_effect("alpha", mu_alpha, sigma_alpha, size, form != "non-centred")
    beta = group_effect("beta", mu_beta, sigma_beta, size, form == "centred")
    draw("y", dist.Normal(alpha[county] + beta[county] * floor_measure, sigma_y), obs=y)


def eight_schools(form, sigma, y):
    mu, tau = draw("mu", dist.Normal(0, 5)), draw("tau", dist.HalfCauchy(5))
    draw("y", dist.Normal(group_effect("theta", mu, tau, len(y), form == "centred"), sigma), obs=y)


def logistic_likelihood(logit, successes, trials=1):
    """The binomial log likelihood without its constant, in one exponential and one logarithm a row."""
    numpyro.factor("y", jnp.sum(successes * logit - trials * jnp.log1p(jnp.exp(logit))))


def mixture(form, N, y):
    mu = draw("mu", flat(2, support=dist.constraints.ordered_vector))
    numpyro.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma, theta = draw("sigma", dist.HalfNormal(2).expand([2])), draw("theta", dist.Beta(5, 5))
    first = jnp.log(theta / sigma[0]) - 0.5 * ((y - mu[0]) / sigma[0]) ** 2
    second = jnp.log((1 - theta) / sigma[1]) - 0.5 * ((y - mu[1]) / sigma[1]) ** 2
    numpyro.factor("y", jnp.logaddexp(first, second).sum())


def hidden_markov(form, N, y):
    theta = draw("theta", dist.Dirichlet(np.ones((2, 2))))
    mu = draw("mu", flat(2, support=dist.constraints.positive_ordered_vector))
    numpyro.factor("mu_prior", dist.Normal(np.array([3, 10]), 1).log_prob(mu).sum())
    first, second = -0.5 * (y - mu[0]) ** 2, -0.5 * (y - mu[1]) ** 2
    ratios = jnp.exp(second - first)

    def step(chance, ratio):
        return forward_step(chance, ratio, theta[0, 1], theta[1, 1]), chance

    _, chances = jax.lax.scan(step, 0.5, ratios)
    numpyro.factor("y", jnp.sum(first + jnp.log(1 - chances + chances * ratios)))


def local_level(form, N, y):
    sigma_level, sigma_y = draw("sigma_level", dist.HalfNormal(1)), draw("sigma_y", dist.HalfNormal(1))
    if form == "centred":
        level = draw("level", flat(len(y)))
        moves = dist.Normal(0, sigma_level).log_prob(jnp.diff(level)).sum()
        numpyro.factor("walk", dist.Normal(0, 10).log_prob(level[0]) + moves)
    else:
        start, moves = draw("start", dist.Normal(0, 10)), draw("moves", dist.Normal().expand([len(y) - 1]))
        level = numpyro.deterministic("level", jnp.cumsum(jnp.append(start, sigma_level * moves)))
    draw("y", dist.Normal(level, sigma_y), obs=y)


def election(form, X, trials, y, **groups):
    free = draw("free", flat(X.shape[1]))
    logit, average = linear(X[:, 1:], free[1:]), X[:, 1:].mean(axis=0) @ free[1:]
    for name, codes in groups.items():
        sd = draw(f"sigma_{name}", dist.Uniform(0, 100))
        size = int(codes.max()) + 1
        raw, scale = draw(f"raw_{name}", flat(size)), partial_scale(sd) if form == "partial" else 1.0
        unit = scale * raw + (1 - scale) * raw.mean()
        numpyro.factor(f"prior_{name}", (size - 1) * jnp.log(scale) - 0.5 * jnp.sum(unit**2))
        effect = numpyro.deterministic(f"b_{name}", sd * unit)
        logit, average = logit + effect[codes], average + effect.mean()
    beta = numpyro.deterministic("beta", free.at[0].add(-average))
    numpyro.factor("beta_prior", dist.Normal(0, 100).log_prob(beta).sum())
    logistic_likelihood(beta[0] + logit, y, trials)


def item_response(form, items, people, y):
    sigma_theta, sigma_a, sigma_b = (
        draw(f"sigma_{name}", dist.HalfCauchy(2)) for name in ("theta", "a", "b")
    )
    theta = group_effect("theta", 0, sigma_theta, int(people), form == "centred")
    a = numpyro.deterministic("a", jnp.exp(group_effect("log_a", 0, sigma_a, int(items), form == "centred")))
    b = group_effect("b", draw("mu_b", dist.Normal(0, 5)), sigma_b, int(items), form != "non-centred")
    logistic_likelihood(a[:, None] * (theta - b[:, None]), y)


def garch(form, previous, first_variance, y):
    mu, alpha0 = draw("mu", flat()), draw("alpha0", flat(support=dist.constraints.positive))
    alpha1 = draw("alpha1", dist.Beta(1, 2))
    beta1 = numpyro.deterministic("beta1", (1 - alpha1) * draw("share", dist.Uniform()))

    def step(variance, push):
        return push + beta1 * variance, variance

    _, variances = jax.lax.scan(step, first_variance, alpha0 + alpha1 * (y - mu) ** 2, unroll=4)
    numpyro.factor("y", -0.5 * jnp.sum(jnp.log(variances) + (y - mu) ** 2 / variances))


def gaussian_process(form, x, squared_distance, y):
    rho = draw("rho", dist.Gamma(25, 4))
    alpha, sigma = draw("alpha", dist.HalfNormal(2)), draw("sigma", dist.HalfNormal(1))
    cov = alpha**2 * jnp.exp(-0.5 * squared_distance / rho**2) + sigma * np.eye(len(y))
    draw("y", dist.MultivariateNormal(np.zeros(len(y)), cov), obs=y)


def populations(unknowns, times):
    """The solution from four rates and two initial values, with gradients by forward sensitivities.

    One solve gives them all, where `odeint`'s own adjoint starts a backward solve at every time.
    """

    def rate(state, t, theta):
        (u, v), (du, dv), (a, b, c, d) = state[:, 0], state[:, 1:], theta
        unit, growth, decline = np.eye(6), a - b * v, d * u - c
        prey = growth * du - b * u * dv + u * unit[0] - u * v * unit[1]
        predators = d * v * du + decline * dv - v * unit[2] + u * v * unit[3]
        return jnp.stack([jnp.append(growth * u, prey), jnp.append(decline * v, predators)])

    fixed = jax.lax.stop_gradient(unknowns)
    start = jnp.column_stack([fixed[4:], np.eye(6)[4:]])
    # `mxstep` counts the steps between two times, not in all.
    steps = ODE_STEPS // len(times)
    solved = odeint(rate, start, times, fixed[:4], rtol=ODE_TOLERANCE, atol=ODE_TOLERANCE, mxstep=steps)
    return solved[..., 0] + solved[..., 1:] @ (unknowns - fixed)


def lotka_volterra(form, times, y):
    theta = draw("theta", dist.TruncatedNormal(RATE_MEANS, RATE_SDS, low=0))
    z_init = draw("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = draw("sigma", dist.LogNormal(-1, 1).expand([2]))
    z = populations(jnp.append(theta, z_init), np.append(0.0, times))
    draw("y", dist.Normal(jnp.log(z), sigma), obs=np.log(y))
