"""Every sampler and every rewrite, as a small model on which it runs.

The quick tests and `long_calibration.py` share this table. Where it can, a case has data that take only a few
values, as Geweke's test then runs thousands of chains on a few fits.
"""

import numpy as np
from calibration_checks import SHORT, Case
from geweke import (
    Proposing,
    Redrawing,
    Sharing,
    Stepping,
)

import credent as cr
from credent.fitting.strategy import strategy_of
from credent.graph.node import ancestors
from credent.planning.coordinate_names import coordinates_in_words
from credent.planning.increments import Increments
from credent.planning.nesting import anchors_of
from credent.planning.plan import solve
from credent.planning.sites import sites_of
from credent.planning.target import target_of

CASES: dict[str, Case] = {}


def case(*plan, by=Stepping, few=True, name=None, fit=None, **details):
    def add(model):
        CASES[name or model.__name__] = Case(model, plan, by, few, SHORT | (fit or {}), **details)
        return model

    return add


def method(name, **options):
    return {"method": name, **options}


AS_WRITTEN = {"rewrite": False}
EXACT = "Solved exactly"
RECENTRED = "Re-centred, by a degree learned in warm-up: "

# Samplers


def _proposals():
    """Neither is symmetric."""
    return {"rate": lambda rate: cr.LogNormal(np.log(rate), sd=0.7), "share": cr.Beta(1, 2)}


@case("Sampled by NUTS", name="nuts")
@case("Sampled by Metropolis-Hastings", name="metropolis", fit=method("metropolis"))
@case(
    "Sampled by Metropolis-Hastings",
    name="hastings",
    by=Proposing,
    fit=method("metropolis", proposal=_proposals(), chains=24, draws=1),
)
@case("Sampled by rejection", name="rejection", by=Redrawing, fit=method("rejection"))
@case(
    "Sampled by importance",
    name="importance",
    by=Redrawing,
    fit=method("importance", proposal={"rate": cr.Exponential(rate=0.5)}, particles=20_000),
)
@case("Sampled by sequential Monte Carlo", name="smc", by=Redrawing, fit=method("smc"))
@case("rate and share: slice sampling", name="gibbs_slice", fit=method("gibbs"))
def detection(m):
    m.rate = cr.Gamma(3, rate=2)
    m.share = cr.Beta(2, 3)
    m.y = cr.Binomial(4, 1 - np.exp(-m.rate * m.share))


@case("Sampled by NUTS")
def nuts_supports(m):
    m.weights = cr.Dirichlet([2, 3, 2])
    m.cuts = cr.Normal(0, sd=1, shape=2).ordered()
    m.correlation = cr.LKJ(3, 2)
    m.contrasts = cr.ZeroSumNormal(sd=1, shape=3)
    m.lowest = cr.Uniform(-1, 0)
    m.between = cr.Uniform(m.lowest, 1)
    m.y = cr.Binomial(
        3, logit=np.sum(m.weights * m.contrasts) + m.cuts[0] + 2 * m.correlation[0, 2] + m.between
    )


def _retakes_steps(post):
    return (post.sample_stats["n_steps"] >= 2 ** (post.sample_stats["tree_depth"] + 1)).any()


@case("Rewrites are off", "Sampled by NUTS", fit=AS_WRITTEN | {"target_accept": 0.6}, shows=_retakes_steps)
def nuts_retaken_steps(m):
    m.log_scale = cr.Normal(0, sd=0.8)
    m.effect = cr.Normal(0, sd=np.exp(m.log_scale), shape=2)
    m.y = cr.Binomial(3, logit=m.effect[0])


@case("Sampled by NUTS", by=Sharing, inputs={"dose": [-1.0, 1.0]}, fit={"draws": 600})
def many_fits(m, dose):
    m.level = cr.Normal(0, sd=1)
    m.slope = cr.Gamma(3, rate=3)
    m.y = cr.Bernoulli(logit=2 * (m.level + m.slope * dose))


@case("Metropolis from a grid: share", by=Redrawing)
def one_number(m):
    m.share = cr.Beta(2, 3)
    m.kind = cr.Bernoulli(m.share**2)
    m.y = cr.Binomial(4, 0.2 + 0.6 * m.kind * m.share)


@case("Metropolis from a grid: level and noise", by=Redrawing, few=False)
def one_number_with_a_location(m):
    m.level = cr.StudentT(5, 0, scale=5)
    m.noise = cr.Gamma(6, rate=6)
    m.effect = cr.Normal(0, sd=0.5, shape=12)
    m.y = cr.Normal(m.level + m.effect, sd=m.noise)


@case(
    "Sampled by NUTS, in turns with Gibbs steps",
    "count: random-walk Metropolis on the integers",
    RECENTRED + "effect",
    name="nuts_and_gibbs",
)
@case("Sampled by Metropolis-Hastings", name="metropolis_counts", fit=method("metropolis"))
@case("Sampled by sequential Monte Carlo", name="smc_counts", by=Redrawing, fit=method("smc"))
@case(
    "count: random-walk Metropolis on the integers",
    "exact draw from its Gamma",
    name="gibbs_walk",
    fit=method("gibbs"),
)
def abundance(m):
    m.rate = cr.Gamma(4, rate=2)
    m.count = cr.Poisson(m.rate)
    m.effect = cr.Normal(0, sd=1 / np.sqrt(1 + m.count), shape=2)
    m.y = cr.Binomial(3, logit=np.sum(m.effect) + 0.7 * m.count - 1.5)


@case("its Beta conditional", "its Dirichlet conditional", "an exact draw from 3 values", fit=method("gibbs"))
def gibbs_conjugate(m):
    m.weights = cr.Dirichlet([0.7, 2, 1])
    m.chance = cr.Beta([0.8, 2, 4], [3, 2, 0.8])
    m.label = cr.Categorical(m.weights, shape=2)
    m.y = cr.Bernoulli(m.chance[m.label])


@case(
    "an exact Gaussian draw of 8 numbers in one block",
    "its InverseGamma conditional",
    fit=method("gibbs"),
    inputs={"x": np.sin(np.arange(21.0)).reshape(3, 7)},
)
def gibbs_gaussian_block(m, x):
    m.level = cr.Normal(0, sd=1)
    m.slopes = cr.Normal(0, sd=0.5, shape=7)
    m.variance = cr.InverseGamma(5, scale=4)
    m.utility = cr.Normal(m.level + x @ m.slopes, var=m.variance)
    m.y = cr.Bernoulli(logit=2 * m.utility)


@case("Gaussian draw in 3 independent groups", "given the labels that pick it", fit=method("gibbs"))
def gibbs_gaussian_groups(m):
    m.centre = cr.Normal([-1, 1], sd=1)
    m.label = cr.Bernoulli(0.4, shape=3)
    m.shift = cr.Normal(0, sd=0.7, shape=3)
    m.utility = cr.Normal(m.centre[m.label] + m.shift, sd=1)
    m.y = cr.Bernoulli(logit=2 * m.utility)


@case("an exact draw from 8 joint values", fit=method("gibbs"))
def gibbs_joint_values(m):
    m.bits = cr.Bernoulli([0.2, 0.5, 0.7])
    m.y = cr.Binomial(3, logit=2 * np.sum(m.bits) - 3)


@case(
    "an exact draw from 2 values, element by element",
    "moves of several elements together",
    fit=method("gibbs"),
)
def gibbs_together(m):
    m.bits = cr.Bernoulli(np.linspace(0.1, 0.6, 12))
    m.y = cr.Binomial(3, logit=np.sum(m.bits) - 4)


@case("slice sampling, in 2 interleaved passes", fit=method("gibbs"))
def gibbs_passes(m):
    m.state = cr.Markov(cr.Normal(0, sd=1), lambda before: cr.StudentT(6, 0.8 * before, scale=0.7), steps=12)
    m.y = cr.Bernoulli(logit=2 * m.state[[0, 5, 6]])


# Closed forms. An exact draw is its own transition.


@case(EXACT, "Dirichlet prior", "Drawn afterwards", by=Redrawing, gaps=(1,))
def conjugate_shares(m):
    m.weights = cr.Dirichlet([1, 2, 3])
    m.y = cr.Categorical(m.weights, shape=3)
    m.later = cr.Multinomial(5, m.weights)


@case(EXACT, "Gamma prior", by=Redrawing, few=False, inputs={"exposure": np.linspace(0.5, 3, 30)})
def conjugate_rates(m, exposure):
    m.rate = cr.Gamma(2, rate=1, shape=30)
    m.y = cr.Poisson(m.rate * exposure)


@case(
    EXACT,
    "jointly Gaussian",
    "InverseGamma prior",
    "by sufficient statistics",
    by=Redrawing,
    few=False,
    inputs={"x": np.linspace(1, 3, 20)},
)
def conjugate_regression(m, x):
    m.variance = cr.InverseGamma(4, scale=3)
    m.level = cr.Normal(0, var=4 * m.variance)
    m.slope = cr.Normal(1, var=m.variance)
    m.y = cr.Normal(m.level + m.slope * x, var=m.variance)


@case(EXACT, "HalfNormal prior", by=Redrawing, few=False)
def bounded_mean(m):
    m.size = cr.HalfNormal(sd=1)
    m.y = cr.Normal(2 * m.size, sd=2, shape=3)


@case(EXACT, "Gaussian effects in 250 independent groups", by=Redrawing, few=False)
def known_scales(m):
    m.level = cr.Normal(0, sd=1)
    m.effect = cr.Normal(m.level, sd=1, shape=250)
    m.y = cr.Normal(m.effect, sd=1)


@case(EXACT, "Beta prior", "possible values", by=Redrawing, inputs={"time": np.arange(4)})
def change_point(m, time):
    m.change = cr.DiscreteUniform(1, 3)
    m.early = cr.Beta(1, 3)
    m.late = cr.Beta(3, 1)
    m.y = cr.Bernoulli(np.where(time < m.change, m.early, m.late))


@case(EXACT, "junction tree", by=Redrawing)
def finite_network(m):
    bits = []
    for at in range(7):
        setattr(m, f"bit{at}", cr.Bernoulli(logit=1.5 * sum(bits[-2:]) - 1))
        bits.append(getattr(m, f"bit{at}"))
    m.y = cr.Binomial(3, logit=bits[1] + 2 * bits[-1] - 1.5)


# Integrating out, and shrinking the data

_GROUP, _X = np.repeat(np.arange(8), 8), np.tile(np.linspace(-1, 2, 8), 8)


@case(
    "Gaussian effects in 8 independent groups",
    "by sufficient statistics",
    few=False,
    inputs={"group": _GROUP, "x": _X},
)
def gaussian_groups(m, group, x):
    m.scales = cr.Gamma(6, rate=6, shape=2)
    m.noise = cr.Gamma(6, rate=6)
    m.level = cr.Normal(0, sd=m.scales[0], over=group)
    m.slope = cr.Normal(0, sd=m.scales[1], over=group)
    m.y = cr.Normal(m.level[group] + m.slope[group] * x, sd=m.noise)


@case("jointly Gaussian", "Metropolis from a grid: scale", by=Redrawing, few=False, gaps=(2,))
def gaussian_block(m):
    m.level = cr.Normal(0, sd=2)
    m.scale = cr.HalfNormal(sd=2)
    m.effect = cr.Normal(m.level, sd=m.scale, shape=8)
    m.y = cr.Normal(m.effect, sd=1)


@case(
    "Integrated out, then drawn back: slopes (jointly Gaussian)",
    few=False,
    inputs={"x": np.sin(np.arange(120.0) ** 2).reshape(12, 10)},
)
def largest_coefficients(m, x):
    m.scales = cr.Gamma(6, rate=6, shape=3)
    m.level = cr.Normal(0, sd=m.scales[0])
    m.slopes = cr.Normal(0, sd=m.scales[1], shape=10)
    m.y = cr.Normal(m.level + x @ m.slopes, sd=m.scales[2])


@case("Integrated out, then drawn back: chance (Beta prior")
def conjugate_effects(m):
    m.a = cr.Gamma(4, rate=2)
    m.b = cr.Gamma(4, rate=2)
    m.chance = cr.Beta(m.a, m.b, shape=2)
    m.y = cr.Binomial(2, m.chance)


@case("Summed out, then drawn back: label (2 possible values, element by element)", name="summed_labels")
@case(
    "Summed out, then drawn back: label",
    "sequential Monte Carlo",
    name="smc_summed_labels",
    by=Redrawing,
    fit=method("smc"),
)
def mixture(m):
    m.share = cr.Beta(2, 2)
    m.gap = cr.Gamma(4, rate=2)
    m.label = cr.Bernoulli(m.share, shape=2)
    m.y = cr.Bernoulli(logit=m.gap * (2 * m.label - 1))


@case("The 48 rows of y are merged", few=False, inputs={"x": np.tile([-1.0, 0.0, 1.0], 16)}, gaps=(5,))
def merged_rows(m, x):
    m.level = cr.Normal(0, sd=1)
    m.slope = cr.Normal(0, sd=1)
    m.y = cr.Bernoulli(logit=m.level + m.slope * x)


@case(
    "Sampled by NUTS",
    few=False,
    fit=method("nuts"),
    shows=lambda post: "log(top - lower bound)" in coordinates_in_words(_sites(post)),
)
def wall_from_the_data(m):
    m.top = cr.LogNormal(0, sd=0.5)
    m.y = cr.Uniform(0, m.top, shape=3)


@case("finite sum", few=False)
def total_seen_in_part(m):
    m.abundance = cr.Gamma(4, rate=2)
    m.sighting = cr.Beta(3, 3)
    m.total = cr.Poisson(m.abundance, shape=4)
    m.y = cr.Binomial(m.total[:, None], m.sighting, shape=(4, 2))


@case("interval")
def observed_sign(m):
    m.mean = cr.Normal(0, sd=1)
    m.z = cr.Normal(m.mean, sd=1, shape=2)
    m.y = m.z > 0


# Sequences


@case("forward algorithm")
def hidden_states(m):
    m.stay = cr.Beta(3, 2)
    m.signal = cr.Gamma(4, rate=2)
    m.state = cr.Markov(
        cr.Bernoulli(0.3), lambda before: cr.Bernoulli(np.where(before, m.stay, 1 - m.stay)), steps=3
    )
    m.y = cr.Bernoulli(logit=m.signal * (2 * m.state - 1))


@case("forward algorithm", few=False)
def repeated_histories(m):
    m.survival = cr.Beta(4, 2)
    m.sighting = cr.Beta(3, 2)
    m.alive = cr.Markov(
        cr.Bernoulli(0.8, shape=20), lambda before: cr.Bernoulli(before * m.survival), steps=3
    )
    m.y = cr.Bernoulli(m.alive * m.sighting)


@case("Kalman filter", few=False, gaps=(3, 4))
def kalman(m):
    m.step = cr.Gamma(6, rate=6)
    m.noise = cr.Gamma(6, rate=6)
    m.state = cr.Markov(cr.Normal(0, sd=1), lambda before: cr.Normal(0.8 * before, sd=m.step), steps=20)
    m.y = cr.Normal(m.state, sd=m.noise)


@case(EXACT, "Kalman filter", "the missing elements of normal vectors", by=Redrawing, few=False, gaps=(1, 6))
def kalman_vectors(m):
    links, noise = np.array([[0.8, 0.3], [-0.2, 0.6]]), np.array([[1, 0.5], [0.5, 1]])
    first = cr.MultivariateNormal(np.zeros(2), cov=noise)
    m.state = cr.Markov(first, lambda before: cr.MultivariateNormal(links @ before, cov=noise), steps=8)
    m.y = cr.MultivariateNormal(m.state, cov=noise)


@case("on which no observation depends", by=Redrawing, inputs={"time": [2, 7]})
def thinned_sequence(m, time):
    m.step = cr.Gamma(4, rate=8)
    m.state = cr.Markov(cr.Normal(0, sd=1), lambda before: cr.Normal(before, sd=m.step), steps=10)
    m.y = cr.Bernoulli(logit=2 * m.state[time])


@case(EXACT, "Beta prior", by=Redrawing)
def observed_sequence(m):
    m.rise = cr.Beta(2, 2, shape=2)
    m.y = cr.Markov(cr.Bernoulli(0.5), lambda before: cr.Bernoulli(m.rise[before]), steps=4)


# Re-centring


@case(RECENTRED + "effect")
def centred_effects(m):
    m.level = cr.Normal(0, sd=1)
    m.scale = cr.HalfNormal(sd=1.5)
    m.effect = cr.StudentT(6, m.level, scale=m.scale, shape=2)
    m.y = cr.Bernoulli(logit=3 * m.effect)


@case(RECENTRED + "state")
def centred_sequence(m):
    m.step = cr.Gamma(4, rate=5)
    m.state = cr.Markov(cr.Normal(0, sd=1), lambda before: cr.Normal(0.8 * before, sd=m.step), steps=3)
    m.y = cr.Bernoulli(logit=2 * (m.state[1:] + m.state[:-1] / 2))


@case(
    RECENTRED + "steps", shows=lambda post: type(solve(_sites(post)).latents[-1].distribution) is Increments
)
def centred_running_total(m):
    m.scale = cr.Gamma(4, rate=8)
    m.steps = cr.Normal(0, sd=m.scale, shape=8)
    m.y = cr.Bernoulli(logit=2 * np.cumsum(m.steps)[[2, 7]])


def _sites(post):
    return sites_of(post.problem())


def _learns(*setting):
    """Whether the sampler's coordinates have a setting, given by its variable, its kind and its turn."""
    return lambda post: setting in target_of(_sites(post), recentre=True).centring.named_settings()


@case(RECENTRED + "effect", shows=_learns("level", "multiple", 0))
def effects_with_an_intercept(m):
    m.level = cr.Normal(0, sd=1.5)
    m.scale = cr.HalfNormal(sd=1.5)
    m.effect = cr.Normal(0, sd=m.scale, shape=2)
    m.y = cr.Bernoulli(logit=3 * (m.level + m.effect))


@case(
    RECENTRED + "outer and inner",
    few=False,
    inputs={"school": np.repeat(np.arange(13), 2)},
    shows=lambda post: anchors_of(_sites(post)),
)
def nested_effects(m, school):
    m.scales = cr.Gamma(6, rate=6, shape=2)
    m.outer = cr.Normal(0, sd=m.scales[0], shape=13)
    m.inner = cr.Normal(0, sd=m.scales[1], shape=26)
    m.y = cr.Binomial(20, logit=m.outer[school] + m.inner)


@case("Sampled by NUTS", shows=_learns("effect", "precision", 1))
def centred_vectors(m):
    m.scales = cr.Gamma(4, rate=3, shape=2)
    m.correlation = cr.LKJ(2, 3)
    m.effect = cr.MultivariateNormal(np.zeros((2, 2)), cov=m.scales[:, None] * m.correlation * m.scales)
    m.y = cr.Bernoulli(logit=2 * (m.effect[:, 0] - m.effect[:, 1]))


# Coefficients with scales of their own

_COLUMNS = np.array([[1.0, 0.8, -0.3], [0.4, -0.9, 1.0]])
JUMPS = "jumps of each coefficient's own scale"


@case(JUMPS, inputs={"x": _COLUMNS})
def horseshoe(m, x):
    m.overall = cr.HalfNormal(sd=1)
    m.own = cr.HalfCauchy(scale=1, shape=3)
    m.slopes = cr.Normal(0, sd=m.overall * m.own)
    m.y = cr.Bernoulli(logit=2 * x @ m.slopes)


@case(JUMPS, inputs={"x": _COLUMNS})
def spike_and_slab(m, x):
    m.share = cr.Beta(2, 2)
    m.included = cr.Bernoulli(m.share, shape=3)
    m.slab = cr.Normal(0.5, sd=2, shape=3)
    m.y = cr.Bernoulli(logit=2 * x @ (m.included * m.slab))


@case(JUMPS, few=False, inputs={"x": np.sin(np.arange(72.0) ** 2).reshape(12, 6)})
def horseshoe_with_noise(m, x):
    m.noise = cr.Gamma(6, rate=6)
    m.own = cr.HalfCauchy(scale=0.5, shape=6)
    m.score = cr.Normal(0, sd=1, shape=6)
    m.y = cr.Normal(x @ (m.score * m.own), sd=m.noise)


@case("Sampled by NUTS", shows=_learns("score", "precision", 0))
def scale_written_as_a_product(m):
    m.own = cr.Gamma(2, rate=1, shape=2)
    m.score = cr.Normal(0, sd=1, shape=2)
    m.y = cr.Bernoulli(logit=2 * m.score * m.own)


# Known matrices with unknown weights

_RING = np.roll(np.eye(6), 1, axis=0) + np.roll(np.eye(6), -1, axis=0)


@case("is made diagonal", by=Redrawing)
def diagonal_prior(m):
    m.tie = cr.Beta(3, 2)
    m.scale = cr.Gamma(6, rate=4)
    m.area = cr.MultivariateNormal(np.zeros(6), precision=(2 * np.eye(6) - m.tie * _RING) / m.scale**2)
    m.y = cr.Bernoulli(logit=2 * m.area[:2])


@case("is made diagonal", few=False)
def diagonal_likelihood(m):
    m.shared = cr.Gamma(4, rate=4)
    m.noise = cr.Gamma(4, rate=4)
    m.y = cr.MultivariateNormal(
        np.zeros(6), cov=m.shared**2 * (2 * np.eye(6) + _RING) + m.noise**2 * np.eye(6)
    )


@case(
    "covariance is added",
    few=False,
    gaps=(4,),
    inputs={"distances": np.abs(np.arange(24.0)[:, None] - np.arange(24))},
)
def process_under_noise(m, distances):
    m.reach = cr.Gamma(4, rate=1)
    m.noise = cr.Gamma(6, rate=10)
    m.curve = cr.MultivariateNormal(0, cov=np.exp(-distances / m.reach))
    m.y = cr.Normal(m.curve, sd=m.noise)


@case("16 vectors of y are reduced to", few=False)
def factor_scores(m):
    m.loadings = cr.Gamma(4, rate=4, shape=(1, 3))
    m.score = cr.Normal(0, sd=1, shape=(16, 1))
    m.y = cr.Normal(m.score @ m.loadings, sd=0.7)


# Python loops. The sampler knows these variables by other names, so Geweke's test takes its draws.

LOOP = 16


@case("Stacked into arrays", by=Redrawing)
def loop_of_effects(m):
    m.scale = cr.HalfNormal(sd=1)
    total = 0
    for at in range(LOOP):
        setattr(m, f"effect{at}", cr.Normal(at / LOOP - 0.5, sd=m.scale))
        total = total + getattr(m, f"effect{at}")
    m.y = cr.Binomial(3, logit=total / 3)


@case("Stacked into arrays", by=Redrawing)
def loop_of_states(m):
    m.step = cr.Gamma(4, rate=8)
    m.state0 = cr.Normal(0, sd=1)
    for at in range(1, LOOP):
        setattr(m, f"state{at}", cr.StudentT(6, 0.9 * getattr(m, f"state{at - 1}"), scale=m.step))
    m.y = cr.Binomial(3, logit=getattr(m, f"state{LOOP - 1}"))


def _has_a_running_total(post):
    (likelihood,) = strategy_of(post.problem(), post.options).sites.likelihoods
    return any(node.op == "cumsum" for node in ancestors(likelihood.distribution.nodes()))


@case("Stacked into arrays", by=Redrawing, few=False, shows=_has_a_running_total)
def loop_that_carries_a_value(m):
    level, levels = 0, []
    for at in range(2 * LOOP):
        setattr(m, f"step{at}", cr.Normal(0, sd=0.3))
        level = level + getattr(m, f"step{at}")
        levels.append(level)
    m.y = cr.Bernoulli(logit=np.stack(levels))
