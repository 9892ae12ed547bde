"""Random models that are written with Python loops."""

import numpy as np
from scipy.special import expit

import credent as cr

_UNARY = [np.tanh, np.sin, expit, lambda x: -x, lambda x: np.abs(x) ** 0.5, lambda x: x / 3]
_BINARY = [
    lambda a, b: a + b,
    lambda a, b: a - 0.5 * b,
    lambda a, b: np.tanh(a) * b,
    lambda a, b: np.where(a > 0, a, b),
    lambda a, b: np.maximum(a, b),
    lambda a, b: np.stack([a, b]) @ np.array([0.3, -0.6]),
    lambda a, b: np.max(np.cumsum(np.stack([a, 0.2, b]))),
]
_CONTINUOUS = [
    lambda x, s: cr.Normal(x, sd=s),
    lambda x, s: cr.Normal(x, precision=1 / s**2),
    lambda x, s: cr.StudentT(5, x, scale=s),
    lambda x, s: cr.Normal(np.tanh(x), sd=s).truncated(lower=-1),
    lambda x, s: cr.Gamma(2, rate=1 + expit(x)),
    lambda x, s: cr.Uniform(x - 1, x + s),
    lambda x, s: cr.Mixture([0.3, 0.7], [cr.Normal(x, sd=s), cr.Laplace(0, scale=1)]),
]
_DISCRETE = [
    lambda x, s: cr.Bernoulli(logit=x),
    lambda x, s: cr.Poisson(expit(x) + s),
    lambda x, s: cr.Finite({0: expit(x), 2: expit(-x)}),
    lambda x, s: cr.OrderedLogistic(x, np.stack([-s, s])),
]
_VECTOR = [
    lambda x, s: cr.MultivariateNormal(x * np.array([1.0, -1.0]), cov=s * np.array([[1.0, 0.5], [0.5, 1.0]])),
    lambda x, s: cr.Dirichlet(np.stack([2 + expit(x), 2 + s])),
    lambda x, s: cr.Normal(x, sd=s, shape=2),
]


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _formula(rng, leaves, depth):
    """A function of the pass, which is the same expression in each."""
    if depth == 0:
        return _pick(rng, leaves)
    left, right = _formula(rng, leaves, depth - 1), _formula(rng, leaves, rng.integers(depth))
    if rng.random() < 0.3:
        unary = _pick(rng, _UNARY)
        return lambda i: unary(left(i))
    if rng.random() < 0.15:
        return lambda i: left(i) if i % 3 else right(i)
    binary = _pick(rng, _BINARY)
    return lambda i: binary(left(i), right(i))


def _scalars(m, rng, name, count, leaves):
    law, mean = _pick(rng, _CONTINUOUS + _DISCRETE), _formula(rng, leaves, rng.integers(3))
    for i in range(count):
        m[f"{name}_{i}"] = law(mean(i), m.scale)
    return lambda i: m[f"{name}_{i}"] * 1.0


def _vectors(m, rng, name, count, leaves):
    law, mean = _pick(rng, _VECTOR), _formula(rng, leaves, 1)
    for i in range(count):
        m[f"{name}_{i}"] = law(mean(i), m.scale)
    return lambda i: m[f"{name}_{i}"][i % 2]


def _ragged(m, rng, name, count, leaves):
    law, mean = _pick(rng, _CONTINUOUS[:3] + _DISCRETE[:2]), _formula(rng, leaves, 1)
    for i in range(count):
        m[f"{name}_{i}"] = law(mean(i) + rng.normal(size=(1 + i % 4, 3)) @ m.slopes, m.scale)
    return lambda i: np.mean(m[f"{name}_{i}"])


def _chains(m, rng, name, count, leaves):
    law, drive = _pick(rng, _CONTINUOUS + _DISCRETE), _formula(rng, leaves, rng.integers(2))
    binary, strands = _pick(rng, _BINARY), _pick(rng, [1, 1, 2, 4])
    for i in range(count):
        before = m[f"{name}_{i - strands}"] * 0.5 if i >= strands else 0.3
        m[f"{name}_{i}"] = law(binary(before, drive(i)), m.scale)
    return lambda i: m[f"{name}_{i}"] * 1.0


def _carried(m, rng, name, count, leaves):
    binary, drive, states = _pick(rng, _BINARY), _formula(rng, leaves, 1), [m.centre]
    for i in range(count):
        states.append(binary(states[-1], drive(i)))
    return lambda i: np.tanh(states[i + 1])


def _summed(m, rng, name, count, leaves):
    term, weights, total = _formula(rng, leaves, 1), rng.normal(size=(count, count)) / count, 0.0
    for i in range(count):
        total = total + term(i) * weights[i] if i % 7 else total - term(i)
    m[name] = total
    return lambda i: total[i]


def _gathered(m, rng, name, count, leaves):
    element, group = _formula(rng, leaves, rng.integers(2)), rng.integers(count, size=count)
    m[name] = np.stack([element(i) for i in range(count)])[group]
    return lambda i: m[name][i]


def _derived(m, rng, name, count, leaves):
    value = _formula(rng, leaves, 2)
    for i in range(count):
        m[f"{name}_{i}"] = value(i)
    return lambda i: m[f"{name}_{i}"]


_LOOPS = [_scalars, _scalars, _vectors, _ragged, _chains, _chains, _carried, _summed, _gathered, _derived]


def random_problem(seed):
    """A problem with some of its loops observed, and values for all its random variables."""
    count = 20 + seed % 5

    @cr.model
    def looped(m, x):
        rng = np.random.default_rng(seed)
        m.centre = cr.Normal(0, sd=1)
        m.scale = cr.LogNormal(0, sd=0.3)
        m.slopes = cr.Normal(0, sd=1, shape=3)
        leaves = [lambda i: m.centre, lambda i: x[i] * m.slopes[1], lambda i: m.slopes[i % 3] + x[i]]
        for name in "abc":
            leaves += [_pick(rng, _LOOPS)(m, rng, name, count, leaves)] * 3
        _pick(rng, [_scalars, _ragged])(m, rng, "y", count, leaves[-3:])

    rng = np.random.default_rng(seed)
    problem = looped(x=rng.normal(size=count))
    draws = problem.simulate(1, seed=seed)
    values = {name: draws[name][0] for name in draws if draws.variables[name].role == "random"}
    seen = ("y_", _pick(rng, ["a_", "b_", "y_", "y_"]))
    return problem.given(**{name: values[name] for name in values if name.startswith(seen)}), values, draws
