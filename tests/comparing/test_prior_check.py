import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import MOST_ERRORS
from scipy import stats

import credent as cr
from credent.comparing.sensitivity import CONFLICT, RULED_OUT, WEAK


def coin(prior, heads, tosses, **options):
    @cr.model
    def tossing(m):
        m.bias = prior
        m.heads = cr.Binomial(tosses, m.bias)

    return tossing().given(heads=heads).fit(seed=1, **options)


def measured(prior, readings, **options):
    @cr.model
    def measuring(m):
        m.mu = prior
        m.y = cr.Normal(m.mu, sd=1)

    return measuring().given(y=readings).fit(seed=1, **options)


def diagnoses(post, *names):
    return {name: found for name, found in post.prior_check(*names).table["diagnosis"].items() if found}


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-5, 5), st.floats(0.1, 10))
def test_shift_and_share_match_the_normal_closed_form(reading, sd):
    row = measured(cr.Normal(0, sd=sd), reading).prior_check().table.loc["mu"]
    share = 1 / (1 + sd**2)
    shift = -share * reading * np.sqrt(1 - share)
    assert abs(row["shift"] - shift) < MOST_ERRORS * row["error"]
    assert abs(row["share"] - share) < MOST_ERRORS * row["error"]


@pytest.mark.parametrize(
    ("prior", "readings", "expected"),
    [
        (cr.Normal(0, sd=10), [2.0] * 5, {}),
        (cr.Flat(), [2.0], {}),
        (cr.Normal(0, sd=1), [8.0] * 3, {"mu": CONFLICT}),
        (cr.Normal(0, sd=0.2), [9.0], {"mu": CONFLICT}),
        (cr.Normal(0, sd=0.3), [0.5], {"mu": WEAK}),
        (cr.Uniform(4.5, 5.5), [6.5532], {"mu": WEAK}),
        # A heavy tail gives way to the data, so the answer does not depend on it.
        (cr.Cauchy(0, scale=1), [50.0] * 5, {}),
        (cr.HalfNormal(sd=5), [0.0] * 20, {}),
        (cr.HalfNormal(sd=5), [-2.0] * 20, {"mu": RULED_OUT}),
        (cr.Gamma(3, rate=1), [-2.0] * 20, {"mu": RULED_OUT}),
        (cr.DiscreteUniform(0, 10), [14.0] * 3, {"mu": RULED_OUT}),
        (cr.DiscreteUniform(0, 10), [10.2] * 9, {}),
    ],
)
def test_each_kind_of_dependence_is_told_apart(prior, readings, expected):
    assert diagnoses(measured(prior, readings)) == expected


@pytest.mark.parametrize("prior", [cr.Uniform(0, 0.5), cr.Beta(1, 3).truncated(upper=0.5)])
@pytest.mark.parametrize("tosses", [100, 10_000])
def test_a_coin_prior_with_no_weight_above_a_half_never_learns(prior, tosses):
    post = coin(prior, 0.7 * tosses, tosses)
    check = post.prior_check()
    assert post.interval("bias")[1] <= 0.5
    assert not check.ok
    assert "no weight above 0.5" in str(check)
    assert float(check.problems[0].split("near ")[1].split(". ")[0]) == pytest.approx(0.7, abs=0.02)


@pytest.mark.parametrize("prior", [cr.Beta(1, 1), cr.Beta(1, 3), cr.Beta(20, 20)])
def test_open_coin_priors_converge_on_the_likelihood(prior):
    gaps = []
    for tosses in (10, 100, 10_000):
        post = coin(prior, 0.7 * tosses, tosses)
        confidence = stats.binomtest(round(0.7 * tosses), tosses).proportion_ci(method="wilson")
        gaps.append(np.abs(np.subtract(post.interval("bias"), confidence)).max())
    assert gaps == sorted(gaps, reverse=True) and gaps[-1] < 0.001
    assert post.prior_check().ok


def test_few_tosses_leave_a_firm_prior_in_charge():
    assert diagnoses(coin(cr.Beta(20, 20), 7, 10)) == {"bias": WEAK}


def test_a_bound_that_few_tosses_lean_on_is_named():
    post = coin(cr.Uniform(0, 0.5), 14, 20)
    assert diagnoses(post) == {"bias": WEAK}
    assert "holds the answer back" in str(post.prior_check())


def test_the_ends_of_a_probability_are_no_fault_of_the_prior():
    assert coin(cr.Beta(1, 1), 0, 1000).prior_check().ok
    assert coin(cr.Uniform(0, 1), 1000, 1000).prior_check().ok


def test_a_few_candidate_values_can_rule_out_the_data():
    prior = cr.Finite({0.4: 0.2, 0.5: 0.6, 0.6: 0.2})
    assert diagnoses(coin(prior, 90, 100)) == {"bias": RULED_OUT}
    assert RULED_OUT not in diagnoses(coin(prior, 7, 10)).values()


def grouped(spread, tau_prior, centred=True):
    @cr.model
    def groups(m, g):
        m.mu = cr.Normal(0, sd=10)
        m.tau = tau_prior
        if centred:
            m.a = cr.Normal(m.mu, sd=m.tau, over=g)
        else:
            m.z = cr.Normal(0, sd=1, over=g)
            m.a = m.mu + m.tau * m.z
        m.sigma = cr.HalfNormal(sd=5)
        m.y = cr.Normal(m.a[g], sd=m.sigma)

    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    return groups(g=g).given(y=rng.normal(rng.normal(1, spread, 30)[g], 1)).fit(seed=1)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("spread", [0.0, 1.0])
def test_group_effects_and_a_variance_near_zero_raise_no_alarm(spread, centred):
    check = grouped(spread, cr.HalfNormal(sd=2), centred).prior_check()
    assert check.ok, check
    assert set(check.table["prior"]) <= {"mu", "tau", "sigma"}
    assert len(check.table) == 33 and "23 less sensitive" in str(check)


def test_a_cap_on_the_spread_of_groups_is_found():
    assert diagnoses(grouped(3.0, cr.Uniform(0, 1)), "tau", "mu") == {"tau": RULED_OUT}


def test_a_bound_is_found_when_another_variable_must_move_too():
    @cr.model
    def line(m, year):
        m.a = cr.Normal(0, sd=10_000)
        m.b = cr.HalfNormal(sd=1)
        m.y = cr.Normal(m.a + m.b * year, sd=1)

    year = np.arange(2000.0, 2020.0)
    assert diagnoses(line(year=year).given(y=-0.3 * (year - 2010)).fit(seed=1)) == {"b": RULED_OUT}


def test_a_conflict_is_traced_to_its_prior_through_elements_and_derived_quantities():
    @cr.model
    def pair(m):
        m.wide = cr.Normal(0, sd=100)
        m.b = cr.MultivariateNormal(np.zeros(2), cov=np.eye(2))
        m.unused = cr.HalfCauchy(scale=1)
        m.doubled = 2 * m.b[1]
        m.x = cr.Normal(m.wide, sd=1)
        m.y = cr.Normal(m.b, sd=np.array([0.1, 1.0]))

    post = pair().given(x=3.0, y=[0.3, 7.0]).fit(seed=1)
    assert diagnoses(post) == {"b[1]": CONFLICT, "doubled": CONFLICT, "unused": WEAK}
    assert post.prior_check("doubled").table.loc["doubled", "prior"] == "b"
    assert post.prior_check("wide").ok


def test_a_label_that_indexes_an_array_is_not_slid_off_its_end():
    @cr.model
    def choice(m):
        m.k = cr.DiscreteUniform(0, 2)
        m.y = cr.Normal(cr.constant([0.0, 1.0, 2.0])[m.k], sd=1)

    assert choice().given(y=[9.0] * 5).fit(seed=1).prior_check().ok


def test_what_cannot_be_checked_says_why():
    post = coin(cr.Beta(2, 2), 7, 10)
    with pytest.raises(cr.UnknownNameError, match="Did you mean 'bias'"):
        post.prior_check("bais")
    with pytest.raises(cr.ModelError, match="'heads' is known"):
        post.prior_check("heads")
    with pytest.raises(cr.ModelError, match="at least 200 draws"):
        coin(cr.Beta(2, 2), 7, 10, draws=10).prior_check()
    with pytest.raises(cr.FitError, match="point estimate"):
        coin(cr.Beta(2, 2), 7, 10, method="map").prior_check()
