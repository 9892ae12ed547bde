"""The models of the files in `released`. A change to what one computes would orphan its file."""

from pathlib import Path

import numpy as np

import credent as cr

RELEASED = Path(__file__).with_name("released")


def model_with(prior_sd=1.0, power=1, extra=False):
    """With its defaults, the model of posterior_v1.nc."""

    @cr.model
    def small(m, x, group, scale=1.0):
        m.a = cr.Normal(0, sd=prior_sd, over=group)
        m.b = cr.Normal(0, sd=1)
        m.centre = m.a[group] + m.b * (x - x.mean())
        m.effect = m.b**power
        m.y = cr.Normal(m.centre, sd=scale)
        if extra:
            m.more = 2 * m.b

    return small


@cr.model
def counts(m, shop, day):
    """Of exact_v1.nc, which is exact, was updated once and has a missing count."""
    m.rate = cr.Gamma(2, rate=1, over=shop)
    m.weekly = 7 * m.rate
    m.sold = cr.Poisson(m.rate[shop])


@cr.model
def line(m, x):
    """Of mode_v1.nc, which is a point estimate, and of partitioned_v1.nc."""
    m.level = cr.Normal(0, sd=10)
    m.slope = cr.Normal(0, sd=10)
    m.y = cr.Normal(m.level + m.slope * (x - x.mean()), sd=1)


@cr.model
def pair(m):
    """Of checkpoint_v1.db, whose fit was `PAIR.fit(**PAIR_OPTIONS)`."""
    m.a = cr.Cauchy(0, scale=1, shape=2)
    m.y = cr.Normal(np.sum(m.a), sd=1)


PAIR, PAIR_OPTIONS = pair().given(y=1.0), {"seed": 1, "chains": 1, "draws": 20, "repair": False}
