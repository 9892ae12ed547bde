"""Every check that applies to a distribution, on every row of the table."""

import numpy as np
import pytest
from distribution_table import CONTINUOUS, DISCRETE, IMPROPER, MULTIVARIATE, PROPER, ROWS, UNIVARIATE
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from credent import distributions
from credent.errors import ModelError
from credent.graph import Node, data, variable
from credent.graph.derivative import gradient
from credent.graph.evaluate import evaluate, evaluate_once

# Of a few hundred tests of draws, a correct library fails one for about one seed in five thousand.
SIGNIFICANCE = 1e-6
STANDARD_ERRORS = 5.0
DRAWS = 20_000
LEVELS = np.array([1e-6, 0.02, 0.3, 0.5, 0.81, 0.9999])


def on(rows):
    return pytest.mark.parametrize("row", rows, ids=[row.name for row in rows])


def one_spelling(rows):
    """For slow checks that do not depend on how a family was spelled."""
    first_of_kind = {}
    for row in rows:
        distribution = row.distribution()
        first_of_kind.setdefault((type(distribution), distribution.support.discrete), row)
    return list(first_of_kind.values())


def has_coordinates(row):
    return not (row.distribution().support.discrete or row.distribution().has_point_masses)


def differences(output, values, wanted, step=1e-5):
    """Derivatives by five points, with a first axis that runs over the elements of `wanted`."""
    at = values[wanted]
    shifts = step * np.multiply.outer([-2, -1, 1, 2], np.eye(at.size)).reshape(-1, *at.shape)
    fixed = {node: value[None] for node, value in values.items()}
    (outputs,) = evaluate([output], fixed | {wanted: at + shifts})
    outputs = np.broadcast_to(outputs, (len(shifts), *output.shape)).reshape(4, at.size, -1)
    return np.tensordot([1, -8, 8, -1], outputs, 1) / (12 * step)


def assert_gradients(output, values):
    for wanted, found in zip(values, gradient(output, list(values)), strict=True):
        expected = differences(output, values, wanted).sum(axis=-1)
        assert_allclose(
            evaluate_once(found, values).ravel(), expected, rtol=1e-6, atol=1e-6, err_msg=wanted.attr
        )


def masses_of(row):
    """The values of a discrete row that hold all but a negligible mass, and the reference's masses."""
    values = np.union1d(np.arange(-5, 300), row.points)
    masses = np.exp(row.expected(values))
    return values[masses > 0], masses[masses > 0]


def integral(function, lower, upper):
    """Over 400 Gauss-Legendre panels."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    edges = np.linspace(lower, upper, 401)
    half = 0.5 * (edges[1] - edges[0])
    return half * np.sum(function((edges[:-1, None] + half * (nodes + 1)).ravel()).reshape(-1, 12) * weights)


def assert_draws_follow(distribution, draws):
    assert distribution.support.contains(data(draws)).value.all()
    if not distribution.support.discrete:
        assert stats.kstest(draws, distribution.cdf, method="asymp").pvalue > SIGNIFICANCE
        return
    # Bins that end at quantiles, so that none expects too few draws for the chi-square test.
    ends = np.unique(distribution.quantile(np.linspace(0.02, 0.98, 25)))
    expected = len(draws) * np.diff([0, *distribution.cdf(ends), 1])
    found = np.bincount(np.searchsorted(ends, draws), minlength=len(expected))
    if (is_possible := expected > 1e-9).sum() > 1:
        assert stats.chisquare(found[is_possible], expected[is_possible]).pvalue > SIGNIFICANCE


def assert_mean(samples, expected):
    error = samples.std(axis=0) / np.sqrt(len(samples))
    assert np.all(np.abs(samples.mean(axis=0) - expected) <= STANDARD_ERRORS * error + 1e-12)


def test_the_table_has_every_class():
    covered = {type(row.distribution()).__name__ for row in ROWS}
    assert covered == set(distributions.__all__) - {"Distribution"}


@on(ROWS)
def test_density_matches_the_reference(row):
    expected = row.expected(row.points)
    assert_allclose(row.distribution().logpdf(row.points), expected, rtol=1e-10, atol=1e-12)
    single = row.distribution().logpdf(row.points[0])
    assert isinstance(single, float) and single == pytest.approx(expected[0], rel=1e-10)


@on(ROWS)
def test_density_is_the_same_with_random_parameters_and_values(row):
    distribution, values = row.symbolic()
    points, expected = np.array(row.points), row.expected(row.points)
    x = variable("x", points.shape)
    for at in (x, data(points)):
        assert_allclose(
            evaluate_once(distribution.logpdf(at), values | {x: points}), expected, rtol=1e-10, atol=1e-12
        )
    # One value at a time takes the forms that are meant for a parameter in every row.
    alone = [evaluate_once(distribution.log_kernel(data(point)), values) for point in points]
    assert_allclose(alone, expected, rtol=1e-10, atol=1e-12)


@on(ROWS)
def test_outside_the_support_and_at_nan(row):
    distribution, values = row.symbolic()
    assert_array_equal(row.distribution().logpdf(row.outside), -np.inf)
    x = variable("x", np.shape(row.outside))
    assert_array_equal(
        evaluate_once(distribution.log_density(x), values | {x: np.array(row.outside)}), -np.inf
    )
    assert np.isnan(row.distribution().logpdf(np.multiply(row.points, np.nan))).all()


@on([row for row in ROWS if row.invalid])
def test_invalid_parameters_are_errors_when_known_and_impossible_when_random(row):
    distribution, values = row.symbolic()
    density = distribution.log_density(data(np.array(row.points)))
    for change in row.invalid:
        with pytest.raises(ModelError, match="must be"):
            row.build(**row.parameters | change)
        changed = {node: np.array(change.get(node.attr, value)) for node, value in values.items()}
        assert_array_equal(evaluate_once(density, changed), -np.inf, err_msg=str(change))


@on(ROWS)
def test_gradients_of_the_density(row):
    distribution, values = row.symbolic()
    points = np.array(row.points, float)
    assert_gradients(distribution.log_kernel(data(points)), values)
    assert_gradients(distribution.log_kernel(data(points[1])), values)
    if has_coordinates(row):
        x = variable("x", points.shape)
        assert_gradients(distribution.log_kernel(x), values | {x: points})


@on(UNIVARIATE)
def test_gradients_of_the_tails(row):
    distribution, values = row.symbolic()
    points = np.array(row.points, float)
    inside = points[row.distribution().logsf(points) > -np.inf]
    for tail in (distribution.logcdf, distribution.logsf):
        assert_gradients(tail(data(inside)), values)


@on([row for row in CONTINUOUS if "Mixture" not in row.name])
def test_gradients_of_quantiles(row):
    distribution, values = row.symbolic()
    level, levels = variable("level", (3,)), np.array([0.1, 0.5, 0.8])
    assert_gradients(distribution.quantile(data(levels)), values)
    (slope,) = gradient(distribution.quantile(level), [level])
    expected = np.exp(-row.expected(row.distribution().quantile(levels)))
    assert_allclose(evaluate_once(slope, values | {level: levels}), expected, rtol=1e-9)


@on(CONTINUOUS)
def test_continuous_tails_integrate_the_reference_density(row):
    distribution = row.distribution()
    quantiles = distribution.quantile(LEVELS)
    assert_allclose(distribution.cdf(quantiles), LEVELS, rtol=1e-9, atol=1e-12)
    assert_allclose(np.exp(distribution.logsf(quantiles)), 1 - LEVELS, rtol=1e-9)
    for start in (1, 2, 3):
        mass = integral(lambda x: np.exp(row.expected(x)), quantiles[start], quantiles[start + 1])
        assert mass == pytest.approx(LEVELS[start + 1] - LEVELS[start], rel=1e-9)


@on(DISCRETE)
def test_discrete_tails_sum_the_reference_masses(row):
    distribution, (values, masses) = row.distribution(), masses_of(row)
    below, above = np.cumsum(masses)[:25], np.append(np.cumsum(masses[::-1])[-2::-1], 0)[:25]
    for x in (values[:25], values[:25] + 0.25):
        assert_allclose(distribution.cdf(x), below, rtol=1e-11)
        assert_allclose(np.exp(distribution.logsf(x)), above, rtol=1e-11)
    clear = values[:25][above > 1e-6]
    assert_array_equal(distribution.quantile(distribution.cdf(clear)), clear)
    assert_array_equal(distribution.quantile(distribution.cdf(clear) + 1e-9), values[1 : len(clear) + 1])
    listed = distribution.support.enumerate()
    assert listed is None if len(values) > 100 else np.array_equal(listed, values)


@on(UNIVARIATE)
def test_tails_at_the_ends(row):
    distribution = row.distribution()
    assert_array_equal(distribution.cdf([-np.inf, np.inf, np.nan]), [0, 1, np.nan])
    assert_array_equal(distribution.logsf([-np.inf, np.inf, np.nan]), [0, -np.inf, np.nan])
    lower, upper = distribution.support.ends()
    assert_array_equal(distribution.quantile([0, 1, np.nan]), [lower.value, upper.value, np.nan])


@on(UNIVARIATE)
def test_moments_match_the_reference(row):
    distribution = row.distribution()
    if distribution.support.discrete:
        values, masses = masses_of(row)
        mean = masses @ values
        variance = masses @ (values - mean) ** 2
    elif "Cauchy" in row.name:
        assert not np.isfinite([distribution.mean(), distribution.var()]).any()
        return
    else:
        mean, variance = moments_by_integrating(distribution, lambda x: np.exp(row.expected(x)))
    assert_allclose([distribution.mean(), distribution.var()], [mean, variance], rtol=1e-7)


def moments_by_integrating(distribution, density):
    support = distribution.support
    ends = np.sort(
        support.unconstrain(data(distribution.quantile([1e-15, 0.5, 1 - 1e-15]))).value.clip(-60, 60)
    )

    def expectation(function):
        def integrand(free):
            x, log_jacobian = support.constrain(data(free))
            return function(x.value) * density(x.value) * np.exp(log_jacobian.value)

        # Split at the median, where a density may have a corner.
        return integral(integrand, *ends[:2]) + integral(integrand, *ends[1:])

    assert expectation(np.ones_like) == pytest.approx(1, rel=1e-8)
    mean = expectation(lambda x: x)
    return mean, expectation(lambda x: (x - mean) ** 2)


@on(UNIVARIATE)
def test_draws_follow_the_cdf(row):
    distribution = row.distribution()
    draws = distribution.sample(DRAWS, seed=1)
    assert draws.shape == (DRAWS,)
    assert draws.dtype == (np.int64 if distribution.support.kind == "int" else float)
    assert_draws_follow(distribution, draws)


@on([row for row in MULTIVARIATE if has_coordinates(row)])
def test_vector_draws_follow_the_density(row):
    """Stein's identity: for the score s of the coordinates u, E[s] = 0 and E[u s'] = -I."""
    distribution = row.distribution()
    draws = data(distribution.sample(DRAWS, seed=1))
    assert distribution.support.contains(draws).value.all()
    coordinates = distribution.support.unconstrain(draws).value
    free = variable("free", coordinates.shape)
    x, log_jacobian = distribution.support.constrain(free)
    (score,) = gradient(distribution.log_kernel(x).sum() + log_jacobian.sum(), [free])
    scores = evaluate_once(score, {free: coordinates})
    assert_mean(scores, 0)
    assert_mean(coordinates[:, :, None] * scores[:, None, :], -np.eye(coordinates.shape[1]))


@on([row for row in MULTIVARIATE if "Ordered" not in row.name])
def test_vector_moments_match_the_draws(row):
    distribution = row.distribution()
    draws = distribution.sample(DRAWS, seed=1)
    assert_mean(draws, distribution.mean())
    assert_mean((draws - distribution.mean()) ** 2, distribution.var())


@on(PROPER)
def test_parameters_with_a_leading_axis_of_draws(row):
    distribution, values = row.symbolic()

    def repeated(node, rank):
        assert rank == node.ndim
        return data(np.repeat(evaluate_once(node, values)[None], 50, axis=0)[:, None])

    mapped = distribution.map(repeated)
    mapped.check()
    assert mapped.batch()[0] == (50, 1) and all(node.is_data for node in mapped.nodes())
    draws = mapped.draw(np.random.default_rng(1), (50, 4))
    assert draws.shape == (50, 4, *distribution.event()[0])
    assert_allclose(mapped.logpdf(draws), row.distribution().logpdf(draws), rtol=1e-10, atol=1e-12)


@on(PROPER)
def test_one_draw_no_draws_and_the_same_seed(row):
    distribution, event = row.distribution(), np.shape(row.points[0])
    assert np.shape(distribution.sample(seed=3)) == event
    assert distribution.sample(0).shape == (0, *event)
    assert_array_equal(distribution.sample(5, seed=3), distribution.sample(5, seed=3))


@on(IMPROPER)
def test_improper_distributions_refuse_to_draw(row):
    distribution = row.distribution()
    assert not distribution.is_proper
    for call in (lambda: distribution.sample(3), distribution.mean, lambda: distribution.cdf(1.0)):
        with pytest.raises(ModelError, match="improper"):
            call()


@on(PROPER)
def test_the_typical_point_is_in_the_bulk(row):
    distribution, values = row.symbolic()
    point = evaluate_once(distribution.typical(), values)
    densities = row.distribution().logpdf(row.distribution().sample(500, seed=1))
    assert row.distribution().logpdf(point) >= np.quantile(densities, 0.01) - 1e-12


@on([row for row in ROWS if has_coordinates(row)])
def test_transforms_round_trip_with_the_right_jacobian(row):
    distribution, values = row.symbolic()
    support, points = distribution.support, np.array(row.points)
    coordinates = evaluate_once(support.unconstrain(data(points)), values)
    assert coordinates.shape == support.free_shape(points.shape)
    free = variable("free", coordinates.shape)
    x, log_jacobian = support.constrain(free)
    at = values | {free: coordinates}
    assert_allclose(evaluate_once(x, at), points, rtol=1e-12, atol=1e-14)
    # A density is over the elements that fix the rest: a lower triangle, or all of a simplex but the last.
    if len(distribution.event()[0]) == 2:
        below = np.tril_indices(x.shape[-1], -1 if isinstance(distribution, distributions.LKJ) else 0)
        x = x[:, below[0], below[1]]
    expected = np.linalg.slogdet(differences(x[..., : coordinates.shape[-1]], at, free))[1]
    assert evaluate_once(log_jacobian, at).sum() == pytest.approx(expected, abs=1e-7)


@on(one_spelling(UNIVARIATE))
@pytest.mark.parametrize("levels", [(0.3, 0.8), (None, 0.04), (0.97, None)], ids=["middle", "low", "high"])
def test_truncation_is_conditioning(row, levels):
    base = row.distribution()
    lower, upper = (None if np.isnan(bound) else bound for bound in base.quantile(np.array(levels, float)))
    truncated = base.truncated(lower=lower, upper=upper)
    kept = (1.0 if upper is None else base.cdf(upper)) - (0.0 if lower is None else base.cdf(lower))
    if base.support.discrete and lower is not None:
        kept += np.exp(base.logpdf(lower))
    draws = truncated.sample(2000, seed=1)
    assert_draws_follow(truncated, draws)
    assert_allclose(
        truncated.logpdf(draws[:20]), row.expected(draws[:20]) - np.log(kept), rtol=1e-9, atol=1e-10
    )
    assert np.isfinite(truncated.logpdf(truncated.typical().value))
    if "Cauchy" not in row.name or None not in levels:
        assert_mean(draws, truncated.mean())


@on(ROWS)
def test_repr_names_the_family_and_graph_values_stay_in_the_graph(row):
    distribution, values = row.symbolic()
    assert "(" in repr(distribution) and "graph value" not in repr(distribution) + repr(row.distribution())
    assert isinstance(distribution.logpdf(row.points), Node) == bool(values)
