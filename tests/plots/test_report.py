"""Reports and notebook views, read back from their HTML."""

import numpy as np
import pytest
from pages import AWKWARD, Parsed

import credent as cr

X = np.linspace(0, 1, 20)
DATA = {"x": X, "y": 6 * X + 2 + np.random.default_rng(1).normal(size=20)}
SECTIONS = ["Verdict", "Estimates", "Pictures", "Model and priors", "What the planner did", "Prior check"]


@cr.model
def line(m, x):
    m.a = cr.Normal(0, sd=10)
    m.sigma = cr.HalfNormal(sd=5)
    m.y = cr.Normal(m.a * x + 2, sd=m.sigma)


def fit(**options):
    return line(DATA).given(y=DATA["y"]).fit(seed=1, **options)


@pytest.fixture
def report(tmp_path):
    def read(post):
        post.report(tmp_path / "fit.html")
        return Parsed((tmp_path / "fit.html").read_text(encoding="utf-8"))

    return read


def run(page, **names):
    """The posterior that a report's own instructions give."""
    exec(page.code[-1], names)
    return names["post"]


def test_a_report_is_whole_in_order_and_reproducible(report):
    post = fit(target_accept=0.9)
    page = report(post)
    body = page.pieces[page.pieces.index("How to reproduce it") + 1 :]
    assert body[:2] == ["Verdict", str(post.diagnostics)]
    assert [piece for piece in body if piece in SECTIONS] == SECTIONS
    assert f"{post.mean('a'):.2f}" in body and "HalfNormal(sd=5)" in body and post.explain() in body
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert not {"script", "link", "iframe"} & set(page.tags)
    assert len(page.pictures()) == 6 and "Not drawn" not in page.text
    assert np.array_equal(run(page, line=line, data=DATA)["a"], post["a"])


def test_a_formula_with_awkward_names(report):
    rng, group = np.random.default_rng(1), np.tile(AWKWARD, 8)
    table = {"<i>$x$</i>": rng.normal(size=40), "g & h": group, "y": rng.normal(size=40)}
    table["y"] += np.tile(np.arange(5), 8)
    post = cr.regress("y ~ `<i>$x$</i>` + (1 | `g & h`)", table, seed=1, priors={"sigma": "HalfNormal(sd=3)"})
    page = report(post)
    assert not {"b", "i"} & (set(page.tags) | set(Parsed(post._repr_html_()).tags))
    assert all(f"[{label}]" in page.text for label in AWKWARD) and "HalfNormal(sd=3)" in page.pieces
    assert {"<i>$x$</i>", *AWKWARD} <= {text for picture in page.pictures() for text in picture}
    assert np.array_equal(run(page, cr=cr, data=table)["sigma"], post["sigma"])


def test_every_view_of_a_failed_fit_says_so(report):
    with pytest.warns(cr.ConvergenceWarning):
        post = fit(method="nuts", draws=3, repair=False)
    page = report(post)
    assert page.text.index(post.diagnostics.problems[0]) < page.text.index("97.5%")
    assert page.pictures() and all("CHECKS FAILED. Do not rely on this." in each for each in page.pictures())
    assert Parsed(post._repr_html_()).text.startswith("CHECKS FAILED")


def test_a_point_estimate_is_not_passed_off_as_a_posterior(report):
    page = report(fit(method="map"))
    assert "point estimate, and not a posterior" in page.text
    assert "standard error" in page.pieces and "2.5%" not in page.pieces


def test_a_prior_that_rules_out_the_data_is_in_the_verdict(report):
    @cr.model
    def coin(m):
        m.p = cr.Uniform(0, 0.5)
        m.heads = cr.Binomial(100, m.p)

    text = report(coin().given(heads=70).fit(seed=1)).text
    assert text.index("rules out") < text.index("97.5%")


def test_an_observed_event(report):
    @cr.model
    def die(m):
        m.face = cr.DiscreteUniform(1, 6)
        m.even = m.face % 2 == 0

    page = report(die().given(even=True).fit(seed=1))
    assert "The posterior is exact" in page.text and "face" in page.pictures()[0]


def test_a_loaded_posterior(report, tmp_path):
    fit().save(tmp_path / "fit.nc")
    alone, whole = report(cr.load(tmp_path / "fit.nc")), report(cr.load(tmp_path / "fit.nc", model=line))
    assert "loaded without its model" in alone.text and len(alone.pictures()) == 4
    assert "HalfNormal(sd=5)" in whole.pieces and len(whole.pictures()) == 6
    assert alone.code[-1] == whole.code[-1]


def test_many_groups_are_listed_in_full_but_folded(report):
    @cr.model
    def means(m, group):
        m.a = cr.Normal(0, sd=5, over=group)
        m.y = cr.Normal(m.a[group], sd=1)

    post = means(group=np.arange(400)).given(y=np.linspace(-2, 2, 400)).fit(seed=1, draws=100)
    page = report(post)
    assert "a: 400 values" in page.pieces and all(f"a[{at}]" in page.pieces for at in range(400))
    assert "a[399]" not in Parsed(post._repr_html_()).pieces
