"""A small problem for each sampler that advances its chains in turns."""

import numpy as np

import credent as cr


@cr.model
def visits(m, clinic):
    m.mu = cr.Normal(0, sd=2)
    m.tau = cr.HalfNormal(sd=1)
    m.level = cr.Normal(m.mu, sd=m.tau, over=clinic)
    m.total = m.level.sum()
    m.count = cr.Poisson(np.exp(m.level[clinic]))


@cr.model
def herd(m):
    m.size = cr.Poisson(20.0)
    m.noise = cr.HalfNormal(sd=2)
    m.seen = cr.StudentT(4, m.size, scale=m.noise)


@cr.model
def funnel(m):
    m.tau = cr.HalfCauchy(scale=5)
    m.z = cr.Normal(0, sd=m.tau, shape=5)
    m.y = cr.Normal(m.z, sd=5)


@cr.model
def sparse(m):
    m.share = cr.Beta(2, 2)
    m.included = cr.Bernoulli(m.share, shape=3)
    m.lam = cr.HalfNormal(sd=1, shape=3)
    m.b = cr.Normal(0, sd=m.lam)
    m.y = cr.Poisson(log_rate=np.tri(3) @ (m.included * m.b))


COUNTS = [3, 5, 0, 1, 9, 7, 2, 4]
VISITS = visits(clinic=list("aabbccdd")).given(count=COUNTS)
CASES = {
    "nuts": (VISITS, {}),
    "nuts, retuned": (funnel().given(y=np.ones(5)), {"rewrite": False, "draws": 200}),
    "gibbs, thinned": (VISITS, {"method": "gibbs", "draws": 150}),
    "nuts+gibbs": (herd().given(seen=[17.0, 18.0, 19.0, 22.0]), {"draws": 300}),
    "jumps": (sparse().given(y=[3, 5, 1]), {"draws": 300}),
    "metropolis": (VISITS, {"method": "metropolis", "draws": 100, "repair": False}),
}


def fitted(case, **options):
    problem, own = CASES[case]
    return problem.fit(**{"seed": 1, **own, **options})


def assert_same(post, other):
    """All that `post` holds is in `other`, to the last bit."""
    for name in post:
        np.testing.assert_array_equal(post[name], other[name])
    for name, values in other.sample_stats.items():
        np.testing.assert_array_equal(post.sample_stats[name], values)
    assert (repr(post.diagnostics), post.notes) == (repr(other.diagnostics), other.notes)
