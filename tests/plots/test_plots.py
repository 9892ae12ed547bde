"""What plots draw, read back from the figure and compared with closed forms."""

import numpy as np
import pytest
from matplotlib import pyplot
from scipy import stats

import credent as cr

X = np.linspace(0, 1, 21)
Y = 6 * X + 2 + 2 * np.random.default_rng(1).normal(size=21)
DESIGN = np.column_stack([X, np.ones(21)])
COVARIANCE = np.linalg.inv(DESIGN.T @ DESIGN / 4 + np.eye(2) / 9)
MEAN = COVARIANCE @ DESIGN.T @ Y / 4


@cr.model
def line(m, x):
    m.a = cr.Normal(0, sd=3)
    m.b = cr.Normal(0, sd=3)
    m.y = cr.Normal(m.a * x + m.b, sd=2)


@cr.model
def coin(m, prior):
    m.p = prior()
    m.heads = cr.Binomial(100, m.p)


@cr.model
def grouped(m, x, group):
    m.a = cr.Normal(0, sd=5, over=group)
    m.b = cr.Normal(0, sd=5)
    m.y = cr.Normal(m.a[group] + m.b * x, sd=1)


@pytest.fixture(autouse=True)
def closing_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def post():
    return line(x=X).given(y=Y).fit(seed=1)


def curve(axes, label):
    (found,) = [each for each in axes.lines if each.get_label() == label]
    return found.get_data()


def band(axes, label, x):
    (found,) = [each for each in axes.collections if each.get_label() == label]
    corners = found.get_paths()[0].vertices
    ends = corners[corners[:, 0] == x, 1]
    return ends.min(), ends.max()


def fit_groups(count):
    group = np.repeat([f"g{at:03}" for at in range(count)], 4)
    x = np.tile([0.0, 1, 2, 3], count)
    return (
        grouped(x=x, group=group)
        .given(y=np.repeat(np.linspace(-5, 5, count), 4) + 2 * x)
        .fit(seed=1, draws=250)
    )


def test_prior_likelihood_and_posterior_of_a_coin():
    (axes,) = coin(prior=lambda: cr.Beta(1, 3)).given(heads=70).fit(seed=1).plot().axes
    x, posterior = curve(axes, "posterior")
    assert posterior == pytest.approx(stats.beta(71, 33).pdf(x))
    assert curve(axes, "prior")[1] == pytest.approx(stats.beta(1, 3).pdf(x))
    likelihood = stats.beta(71, 31).pdf(x)
    assert curve(axes, "likelihood")[1] == pytest.approx(likelihood * posterior.max() / likelihood.max())


def test_the_likelihood_is_shown_where_the_prior_rules_it_out():
    (axes,) = coin(prior=lambda: cr.Uniform(0, 0.5)).given(heads=70).fit(seed=1).plot("density").axes
    x, likelihood = curve(axes, "likelihood")
    assert x[likelihood.argmax()] == pytest.approx(0.7, abs=0.005)
    assert not curve(axes, "posterior")[1][x > 0.5].any()


def test_the_likelihood_of_one_unknown_has_the_others_integrated_out(post):
    x, drawn = curve(post.plot("density", "a").axes[0], "likelihood")
    exact = np.array([stats.multivariate_normal(a * X, 4 * np.eye(21) + 9).pdf(Y) for a in x])
    assert drawn / drawn.max() == pytest.approx(exact / exact.max())


def test_a_density_from_draws_holds_up_at_a_bound():
    @cr.model
    def model(m):
        m.z = cr.Normal(0, sd=2**0.5)
        m.size = np.abs(m.z)
        m.y = cr.Normal(m.z, sd=2**0.5)

    x, density = curve(model().given(y=0).fit(seed=1, draws=5000).plot("size").axes[0], "posterior")
    assert density[x > 0.01] == pytest.approx(stats.halfnorm.pdf(x[x > 0.01]), abs=0.05)
    assert not density[x < 0].any()


def test_a_discrete_unknown_has_bars():
    problem = coin(prior=lambda: cr.Finite({0.4: 0.2, 0.5: 0.6, 0.6: 0.2})).given(heads=55)
    prior, posterior = problem.fit(seed=1).plot().axes[0].containers
    weights = np.array([0.2, 0.6, 0.2]) * stats.binom.pmf(55, 100, [0.4, 0.5, 0.6])
    assert prior.datavalues == pytest.approx([0.2, 0.6, 0.2])
    assert posterior.datavalues == pytest.approx(weights / weights.sum())


@pytest.mark.parametrize("x", [0.0, 1.0])
def test_the_bands_of_a_line(post, x):
    (axes,) = post.plot(kind="fit", prob=0.8).axes
    mean, variance = MEAN @ [x, 1], np.array([x, 1]) @ COVARIANCE @ [x, 1]
    for label, sd in (("mean, 80% interval", variance**0.5), ("80% of new data", (variance + 4) ** 0.5)):
        # From at least 200 draws, a 10% quantile has a standard error of 0.12 sd.
        assert band(axes, label, x) == pytest.approx(stats.norm.interval(0.8, mean, sd), abs=4 * 0.12 * sd)
    assert np.array_equal(axes.lines[0].get_data(), [X, Y])


def test_each_line_is_a_draw(post):
    lines = post.plot("lines").axes[0].lines[2:]
    slopes = np.array([np.polyfit(*each.get_data(), 1)[0] for each in lines])
    assert len(lines) == 60 and np.abs(slopes[:, None] - post["a"].ravel()).min(axis=1).max() < 1e-9


def test_a_curve_averages_over_groups_or_has_one_for_each():
    post = fit_groups(3)
    each = [line.get_ydata()[0] for line in post.plot("fit").axes[0].lines[1::2]]
    overall = post.plot(x="x", by=False).axes[0].lines[1].get_ydata()[0]
    assert each == pytest.approx(post.mean("a"), abs=0.15) and overall == pytest.approx(
        np.mean(each), abs=0.1
    )


def test_a_recurrence_is_drawn_at_its_own_rows():
    @cr.model
    def filling(m, rain):
        m.gain = cr.Normal(0, sd=10)
        m.y = cr.Normal(m.gain * np.cumsum(rain), sd=0.01)

    rain = np.array([3.0, 1, 2, 5, 4])
    x, fitted = (
        filling(rain=rain).given(y=np.cumsum(rain)).fit(seed=1).plot("fit").axes[0].lines[1].get_data()
    )
    assert list(x) == [1, 2, 3, 4, 5] and fitted == pytest.approx([4, 6, 3, 15, 11], abs=0.01)


def test_a_censored_response_has_its_median_drawn():
    @cr.model
    def tobit(m, x):
        m.b = cr.Normal(0, sd=3)
        m.y = cr.Normal(m.b * (x - 0.5), sd=0.1).censored(lower=0)

    (axes,) = tobit(x=X).given(y=np.maximum(0, 4 * X - 2)).fit(seed=1).plot("fit").axes
    assert band(axes, "median, 95% interval", 0.0) == (0, 0)


@pytest.mark.parametrize("count", [3, 12, 100])
def test_a_forest_puts_each_label_beside_its_estimate(count):
    post = fit_groups(count)
    (axes,) = post.plot("a", kind="forest").axes
    centres, rows = axes.lines[0].get_data()
    means = dict(zip(post.labels("a"), post["a"].mean(axis=(0, 1)), strict=True))
    assert len(rows) == count and len(axes.get_yticks()) == min(count, 15)
    for row, label in zip(axes.get_yticks(), axes.get_yticklabels(), strict=True):
        assert centres[int(row)] == pytest.approx(means[label.get_text()])


def test_traces_and_predictive_checks_show_the_draws_and_the_data(post):
    assert np.array_equal([each.get_ydata() for each in post.plot("trace", "b").axes[0].lines], post["b"])
    assert post.plot("ppc").axes[0].containers[0].datavalues.sum() == len(Y)


def test_names_may_be_lists_or_single_elements():
    figure = fit_groups(3).plot(["b", "a[g001]"])
    assert [axes.get_title() for axes in figure.axes] == ["b", "a[g001]"]


def test_a_point_estimate_shows_standard_errors():
    best = line(x=X).given(y=Y).fit(method="map", seed=1)
    (low, _), (high, _) = best.plot().axes[0].collections[0].get_segments()[0]
    assert (low, high) == pytest.approx(stats.norm.interval(0.95, MEAN[0], COVARIANCE[0, 0] ** 0.5), rel=1e-4)
    with pytest.raises(cr.ModelError, match="point estimate"):
        best.plot("trace")


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["c"], {}, "no variable named 'c'"),
        (["y"], {}, "'y' is observed"),
        ([], {"kind": "forrest"}, "Did you mean 'forest'"),
        (["a"], {"kind": "predictive"}, "no observed variable named 'a'"),
        ([], {"x": "z"}, "no input along the rows of 'y' named 'z'"),
        ([], {"kind": "trace", "x": "x"}, "do not apply"),
        ([], {"by": "x"}, "'x' has 21 values"),
        ([], {"prob": 95}, "between 0 and 1"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure_open(post, names, options, message):
    with pytest.raises(cr.CredentError, match=message):
        post.plot(*names, **options)
    assert not pyplot.get_fignums()


def test_a_formula_is_drawn_in_the_columns_of_its_table():
    dose = np.linspace(1, 50, 30)
    table = {"dose": dose, "y": 3 * np.log(dose) + 0.05 * np.random.default_rng(1).normal(size=30)}
    (axes,) = cr.regress("y ~ log(dose)", table, seed=1).plot("fit").axes
    x, fitted = axes.lines[1].get_data()
    assert axes.get_xlabel() == "dose" and fitted == pytest.approx(3 * np.log(x), abs=0.1)


def test_the_curves_of_categories_add_up_to_one():
    table = {"x": X, "grade": np.digitize(Y, [4, 6])}
    (axes,) = cr.regress("grade ~ x", table, "ordinal", seed=1).plot("fit").axes
    assert sum(each.get_ydata() for each in axes.lines[1::2]) == pytest.approx(1.0)


def test_a_discrete_unknown_with_many_values_has_a_curve_of_probabilities():
    @cr.model
    def model(m):
        m.n = cr.Poisson(500)
        m.seen = cr.Binomial(m.n, 0.3)

    x, drawn = curve(model().given(seen=150).fit(seed=1).plot().axes[0], "posterior")
    exact = stats.poisson(350).pmf(x - 150)
    assert drawn == pytest.approx(exact, abs=0.15 * exact.max())
