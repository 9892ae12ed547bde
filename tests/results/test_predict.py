"""Which draws a prediction keeps, which it makes afresh, and what it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import credent as cr

# These tests compare predictions with the draws that they come from, however well those have mixed.
pytestmark = pytest.mark.filterwarnings("ignore::credent.ConvergenceWarning")

RNG = np.random.default_rng(0)
SCHOOL = np.repeat(list("pqrstu"), 4)
TRAIN = {
    "x": RNG.normal(3, 2, 24),
    "school": SCHOOL,
    "district": np.repeat([10, 20, 30], 8),
    "wealth": np.repeat(RNG.normal(size=6), 4),
}
Y = RNG.normal(size=24) + np.repeat(RNG.normal(size=6), 4)
X = TRAIN["x"]


def fitted(problem, **observed):
    return problem.given(**observed).fit(seed=1, draws=500, repair=False)


def assert_independent_standard_normals(*scores):
    """Means, variances and covariances, each within 4.5 standard errors."""
    columns = np.column_stack([np.reshape(score, (2000, -1)) for score in scores])
    identity, error = np.eye(columns.shape[1]), 1 / np.sqrt(len(columns))
    assert np.abs(columns.mean(axis=0)).max() < 4.5 * error
    assert (np.abs(columns.T @ columns / len(columns) - identity) < 4.5 * error * np.sqrt(1 + identity)).all()


def column(draws, name):
    return draws[name][..., None]


@cr.model
def nested(m, x, school, district, wealth, shift=0.0):
    m.tau = cr.LogNormal(0, sd=0.5)
    m.b = cr.Normal(0, sd=1, shape=2)
    m.d = cr.Normal(0, sd=1, over=district)
    w = cr.per(school, wealth)
    m.s = cr.Normal(m.d[cr.per(school, district)] + m.b[0] * (w - w.mean()), sd=m.tau, over=school)
    m.z = (x - (x.mean() + shift)) / x.std()
    m.centre = m.s[school] + m.b[1] * m.z
    m.y = cr.Normal(m.centre, sd=1)


@pytest.fixture(scope="module")
def post():
    return fitted(nested(TRAIN), y=Y)


NEW = {
    "x": [0.0, 1.0, 2.0, 3.0, 4.0],
    "school": ["q", "a", "z", "a", "y"],
    "district": [10, 20, 5, 20, 5],
    "wealth": [TRAIN["wealth"][4], 1.0, -1.0, 1.0, 2.0],
}


def test_known_labels_keep_their_draws_and_new_ones_come_from_the_population(post):
    new = post.predict(NEW, seed=1)
    assert new.labels("s") == [*"pqrstu", "a", "y", "z"] and new.labels("d") == [10, 20, 30, 5]
    assert np.array_equal(new["s"][..., :6], post["s"]) and np.array_equal(new["d"][..., :3], post["d"])
    expected = new["d"][..., [1, 3, 3]] + post["b"][..., :1] * (np.array([1, 2, -1]) - TRAIN["wealth"].mean())
    scores = (new["s"][..., 6:] - expected) / column(post, "tau")
    assert_independent_standard_normals(scores, new["d"][..., 3], new["y"] - new["centre"])
    z = (np.array(NEW["x"]) - X.mean()) / X.std()
    np.testing.assert_allclose(new["centre"], new["s"][..., [1, 6, 8, 6, 7]] + post["b"][..., 1:] * z)


def test_columns_are_matched_by_name_in_any_table(post):
    expected, backwards = post.predict(NEW, seed=1)["y"], dict(reversed(NEW.items()))
    categorical = pd.DataFrame(backwards).astype({"school": "category", "district": float}).assign(y=0)
    for table in (backwards, pl.DataFrame(backwards), categorical):
        assert np.array_equal(post.predict(table, seed=1)["y"], expected)
    assert np.array_equal(post.predict(**NEW, seed=1)["y"], expected)


@pytest.mark.parametrize("rows", [0, 1, 2])
def test_any_number_of_rows(post, rows):
    assert post.predict({name: values[:rows] for name, values in NEW.items()})["y"].shape == (4, 500, rows)


def test_replicates_use_streams_of_their_own(post):
    def noise(draws):
        return (draws["y"] - post["centre"])[..., :2]

    first = post.predict(seed=1)
    assert np.array_equal(first["s"], post["s"]) and np.array_equal(first["y"], post.predict(seed=1)["y"])
    others = [post.predict(seed=2), post.predict(), post.predict()]
    assert_independent_standard_normals(*map(noise, [first, *others]), np.roll(noise(first), 1, axis=0))


def test_a_new_scalar_reaches_what_is_computed_from_summaries(post):
    np.testing.assert_allclose(post.predict(shift=2.0)["z"][0, 0], (X - X.mean() - 2) / X.std())
    np.testing.assert_allclose(post.predict(NEW, shift=2.0)["z"][0, 0], (NEW["x"] - X.mean() - 2) / X.std())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1.0]}, "needs the input 'school'"),
        ({"inputs": {name: NEW[name] for name in ("x", "school", "district")}}, "needs the input 'wealth'"),
        ({"inputs": {"X": [1.0]}}, "needs the input 'x'.*it has X"),
        ({"inputs": {"X": [1.0], "shift": 1.0}}, "needs the input 'x'"),
        ({"inputs": NEW, "x": 1.0}, "'x' was an array"),
        ({"inputs": NEW, "x": [1, 2, np.nan, 4, 5]}, "'x' has a missing value.*row 2"),
        ({"inputs": NEW, "district": list("abcbc")}, "'district' mix numbers and text"),
        ({"inputs": NEW, "wealth": [9, 1, -1, 1, 2]}, "label 'q' has 9.*in the fitted data"),
        ({"y": [1.0]}, "no input of nested named 'y'.*given="),
        ({"given": {"tau": 1.0}}, "evidence about the rest of the posterior.*do="),
        ({"given": {"centre": 1.0}}, "not a random variable"),
        ({"inputs": NEW, "given": {"y": np.zeros(5)}}, "evidence about 's'"),
        ({"do": {"taux": 1.0}}, "Did you mean 'tau'"),
    ],
)
def test_faulty_requests_are_refused(post, arguments, message):
    with pytest.raises(cr.CredentError, match=message):
        post.predict(**arguments)


def test_do_redraws_what_lies_downstream_and_keeps_the_rest(post):
    new = post.predict(do={"tau": 1e-9, "b": [0, 0]}, seed=1)
    assert np.array_equal(new["d"], post["d"])
    np.testing.assert_allclose(new["s"], post["d"].repeat(2, axis=-1), atol=1e-7)
    assert np.array_equal(post.predict(do={"z": 0}, seed=1)["centre"], post["s"].repeat(4, axis=-1))


SUMMARIES = [
    lambda x, new: new - x.sum() / len(x),
    lambda x, new: (new - np.median(x)) / np.ptp(x),
    lambda x, new: (new - x.min(0)) / (x.max(0) - x.min(0)),
    lambda x, new: new / x.ravel().std(),
    lambda x, new: new - x[None, :, 0].ravel().mean(),
    lambda x, new: new - x[0],
    lambda x, new: new - x[x[:, 0] > 0].mean(0),
    lambda x, new: new - np.quantile(x, [0.2, 0.8], axis=0)[1],
    lambda x, new: new @ np.linalg.inv(np.cov(x.T)),
    lambda x, new: np.digitize(new[:, 0], np.linspace(x.min(), x.max(), 3)),
    lambda x, new: x.mean() * np.ones(len(new)),
    lambda x, new: np.median(new, 1) + new.mean(axis=1),
    lambda x, new: np.quantile(new, [0.1, 0.5], axis=1)[0],
    lambda x, new: np.stack([0.0, *(new[at].sum() * new[at, 0] for at in range(len(new)))]),
]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("rows", [1, 3, 12])
def test_summaries_of_inputs_keep_their_training_values(rows):
    @cr.model
    def transformed(m, x):
        for at, summary in enumerate(SUMMARIES):
            m[f"z{at}"] = summary(x, x)
        m.y = cr.Normal(x[:, 0], sd=1)

    x, new = X.reshape(12, 2), np.random.default_rng(rows).normal(5, 1, (rows, 2))
    draws = fitted(transformed(x=x), y=Y[:12]).predict(x=new)
    for at, summary in enumerate(SUMMARIES):
        np.testing.assert_allclose(draws[f"z{at}"][0, 0], summary(x, new), err_msg=f"summary {at}")


def test_a_summary_needs_no_new_rows():
    @cr.model
    def scaled(m, x):
        m.y = cr.Normal(x / x.max(), sd=1)

    assert fitted(scaled(x=X), y=Y).predict(x=[])["y"].shape == (4, 500, 0)


def test_matrices_and_dates_are_read_as_in_the_fit():
    @cr.model
    def dated(m, features, day):
        m.a = cr.Normal(0, sd=1, over=day)
        m.centre = features @ np.array([1.0, 10.0]) + (day - day.min()).astype(float)
        m.y = cr.Normal(m.centre + m.a[day], sd=1)

    days = np.array(["2024-01-01", "2024-01-03"], "datetime64[D]")
    post = fitted(dated(features=pd.DataFrame({"p": [0, 1], "q": [0, 1]}), day=days), y=[0, 13])
    features = pl.DataFrame({"q": [1, 2], "p": [3, 4]})
    new = post.predict(features=features, day=pd.to_datetime(["2024-01-03", "2024-01-02"]))
    assert new["centre"][0, 0].tolist() == [15, 25] and new.labels("a") == [
        *days,
        days[0] + np.timedelta64(1, "D"),
    ]


def test_two_labelled_axes_grow_separately():
    @cr.model
    def crossed(m, school, district):
        m.a = cr.Normal(0, sd=2, over=(school, district))
        m.centre = m.a[school, district]
        m.y = cr.Normal(m.centre, sd=1)

    post = fitted(crossed(TRAIN), y=Y)
    new = post.predict(school=["p", "p", "k", "k", "k"], district=[10, 40, 10, 40, 40], seed=1)
    assert np.array_equal(new["a"][..., :6, :3], post["a"])
    assert np.array_equal(new["centre"][..., 0], post["a"][..., 0, 0])
    assert np.array_equal(new["centre"][..., 3], new["centre"][..., 4])
    assert_independent_standard_normals(new["centre"][..., 1:4] / 2)


def test_per_row_latents_are_drawn_afresh_even_for_the_same_rows():
    @cr.model
    def noisy(m, x, dose=1.0):
        m.b = cr.Normal(0, sd=1)
        m.exposure = dose * x
        m.by_rows = cr.Normal(0, sd=1, over=cr.rows(x))
        m.by_shape = cr.Normal(0, sd=1, shape=len(x))
        m.by_mean = cr.Normal(m.b * (m.exposure + 1), sd=1)
        m.y = cr.Normal(m.by_rows + m.by_shape + m.by_mean, sd=0.5)

    post = fitted(noisy(x=X[:3]), y=[9, -9, 9])
    for x in (X[:3], X[3:6], X[:2]):
        new = post.predict(x=x, seed=1)
        scores = new["by_mean"] - column(post, "b") * (x + 1)
        assert_independent_standard_normals(new["by_rows"], new["by_shape"], scores)
    assert np.array_equal(post.predict()["by_shape"], post["by_shape"])
    for new in (post.predict(dose=0.0, seed=1), post.predict(do={"exposure": 0}, seed=1)):
        assert np.array_equal(new["by_rows"], post["by_rows"])
        assert_independent_standard_normals(new["by_mean"] - column(post, "b"))


def test_groups_by_position_and_prior_settings_keep_their_draws():
    @cr.model
    def positional(m, index, size, prior_sd, spread=1.0):
        m.b = cr.Normal(0, sd=prior_sd)
        m.a = cr.Normal(size, sd=spread)
        m.y = cr.Normal(m.a[index] + m.b.sum(), sd=1)

    settings = {"size": [1.0, 2.0, 3.0], "prior_sd": [1.0, 2.0]}
    post = fitted(positional(index=[0, 1, 2], **settings), y=[1, 2, 3])
    for new in (post.predict(index=[2, 2, 0]), post.predict(index=[2], **settings)):
        assert np.array_equal(new["a"], post["a"]) and np.array_equal(new["b"], post["b"])
    with pytest.raises(cr.DataError, match="'index' into 'a' is 3 in row 0"):
        post.predict(index=[3])
    with pytest.raises(cr.ModelError, match="'a'.*no longer apply"):
        post.predict(spread=5.0)


def test_given_supplies_an_observed_parent():
    @cr.model
    def mediated(m, n):
        m.mu = cr.Normal(0, sd=1)
        m.dose = cr.Normal(m.mu, sd=1, shape=n)
        m.level = cr.Normal(m.dose, sd=1)
        m.y = cr.Normal(m.level, sd=1)

    post = fitted(mediated(n=3), dose=[0, 1, 2], y=[5, 5, 5])
    for how in ("given", "do"):
        new = post.predict(**{how: {"dose": [10, 20, 30]}}, seed=1)
        assert_independent_standard_normals(new["level"] - [10, 20, 30], new["y"] - new["level"])
    new = post.predict(given={"dose": [10, None, 30]}, seed=1)
    assert (new["dose"][..., [0, 2]] == [10, 30]).all()
    assert_independent_standard_normals(new["dose"][..., 1] - post["mu"], new["level"] - new["dose"])
    assert post.predict(n=5)["y"].shape == (4, 500, 5)


def test_an_observed_covariate_of_known_groups_is_kept_for_new_rows():
    @cr.model
    def measured(m, school):
        m.size = cr.Normal(0, sd=1, over=school)
        m.y = cr.Normal(m.size[school], sd=1)

    post = fitted(measured(school=["a", "b", "b"]), size={"a": 7}, y=[7, 1, 2])
    new = post.predict(school=["a", "b", "c", "d"], given={"size": {"d": 4}}, seed=1)
    assert np.array_equal(new["size"][..., :2], post["size"]) and (new["size"][..., 3] == 4).all()
    assert_independent_standard_normals(new["size"][..., 2], new["y"] - new["size"])
    assert_independent_standard_normals(post.predict(seed=1)["size"])


def test_repeats_and_variables_that_no_observation_informs():
    @cr.model
    def level(m):
        m.y = cr.Normal(0, sd=1)
        m.top = cr.Normal(0, sd=10)
        m.side = cr.Normal(m.top, sd=1, over=["a", "b"])

    post = fitted(level(), y=[1, 2, 3])
    new = post.predict(seed=1)
    assert np.array_equal(new["side"], post["side"]) and new["y"].shape == (4, 500, 3)
    assert_independent_standard_normals(new["side"] - column(new, "top"), new["y"])


def walk_over_rows(m, x, g):
    m.f = cr.Normal(0, sd=1, over=cr.rows(x))
    m.y = cr.Normal(np.cumsum(m.f), sd=1)


def walk_over_labels(m, x, g):
    m.f = cr.Normal(0, sd=1, over=g)
    m.y = cr.Normal(np.cumsum(m.f)[g], sd=1)


def centred(m, x, g):
    m.f = cr.Normal(0, sd=1, over=g)
    m.y = cr.Normal((m.f - m.f.mean())[g], sd=1)


def penalised(m, x, g):
    m.f = cr.Normal(0, sd=1, over=g)
    m.smooth = cr.Factor(-(np.diff(m.f) ** 2))
    m.y = cr.Normal(m.f[g], sd=1)


@pytest.mark.parametrize(
    "function",
    [walk_over_rows, walk_over_labels, centred, penalised],
)
def test_tied_entries_are_not_drawn_as_if_they_were_independent(function):
    post = fitted(cr.model(function)(x=[0.0, 1.0, 2.0], g=[1, 2, 3]), y=[1, 2, 3])
    assert post.predict()["y"].shape == (4, 500, 3)
    with pytest.raises(cr.ModelError, match="tied together.*NaN for their observations"):
        post.predict(x=[0.5, 1.5, 2.5], g=[1, 2, 4])


def test_a_new_label_with_no_population_is_named():
    @cr.model
    def fixed(m, school):
        m.a = cr.Flat(over=school)
        m.y = cr.Normal(m.a[school], sd=1)

    with pytest.raises(cr.ModelError, match="'a'.*new label 'z' of 'school'"):
        fitted(fixed(TRAIN), y=Y).predict(school=["p", "z"])
