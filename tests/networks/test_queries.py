"""Exact queries, against brute force and closed forms."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st
from network_checks import grid, random_evidence, random_network, summed_onto, weights_of

import credent as cr
from credent.contraction import passing
from credent.contraction.elimination import Factor, TooLargeError, contract, contract_logs
from credent.networks import exact, observations

seeded = settings(max_examples=60, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**32)
COPY = {0: {0: 1.0, 1: 0.0}, 1: {0: 0.0, 1: 1.0}}


def check_against_brute_force(network, given, do, rng):
    weights = weights_of(network, given, do)
    total, some = weights.sum(), rng.permutation(network.nodes)[: rng.integers(1, 4)].tolist()
    if not total:
        for ask in (network.query, network.joint, network.most_probable):
            with pytest.raises(cr.DataError, match="impossible"):
                ask(some, given, do)
        return
    for targets in (None, some):
        answer = network.query(targets, given, do)
        assert list(answer) == list(targets or network.nodes)
        assert answer.exact
        assert answer.log_evidence == pytest.approx(math.log(total), abs=1e-11)
        for node in answer:
            expected = summed_onto(network, weights, [node]) / total
            np.testing.assert_allclose(list(answer[node].values()), expected, atol=1e-12)
        best = network.most_probable(targets, given, do)
        table = summed_onto(network, weights, list(best))
        assert table[tuple(network.position(*pair) for pair in best.items())] == pytest.approx(table.max())
        assert best.probability == pytest.approx(table.max() / total)
    joint, expected = network.joint(some, given, do), summed_onto(network, weights, some) / total
    np.testing.assert_allclose(joint.table, expected, atol=1e-12)
    event = {node: network.states[node][-1] for node in some}
    assert network.probability(event, given, do) == pytest.approx(expected.flat[-1], abs=1e-12)


@seeded
@for_all(seeds, st.booleans())
def test_random_networks_match_brute_force(seed, general):
    rng = np.random.default_rng(seed)
    network = random_network(rng, general=general)
    check_against_brute_force(network, *random_evidence(rng, network), rng)


@seeded
@for_all(seeds, st.booleans())
def test_a_tree_for_each_group_gives_the_same(seed, general):
    rng = np.random.default_rng(seed)
    network = random_network(rng, general=general)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact.Question, "_whole", lambda self, targets, uses=1: unplannable(self, targets))
        check_against_brute_force(network, *random_evidence(rng, network), rng)


def unplannable(question, targets, whole=exact.Question._whole):
    plan = whole(question, targets)
    plan.work = math.inf
    return plan


@seeded
@for_all(seeds)
def test_logs_give_the_same(seed):
    rng = np.random.default_rng(seed)
    network = random_network(rng)
    network._layout.packed.spans[:] = 2 * passing._WIDEST_SPAN
    check_against_brute_force(network, *random_evidence(rng, network), rng)


@seeded
@for_all(seeds, st.booleans())
def test_tables_of_cases_match_brute_force(seed, by_pattern):
    rng = np.random.default_rng(seed)
    network = random_network(rng, most_nodes=5)
    table = network.simulate(6, seed=seed).astype(object).mask(rng.random((6, len(network.nodes))) < 0.5)
    case_weights = rng.uniform(0, 3, 6)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(exact.Question, "is_cheaper_than", lambda *_: not by_pattern)
        answers = network.query_cases(table, network.nodes[:2])
        counts, logs = network.expected_counts(observations.codes_of(network, table), case_weights)
    joints = [weights_of(network, row.dropna()) for _, row in table.iterrows()]
    totals = np.array([joint.sum() for joint in joints])
    np.testing.assert_allclose([answers.log_evidence, logs], [np.log(totals)] * 2, atol=1e-12)
    for node in answers:
        expected = [summed_onto(network, joint, [node]) / joint.sum() for joint in joints]
        np.testing.assert_allclose(answers[node], expected, atol=1e-12)
    mixed = np.tensordot(case_weights / totals, joints, 1)
    for node, found in counts.items():
        np.testing.assert_allclose(
            found, summed_onto(network, mixed, [*network.parents[node], node]), atol=1e-12
        )


@seeded
@for_all(seeds)
def test_contraction_matches_einsum(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 7, 6)
    scopes = [tuple(rng.permutation(6)[: rng.integers(5)].tolist()) for _ in range(4)]
    factors = [Factor(scope, rng.uniform(-0.2, 1, sizes[list(scope)])) for scope in scopes]
    keep = list(scopes[0][:0:-1])
    table, log_scale = contract(factors, keep)
    expected = np.einsum(*(part for scope, values in factors for part in (values, scope)), keep)
    np.testing.assert_allclose(table * math.exp(log_scale), expected, atol=1e-11)
    logs = contract_logs([Factor(scope, values - 900) for scope, values in factors], keep)
    expected = np.einsum(*(part for scope, values in factors for part in (np.exp(values), scope)), keep)
    np.testing.assert_allclose(logs, np.log(expected) - 3600, atol=1e-10)


def test_large_cliques_match_einsum():
    network = grid(9, np.random.default_rng(0))
    answer = network.query(given={"8,8": 1})
    for node in ("0,0", "4,5", "7,8"):
        given_each = [network.probability({"8,8": 1, node: state}) for state in (0, 1)]
        assert answer[node][1] == pytest.approx(given_each[1] / sum(given_each), abs=1e-12)
    # Row by row, the state is one array with an axis for each column.
    front = np.ones([1] * 9)
    for row, column in np.ndindex(9, 9):
        axes = [column] * (row > 0) + [column - 1] * (column > 0) + [9]
        after = [9 if axis == column else axis for axis in range(9)]
        front = np.einsum(front, range(9), network.tables[f"{row},{column}"], axes, after)
    assert answer.log_evidence == pytest.approx(math.log(front[..., 1].sum()), abs=1e-12)


def test_thousands_of_observations_that_pull_both_ways():
    tells = {f"x{at}": np.array([[0.9, 0.1], [0.1, 0.9]]) for at in range(4001)}
    network = cr.Network({"cause": [0.5, 0.5], **tells}, dict.fromkeys(tells, "cause"))
    given = {node: int(at >= 2000) for at, node in enumerate(tells)}
    answer = network.query("cause", given)
    assert answer["cause"][1] == pytest.approx(0.9, abs=1e-9)
    assert answer.log_evidence == pytest.approx(2000 * math.log(0.09) + math.log(0.5))
    assert network.most_probable(given=given) == {"cause": 1}


def test_a_long_chain_keeps_a_state_that_is_all_but_ruled_out():
    tables = {"h0": {0: 0.5, 1: 0.5}} | {f"h{at}": (f"h{at - 1}", COPY) for at in range(1, 800)}
    tables |= {f"y{at}": (f"h{at}", [[0.99, 0.01], [0.01, 0.99]]) for at in range(800)}
    answer = cr.Network(tables).query(given={f"y{at}": int(at >= 400) for at in range(800)})
    assert [answer[f"h{at}"][0] for at in (0, 400, 799)] == pytest.approx([0.5] * 3, abs=1e-9)


def test_pruning_answers_what_no_single_tree_could():
    rng = np.random.default_rng(1)
    roots = {f"r{at}": rng.dirichlet([2, 2]) for at in range(60)}
    parents = {f"c{at}": rng.choice(list(roots), 3, replace=False).tolist() for at in range(400)}
    network = cr.Network(roots | {child: rng.dirichlet([2, 2], (2, 2, 2)) for child in parents}, parents)
    answer = network.query(memory=1e5)
    for child, above in parents.items():
        expected = np.einsum("a,b,c,abcd->d", *(roots[root] for root in above), network.tables[child])
        assert answer[child][0] == pytest.approx(expected[0])


def test_a_query_past_the_budget_is_refused_with_the_alternative():
    rng = np.random.default_rng(0)
    with pytest.raises(TooLargeError, match="budget is 1 GiB.*weighting.*gibbs"):
        grid(45, rng).query("0,0", given={"44,44": 0})
    small = grid(8, rng)
    with pytest.raises(TooLargeError, match="needs about .* KiB"):
        small.query(given={"7,7": 0}, memory=1024)
    with pytest.raises(TooLargeError):
        small.joint()
    assert small.query("1,1", memory=1024).exact


def test_impossible_evidence_names_only_the_conflict():
    network = cr.Network({"C": [0.5, 0.5], "A": [0.5, 0.5], "D": ("A", [[0.5, 0.5]] * 2), "B": ("A", COPY)})
    with pytest.raises(cr.DataError, match="impossible: A=0, B=1 cannot all hold"):
        network.query("C", given={"C": 1, "A": 0, "D": 0, "B": 1})
    with pytest.raises(cr.DataError, match=r"B=1, do\(A=0\)"):
        network.query(given={"B": 1}, do={"A": 0})
    with pytest.raises(cr.DataError, match="In row 1.*A=0, B=1"):
        network.query_cases({"A": [0, 0], "B": [0, 1]})
    assert network.probability({"A": 0, "B": 1}) == 0
    assert network.log_evidence({"A": 0, "B": 1}) == -math.inf
    assert network.log_evidence({"A": 0, "B": None, "C": math.nan}) == math.log(0.5)


def test_do_keeps_other_evidence():
    y = np.fromfunction(lambda x, u, w: 0.1 + 0.3 * x + 0.2 * u + 0.3 * w, (2, 2, 2))
    tables = {"U": [0.6, 0.4], "W": [0.5, 0.5], "X": [[0.8, 0.2], [0.2, 0.8]], "Y": np.stack([1 - y, y], -1)}
    network = cr.Network(tables, parents={"X": "U", "Y": ["X", "U", "W"]})
    assert network.query("Y", given={"W": 1}, do={"X": 1})["Y"][1] == pytest.approx(0.78)
    assert network.query("Y", do={"X": 1, "U": 1})["Y"][1] == pytest.approx(0.75)
    assert network.expectation("Y", given={"W": 1}, do={"X": 1}) == pytest.approx(0.78)


def test_the_marginal_mode_is_not_read_off_the_joint_mode():
    network = cr.Network.from_joint([[1, 5], [4, 4]], ["A", "B"], normalize=True)
    assert network.most_probable() == {"A": 0, "B": 1}
    assert network.most_probable("A") == {"A": 1}


def test_tables_that_look_alike_stay_two():
    same = np.array([[0.9, 0.1], [0.2, 0.8]])
    network = cr.Network({"A": [0.5, 0.5], "B": ("A", same), "C": ("A", same)})
    assert network.query("A", given={"B": 1, "C": 1})["A"][1] == pytest.approx(64 / 65)


def test_the_spellings_of_soft_evidence():
    network = cr.Network({"die": dict.fromkeys("abc", 1 / 3)})
    for evidence in (
        {"a", "c"},
        ["a", "c"],
        {"a": 2, "c": 2},
        [1, 0, 1],
        np.array([1, 0, 1]),
        pd.Series({"c": 1, "a": 1}),
    ):
        assert network.query(given={"die": evidence})["die"] == {"a": 0.5, "b": 0, "c": 0.5}


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_any_table_serves_as_cases(make):
    network = cr.Network(
        {"A": {"NA": 0.25, "TRUE": 0.75}, "B": ("A", {"NA": {"1": 1.0}, "TRUE": {"1": 0.5, "2": 0.5}})}
    )
    answers = network.query_cases(make({"other": [1, 2, 3], "B": [1.0, None, 2], "A": [None, "NA", "?"]}))
    np.testing.assert_allclose(answers["A"]["NA"], [0.4, 1, 0])
    np.testing.assert_allclose(np.exp(answers.log_evidence), [0.625, 0.25, 0.375])
    with pytest.raises(cr.DataError, match="In row 1.*no state of 'A' named 'maybe'"):
        network.query_cases(make({"A": ["NA", "maybe"]}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": "Rian"}, "Did you mean 'Rain'"),
        ({"targets": {"Rain": "yes"}}, "given="),
        ({"given": {"Snow": "yes"}}, "no node named 'Snow'"),
        ({"given": {"Rain": "Yes"}}, "no state of 'Rain' named 'Yes'. Did you mean 'yes'"),
        ({"given": ["Rain"]}, "takes a dict"),
        ({"given": {"Rain": [0.5, -1]}}, "Soft evidence on 'Rain'"),
        ({"given": {"Rain": [1, 1, 1]}}, "each of its 2 states"),
        ({"given": {"Rain": [0, 0]}}, "soft evidence on Rain has probability zero"),
        ({"given": {"Rain": "yes"}, "do": {"Rain": "no"}}, "both given and do"),
        ({"method": "magic"}, "exact, weighting or gibbs"),
        ({"method": "gibbs", "draws": 0.5}, "whole number"),
        ({"memory": "1 GB"}, "number of bytes"),
    ],
)
def test_bad_queries(arguments, message):
    with pytest.raises(cr.CredentError, match=message):
        cr.Network({"Rain": {"yes": 0.2, "no": 0.8}}).query(**arguments)


def test_nodes_are_looked_up_as_they_were_asked_about():
    network = cr.Network({"0": [0.2, 0.8], "1": ("0", [[0.9, 0.1], [0.4, 0.6]])})
    assert network.query(1, given={0: 0}, do={0: 0})[1][0] == pytest.approx(0.9)
    best = network.most_probable(given={1: 1})
    assert (best, best[0], best["1"]) == ({"0": 1}, 1, 1)
    with pytest.raises(cr.CredentError, match="no target named '2'"):
        best["2"]
    assert len(network.simulate(1e2)) == 100


def test_a_state_that_pandas_has_read_as_missing(tmp_path):
    network, path = cr.Network({"Flow": {"None": 0.25, "Some": 0.75}}), tmp_path / "cases.csv"
    path.write_text("Flow,row\nNone,0\nSome,1\nNULL,2\n")
    assert network.query_cases(path)["Flow"]["None"].tolist() == [1, 0, 0.25]
    with pytest.warns(RuntimeWarning, match="'Flow'.*'None'.*keep_default_na"):
        network.fit(pd.read_csv(path))


def test_other_spellings_of_targets_gaps_and_cases():
    network = cr.Network({"0": [0.2, 0.8], "1": ("0", [[0.9, 0.1], [0.4, 0.6]])})
    assert list(network.query(node for node in ["1"])) == ["1"]
    for gap in (pd.NA, np.float32("nan")):
        assert network.query("0", given={"1": gap})["0"][0] == pytest.approx(0.2)
    assert network.log_evidence({"0": np.array(1)}) == pytest.approx(math.log(0.8))
    for table in (pd.DataFrame([[1]]), [{"0": 1}]):
        assert network.query_cases(table)["1"][0].tolist() == pytest.approx([0.4])
    with pytest.raises(cr.DataError, match="named columns"):
        network.fit(np.zeros((3, 2)))
    with pytest.raises(cr.CredentError, match="no node named"):
        network.query([["0"]])
