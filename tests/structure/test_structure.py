"""The posterior over graphs against brute force, and the sampler against the exact method."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from graph_truth import Truth, all_graphs, categories, numbers
from hypothesis import given, settings
from hypothesis import strategies as st
from monte_carlo import MOST_ERRORS
from scipy import special, stats

import credent as cr
from credent.structure import candidates, sampler
from credent.structure.exact import _Sums

FEATURES = ("edge", "adjacency", "ancestor", "blanket")


def assert_exact(graphs, truth):
    assert graphs.exact and graphs.diagnostics.ok
    for feature in FEATURES:
        np.testing.assert_allclose(graphs.matrix(feature), truth.matrix(feature), rtol=0, atol=1e-9)
    assert graphs.log_evidence().value == pytest.approx(truth.log_evidence, rel=1e-12, abs=1e-9)
    (best,) = truth.positions([graphs.best().parents])
    assert truth.weights[best] == pytest.approx(truth.weights.max(), rel=1e-6)
    assert graphs.log_score() == pytest.approx(truth.log_scores[best], rel=1e-12, abs=1e-9)


def assert_drawn_from(drawn, truth):
    """A chi-squared test over whole graphs, with the rare ones pooled."""
    counts, expected = (
        np.bincount(truth.positions(drawn), minlength=len(truth.weights)),
        truth.weights * len(drawn),
    )
    assert not counts[truth.weights == 0].any()
    common = expected > 5
    pooled = [np.append(each[common], each[~common].sum() + 1e-9) for each in (counts, expected)]
    assert stats.chisquare(*pooled).pvalue > 1e-4


def test_the_genes_of_a_phenotype_are_averaged_over_all_543_graphs():
    table = categories(4, 150, seed=1).set_axis(["gene 1", "gene 2", "gene 3", "trait"], axis=1)
    graphs, truth = cr.learn_structure(table), Truth(table)
    assert len(truth.graphs) == 543
    assert_exact(graphs, truth)
    for feature in FEATURES:
        found = getattr(graphs, f"{feature}_probability")("gene 2", "trait")
        assert found == pytest.approx(truth.matrix(feature)[1, 3], abs=1e-9)
        assert graphs.probabilities(feature).loc["gene 2", "trait"] == pytest.approx(found)


@pytest.mark.parametrize(
    ("make", "rows", "score"),
    [
        (categories, 40, "bdeu"),
        (categories, 5000, "bdeu"),
        (categories, 300, "bic"),
        (numbers, 40, "bge"),
        (numbers, 5000, "bic"),
    ],
)
def test_five_nodes_equal_brute_force(make, rows, score):
    table = make(5, rows, seed=2)
    assert_exact(cr.learn_structure(table, score, ess=2.5), Truth(table, score, ess=2.5))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.integers(2, 4),
    st.sampled_from(["bdeu", "bge"]),
    st.sampled_from(["uniform", "sparse", 0.2]),
)
def test_knowledge_and_experiments_equal_brute_force(seed, nodes, score, prior):
    random = np.random.default_rng(seed)
    table = (categories if score == "bdeu" else numbers)(nodes, 30, seed)
    names, limit = list(table), int(random.integers(1, nodes))
    first, second, *_ = order = random.permutation(nodes)
    required, banned = [(first, second)][: seed % 2], (order[-1], second)
    set_in = {name: random.random(30) < 0.3 for name in names[: seed % 3]}

    def log_prior(graphs):
        sizes = graphs.sum(axis=1)
        fits = (sizes <= limit).all(axis=1) & ~graphs[:, *banned] & ~graphs[:, order[-1], first]
        fits &= graphs[:, first, second] | (not required)
        weights = {"uniform": 1.0, "sparse": 1 / special.comb(nodes - 1, sizes), 0.2: 0.25**sizes}[prior]
        return np.where(fits, np.log(weights * np.ones(sizes.shape)).sum(axis=1), -np.inf)

    graphs = cr.learn_structure(
        table,
        score,
        prior=prior,
        max_parents=limit,
        required=[(names[a], names[b]) for a, b in required],
        forbidden=[f"{names[banned[0]]} -> {names[banned[1]]}"],
        tiers=[[names[first]], [names[order[-1]]]],
        interventions=set_in,
    )
    assert_exact(graphs, Truth(table, score, log_prior=log_prior, intervened=set_in))


@pytest.mark.parametrize("method", ["exact", "mcmc"])
def test_the_prior_is_over_graphs_and_not_orders(method):
    table = categories(4, 20, seed=1)
    # Every cell was set by an experiment, so the posterior is the prior.
    graphs = cr.learn_structure(table, interventions=[list(table)] * 20, method=method, seed=1)
    everything = all_graphs(4)
    orders = sum(
        ~np.tril(everything[:, order][:, :, order]).any(axis=(1, 2))
        for order in itertools.permutations(range(4))
    )
    by_graph, by_order = everything[:, 0, 1].mean(), np.average(everything[:, 0, 1], weights=orders)
    assert by_graph - by_order > 0.05
    assert graphs.edge_probability("x0", "x1") == pytest.approx(
        by_graph, abs=1e-12 + MOST_ERRORS * graphs.error
    )


def test_signs_cancel_accurately_on_many_nodes():
    """With no evidence the sum counts graphs, which Robinson's recurrence does in whole numbers."""
    counts = [1]
    for n in range(1, 14):
        counts.append(
            sum(
                (-1) ** (k + 1) * math.comb(n, k) * 2 ** (k * (n - k)) * counts[n - k]
                for k in range(1, n + 1)
            )
        )
    is_own_parent = np.arange(2**13)[:, None] >> np.arange(13) & 1
    assert _Sums(np.where(is_own_parent, -np.inf, -5000.0)).log_total == pytest.approx(
        math.log(counts[13]) - 65000, abs=1e-9
    )


def test_unrelated_groups_of_nodes_have_their_own_posteriors():
    """Twelve nodes take the path of the kernels that five never reach."""
    parts = [categories(4, 2000, seed).add_prefix(f"g{seed}") for seed in range(3)]
    apart = [(a, b) for one, other in itertools.permutations(parts, 2) for a in one for b in other]
    table = pd.concat(parts, axis=1).sample(frac=1, axis=1, random_state=1)
    graphs = cr.learn_structure(table, forbidden=apart)
    for part, feature in itertools.product(parts, ["edge", "ancestor"]):
        found = graphs.probabilities(feature).loc[list(part), list(part)]
        np.testing.assert_allclose(found, Truth(part).matrix(feature), rtol=0, atol=1e-9)
    assert graphs.log_evidence().value == pytest.approx(
        sum(Truth(part).log_evidence for part in parts), abs=1e-8
    )


@pytest.mark.parametrize("rows", [12, 3000])
def test_exact_draws_have_the_posterior_probabilities(rows):
    table = categories(4, rows, seed=3)
    graphs = cr.learn_structure(table, required=("x2", "x0"), seed=1)
    truth = Truth(table, log_prior=lambda each: np.where(each[:, 2, 0], 0, -np.inf))
    assert_drawn_from(graphs.sample(8000), truth)
    assert graphs.sample(5, seed=2) == graphs.sample(5, seed=2) != graphs.sample(5, seed=3)


def three_in_a_row(graph, random, rows=2000):
    """X, Y and Z, each a noisy `or` of its parents."""
    cases = {}
    for node, parents in graph.items():
        pushed = np.any([cases[parent] for parent in parents], axis=0) if parents else 0.4
        cases[node] = random.random(rows) < 0.1 + 0.75 * pushed
    return pd.DataFrame(cases)[["X", "Y", "Z"]]


CHAIN, REVERSED = {"X": "", "Y": "X", "Z": "Y"}, {"Z": "", "Y": "Z", "X": "Y"}
FORK, COLLIDER = {"Y": "", "X": "Y", "Z": "Y"}, {"X": "", "Z": "", "Y": "XZ"}


@pytest.mark.parametrize(
    ("make", "score"), [(categories, "bdeu"), (categories, "bic"), (numbers, "bge"), (numbers, "bic")]
)
def test_chains_and_the_fork_score_alike_until_an_experiment(make, score):
    table = make(3, 200, seed=5, density=1).set_axis(["X", "Y", "Z"], axis=1)
    shapes = [
        {node: list(above) for node, above in each.items()} for each in (CHAIN, REVERSED, FORK, COLLIDER)
    ]
    *alike, collider = map(cr.learn_structure(table, score).log_score, shapes)
    assert np.ptp(alike) < 1e-9 and abs(collider - alike[0]) > 0.1
    with_experiment = cr.learn_structure(table, score, interventions={"Y": range(100)})
    assert np.diff(sorted(map(with_experiment.log_score, shapes[:3]))).min() > 0.1


def test_only_a_collider_or_an_experiment_gives_directions():
    random = np.random.default_rng(1)
    seen = three_in_a_row(CHAIN, random)
    chain = cr.learn_structure(seen, seed=1)
    assert [link.direction for link in chain.links(0.5)] == ["the data cannot tell"] * 2
    assert len(chain.equivalence_class().undirected) == 2 and chain.best().separated("X", "Z", given=["Y"])
    collider = cr.learn_structure(three_in_a_row(COLLIDER, random), seed=1)
    assert collider.equivalence_class().directed == {("X", "Y"), ("Z", "Y")}
    assert not collider.best().separated("X", "Z", given=["Y"])
    stated = cr.learn_structure(seen, tiers=["X", ["Y", "Z"]], max_parents=1, seed=1)
    assert [link.direction for link in stated.links(0.5)] == ["follows from what you stated"] * 2

    experiment = three_in_a_row({"X": "", "Y": "", "Z": "Y"}, random).assign(set="Y")
    graphs = cr.learn_structure(pd.concat([seen, experiment]), interventions="set", seed=1)
    assert graphs.equivalence_class().directed == {("X", "Y"), ("Y", "Z")}
    assert [link.direction for link in graphs.links(0.5)] == ["supported by the data"] * 2
    effect = graphs.effect("Y", "Z")
    assert (
        abs(effect.mean - 0.75) < 4 * effect.sd < 0.06 and graphs.effect("Y", "X").probability_nonzero < 0.01
    )


@pytest.mark.parametrize(("make", "score"), [(categories, "bdeu"), (numbers, "bge")])
def test_the_sampler_agrees_with_the_exact_method(make, score):
    table = make(12, 200, seed=4, density=0.25)
    options = {
        "max_parents": 4,
        "required": [("x5", "x1")],
        "tiers": ["x0", "x7"],
        "interventions": {"x3": range(50)},
    }
    exact = cr.learn_structure(table, score, **options)
    sampled = cr.learn_structure(table, score, method="mcmc", steps=1600, seed=1, **options)
    assert sampled.diagnostics.ok and not sampled.exact and sampled.error < 0.025
    assert np.abs(sampled.matrix() - exact.matrix()).max() < MOST_ERRORS * sampled.error
    assert np.abs(sampled.matrix("ancestor") - exact.matrix("ancestor")).max() < MOST_ERRORS * 0.015
    assert sampled.log_score() == pytest.approx(exact.log_score(), abs=1e-6)
    with pytest.raises(cr.FitError, match="method='exact'"):
        sampled.log_evidence()


@pytest.mark.parametrize("listed", [1, 300])
def test_the_sampler_is_right_however_few_parent_sets_are_listed(listed, monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_OF_A_SIZE", listed)
    monkeypatch.setattr(sampler, "_MOST_ADDED_A_NODE", 0)
    monkeypatch.setattr(sampler, "_GOAL", 0.002)
    table = categories(4, 30, seed=6)
    graphs, truth = cr.learn_structure(table, method="mcmc", seed=1), Truth(table)
    assert_drawn_from(graphs.sample(3000), truth)
    assert np.abs(graphs.matrix() - truth.matrix("edge")).max() < MOST_ERRORS * graphs.error < 0.03
    assert np.abs(graphs.matrix("blanket") - truth.matrix("blanket")).max() < MOST_ERRORS * 0.01


def test_the_verdict_fails_when_chains_disagree():
    table = numbers(22, 300, seed=1, density=0.4)
    with pytest.warns(cr.ConvergenceWarning, match="The chains disagree"):
        graphs = cr.learn_structure(table, max_parents=3, steps=100, seed=1)
    assert graphs.method == "mcmc" and not graphs.diagnostics.ok and repr(graphs).startswith("CHECKS FAILED")


def test_a_seed_decides_everything_on_any_number_of_cores(monkeypatch):
    def run(seed):
        return cr.learn_structure(categories(5, 50, seed=1), method="mcmc", seed=seed).matrix()

    first = run(1)
    monkeypatch.setattr("credent.cores.available_cores", lambda: 1)
    assert np.array_equal(first, run(1)) and not np.array_equal(first, run(2))


def test_queries_on_categories_are_averaged_over_graphs():
    table = categories(3, 25, seed=7, density=1)
    truth, levels = Truth(table), table.nunique().to_numpy()
    cells = np.array(list(np.ndindex(*levels)))

    def joint(graph, cut):
        product = np.ones(len(cells))
        for node in set(range(3)) - cut:
            above = graph[:, node]
            same_row = (cells[:, None, above] == table.to_numpy()[:, above]).all(axis=2)
            same_cell, prior = (
                same_row & (cells[:, None, node] == table.to_numpy()[:, node]),
                1 / levels[above].prod(),
            )
            product *= (same_cell.sum(axis=1) + prior / levels[node]) / (same_row.sum(axis=1) + prior)
        return product.reshape(levels)

    graphs = cr.learn_structure(table, seed=1)
    for cut, options in (
        (set(), {"given": {"x0": 1, "x1": 0}}),
        ({1}, {"given": {"x0": 1}, "do": {"x1": 0}}),
    ):
        expected = sum(
            w * joint(graph, cut)[1, 0] for w, graph in zip(truth.weights, truth.graphs, strict=True)
        )
        answer = graphs.query("x2", **options)
        assert (
            abs(answer["x2"][1] - expected[1] / expected.sum()) < MOST_ERRORS * answer.errors["x2"][1] < 0.02
        )
        assert answer.log_evidence == pytest.approx(math.log(expected.sum()), abs=0.03)


def test_effects_and_queries_on_numbers_are_in_their_own_units():
    random = np.random.default_rng(1)
    age = random.normal(50, 10, 4000)
    dose = 0.1 * age + random.normal(size=4000)
    table = {"age": age, "dose": dose, "pulse": 7 + 3 * dose - 0.5 * age + random.normal(0, 2, 4000)}
    graphs = cr.learn_structure(table, tiers=["age", "dose", "pulse"], seed=1)
    fitted, residual, *_ = np.linalg.lstsq(np.column_stack([np.ones(4000), age, dose]), table["pulse"])
    effect, best = graphs.effect("dose", "pulse", change=(1, 3)), graphs.best()
    assert effect.mean == pytest.approx(2 * fitted[2], abs=0.01) and effect.sd == pytest.approx(
        4 / 4000**0.5, rel=0.1
    )
    assert [best.intercepts["pulse"], *best.slopes["pulse"].values()] == pytest.approx(fitted, rel=0.01)
    answer = graphs.query(given={"age": 60}, do={"dose": 2})
    assert answer["pulse"]["mean"] == pytest.approx(fitted @ [1, 60, 2], abs=0.05)
    assert answer["pulse"]["sd"] == pytest.approx(math.sqrt(residual[0] / 4000), rel=0.01)
    assert answer.log_evidence == pytest.approx(stats.norm(age.mean(), age.std()).logpdf(60), abs=0.01)
    assert best.query("age", do={"dose": 9})["age"]["mean"] == pytest.approx(age.mean())
    assert best.query("age", given={"dose": 9})["age"]["mean"] == pytest.approx(70, abs=1)


@pytest.mark.parametrize("score", ["bge", "bic", "bdeu"])
def test_units_change_nothing(score):
    table = numbers(4, 100, seed=8)
    one, other = (
        cr.learn_structure(each, score) for each in (table, table * [1e-200, 1e200, -3, 1] + [0, 0, 0, 1e4])
    )
    np.testing.assert_allclose(one.matrix(), other.matrix(), atol=1e-9)
    assert one.log_evidence().value == pytest.approx(other.log_evidence().value, abs=1e-8)
