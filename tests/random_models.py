"""Small models put together from random parts, so that the planner's rules meet in every combination."""

import numpy as np
from hypothesis import strategies as st

import credent as cr

LOCATIONS = {
    "normal": lambda: cr.Normal(0.5, sd=2),
    "precision": lambda: cr.Normal(-0.3, precision=0.5),
    "student": lambda: cr.StudentT(8, 0, scale=1.5),
    "uniform": lambda: cr.Uniform(-0.5, 2),
    "truncated": lambda: cr.Normal(0, sd=1).truncated(lower=0.2),
}


def scale(m, name, how):
    if how == "known":
        return 0.8
    m[name] = {
        "sd": lambda: cr.LogNormal(-0.2, sd=0.4),
        "variance": lambda: cr.InverseGamma(6, scale=4),
        "precision": lambda: cr.Gamma(6, rate=4),
    }[how]()
    return {"sd": m[name], "variance": np.sqrt(m[name]), "precision": m[name] ** -0.5}[how]


def group_effects(m, how, tau, x, g):
    if how == "none":
        return 0.0
    if how == "correlated":
        m.u = cr.MultivariateNormal([0.2, 0], cov=tau**2 * np.array([[1, 0.5], [0.5, 0.8]]), over=g)
        return m.u[g, 0] + m.u[g][:, 1] * x
    if how == "non-centred":
        m.u = cr.Normal(0, sd=1, over=g)
        return (tau * m.u)[g]
    m.centre = cr.Normal(0, sd=0.7)
    m.u = cr.Normal(m.centre, sd=tau, over=g)
    if how == "intercepts":
        return m.u[g]
    m.v = cr.Normal(0, sd=0.6, over=g)
    return m.u[g] - x * m.v[g] / 2


def choice(m, how, x):
    """A discrete variable's effect on each row."""
    if how == "none":
        return 0.0
    if how == "shift":
        m.k = cr.Finite({-0.4: 0.3, 0: 0.5, 0.3: 0.2})
        return m.k
    if how == "change":
        m.k = cr.DiscreteUniform(-6, 6)
        return np.where(x <= m.k / 4, 0.0, 0.4)
    if how == "bits":
        m.k = cr.Bernoulli(0.4, shape=3)
        return 0.2 * np.sum(m.k) * x
    m.share = cr.Beta(4, 6)
    m.k = cr.Bernoulli(m.share, over=cr.rows(x))
    return 0.7 * m.k


def normal_model(parts):
    def model(m, x, X, g):
        m.a = LOCATIONS[parts["intercept"]]()
        sigma = scale(m, "noise", parts["noise"])
        mean = m.a + choice(m, parts["choice"], x)
        if parts["slopes"] == "matrix":
            m.b = cr.Normal(0, sd=2 * sigma if parts["tied"] else 1.0, shape=2)
            mean = mean + X @ m.b
        elif parts["slopes"] == "scalar":
            m.b = LOCATIONS[parts["intercept"]]()
            mean = mean - (x + 1) * m.b
        if parts["groups"] != "none":
            mean = mean + group_effects(m, parts["groups"], scale(m, "spread", parts["spread"]), x, g)
        if parts["weights"] == "rows":
            sigma = sigma * (1 + x**2 / 2)
        elif parts["weights"] == "groups":
            m.own = cr.InverseGamma(8, scale=7, over=g)
            sigma = sigma * np.sqrt(m.own)[g]
        m.y = (cr.LogNormal if parts["logs"] else cr.Normal)(mean, sd=sigma, over=cr.rows(x))

    return model


def count_model(parts):
    def model(m, x, X, g):
        level = scale(m, "level", parts["noise"])
        where = {} if parts["groups"] == "none" else {"over": g}
        family, shift = parts["family"], choice(m, parts["choice"], x)
        if family == "categorical":
            m.t = cr.Dirichlet(np.array([2, 3, 4]) * level, **where)
        elif family in ("poisson", "offset", "exponential"):
            m.t = cr.Gamma(5, rate=3 * level, **where)
        else:
            m.t = cr.Beta(4 * level, 3, **where)
        t = m.t[g] if where else m.t
        exposure = np.exp(shift + np.round(x))
        m.y = {
            "categorical": lambda: cr.Categorical(t, over=cr.rows(x)),
            "poisson": lambda: cr.Poisson(t * exposure),
            "offset": lambda: cr.Poisson(log_rate=np.log(t) + shift + x / 2),
            "exponential": lambda: cr.Exponential(scale=exposure / t),
            "binomial": lambda: cr.Binomial(3 + (x > 0), 1 - t, over=cr.rows(x)),
            "geometric": lambda: cr.Geometric(t, over=cr.rows(x)),
            "halved": lambda: cr.Bernoulli(t / 2 + np.abs(shift) / 4, over=cr.rows(x)),
        }[family]()

    return model


SCALES = ["known", "sd", "variance", "precision"]
OPTIONS = {
    "family": ["normal"] * 7
    + ["categorical", "poisson", "offset", "exponential", "binomial", "geometric", "halved"],
    "intercept": ["normal", *LOCATIONS],
    "slopes": ["none", "scalar", "matrix"],
    "tied": [False, True],
    "groups": ["none", "none", "intercepts", "both", "correlated", "non-centred"],
    "noise": SCALES,
    "spread": SCALES,
    "weights": ["even", "even", "rows", "groups"],
    "choice": ["none"] * 4 + ["shift", "change", "bits", "labels"],
    "logs": [False, False, True],
    "rows": [7, 48],
    "missing": [False, True],
    "seed": list(range(1000)),
}
parts_of_models = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in OPTIONS.items()})


def problem_from(parts):
    """The model, conditioned on data that it simulated."""
    rng, rows = np.random.default_rng(parts["seed"]), parts["rows"]
    model = cr.model((normal_model if parts["family"] == "normal" else count_model)(parts))
    problem = model(x=rng.normal(size=rows), X=rng.normal(size=(rows, 2)), g=np.arange(rows) % 3)
    y = problem.simulate(1, seed=parts["seed"])["y"][0] * 1.0
    y[1 : 1 + 2 * parts["missing"]] = np.nan
    return problem.given(y=y)
