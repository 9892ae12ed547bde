"""Checks are worth only what they can catch. Each bug is planted in code that ordinary fits run."""

import math
from dataclasses import replace

import pytest
from calibration_cases import CASES
from calibration_checks import faults_in

import credent as cr
from credent.compiler.program import Program
from credent.distributions.support import Interval
from credent.engines import gibbs_chains
from credent.fitting.methods import hastings
from credent.graph.node import data
from credent.planning.centring import Centred
from credent.planning.groups import Groups

FALSE_ALARM_RATE = 0.001
# A variance's relative error is about sqrt(2 / n), so seeing 1% takes about a million comparisons.
WIDE = 25_000


def drop_the_jacobian(patch):
    constrain = Interval.constrain
    patch.setattr(Interval, "constrain", lambda self, free: (constrain(self, free)[0], data(0.0)))


def drop_the_jacobian_of_centring(patch):
    initialise = Centred.__init__

    def without_it(self, *arguments):
        initialise(self, *arguments)
        self.log_jacobians = []

    patch.setattr(Centred, "__init__", without_it)


def invert_the_proposal_ratio(patch):
    patch.setattr(hastings, "Program", lambda inputs, outputs: Program(inputs, outputs[::-1]))


def widen_gaussian_draws(patch):
    spread = Groups.spread
    patch.setattr(Groups, "spread", lambda *arguments: [math.sqrt(1.01) * x for x in spread(*arguments)])


def rates(m):
    m.rate = cr.Gamma(2, rate=2, shape=30)
    m.y = cr.Bernoulli(logit=m.rate)


def share(m):
    m.share = cr.Beta(2, 2)
    m.y = cr.Bernoulli(m.share)


def effects(m):
    m.effect = cr.Normal(0, sd=1, shape=WIDE)
    m.y = cr.Normal(m.effect, sd=1)


def effects_with_one_reading(m):
    m.effect = cr.Normal(0, sd=1, shape=WIDE)
    m.utility = cr.Normal(m.effect[0], sd=1)
    m.y = cr.Bernoulli(logit=m.utility)


def like(name, model, **options):
    return replace(CASES[name], model=model, inputs={}, options=CASES[name].options | options)


# The bug, the check, its scale, and one of the faults that it must name.
PLANTED = {
    "jacobian, by Geweke": (drop_the_jacobian, CASES["nuts"].geweke, 1, ("rate", "biased")),
    "jacobian, by calibration": (
        drop_the_jacobian,
        like("nuts", rates).calibration,
        1.6,
        ("rate (level)", "biased"),
    ),
    "centring, by Geweke": (
        drop_the_jacobian_of_centring,
        CASES["centred_effects"].geweke,
        5,
        ("scale", "biased"),
    ),
    "ratio, by Geweke": (invert_the_proposal_ratio, CASES["hastings"].geweke, 1, ("rate", "biased")),
    "ratio, by calibration": (
        invert_the_proposal_ratio,
        like("hastings", share, proposal={"share": cr.Beta(1, 3)}).calibration,
        6,
        ("share", "biased"),
    ),
    "variance, by Geweke": (
        widen_gaussian_draws,
        like("gibbs_gaussian_groups", effects_with_one_reading, chains=1, draws=4).geweke,
        0.3,
        # Here the chain's end stands where the truth would, so it is the direct draws that look narrow.
        ("effect (spread)", "too narrow"),
    ),
    "variance, by calibration": (
        widen_gaussian_draws,
        like("known_scales", effects, chains=1, draws=15).calibration,
        12,
        ("effect (spread)", "too wide"),
    ),
}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", PLANTED)
def test_a_check_fails_with_the_bug_and_passes_without(name, seed, monkeypatch):
    # Geweke's chains start in the posterior, so a warm-up of the wide model would only cost time.
    monkeypatch.setattr(gibbs_chains, "_WARM_UP", 1)
    plant, check, scale, fault = PLANTED[name]
    assert not faults_in(check(scale, FALSE_ALARM_RATE, seed))
    plant(monkeypatch)
    assert fault in faults_in(check(scale, FALSE_ALARM_RATE, seed)).items()
