import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_networks import product, random_arrows, with_random_tables

import credent as cr
from credent.contraction.elimination import contract
from credent.networks import policies


def screening(sees=()):
    return cr.InfluenceDiagram(
        {
            "Sick": {"yes": 0.05, "no": 0.95},
            "Test": (
                "Sick",
                {"yes": {"positive": 0.99, "negative": 0.01}, "no": {"positive": 0.03, "negative": 0.97}},
            ),
        },
        decisions={"Act": (sees, ["treat", "wait"])},
        utilities={
            "Cost": (
                ["Act", "Sick"],
                {"treat": {"yes": -1, "no": -1}, ("wait", "yes"): -10, ("wait", "no"): 0},
            )
        },
    )


def test_whether_to_treat_and_what_the_test_is_worth():
    blind, tested = screening(), screening("Test").solve()
    assert blind.solve().policy["Act"]() == "wait"
    assert blind.expected_utility() == pytest.approx(-0.5)
    assert blind.solve(given={"Test": "positive"})["Act"]() == "treat"
    assert blind.expected_utility({"Test": "positive"}, do={"Act": "wait"}) == pytest.approx(-6.346153846)
    assert tested.policy["Act"] == {"positive": "treat", "negative": "wait"}
    assert tested.expected_utility == pytest.approx(-0.083)
    assert blind.value_of_information("Test") == pytest.approx(0.417)
    assert blind.value_of_information("Sick") == pytest.approx(0.45)
    assert screening("Test").query("Act")["Act"]["treat"] == pytest.approx(0.078)
    assert "if Test=positive: treat" in str(tested)


def random_diagram(generator, remember):
    names = generator.permutation(list("ABCxy")).tolist()
    parents = random_arrows(generator, names, 0.4)
    parents |= {decision: parents[decision][:1] for decision in "xy"}
    network = with_random_tables(generator, parents, most_states=2)
    network = cr.Network.from_arrays(network.states, parents, {n: network.tables[n] for n in "ABC"})
    scopes = [generator.permutation(names)[:size].tolist() for size in (2, 4)]
    utilities = {
        f"U{at}": (scope, generator.normal(size=[2] * len(scope))) for at, scope in enumerate(scopes)
    }
    return cr.InfluenceDiagram.from_network(network, utilities, remember)


def value_of(diagram, policies):
    network, nodes = diagram.network, list(diagram.nodes)
    factors = [([*network.parents[n], n], table) for n, table in network.tables.items()] + policies
    return sum(product(nodes, [*factors, utility], []) for utility in diagram.utilities.values())


def every_policy(sees, decision):
    for picks in itertools.product((0, 1), repeat=2 ** len(sees)):
        yield [*sees, decision], np.eye(2)[list(picks)].reshape([2] * (len(sees) + 1))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.booleans())
def test_the_best_of_all_policies(seed, remember):
    diagram = random_diagram(np.random.default_rng(seed), remember)
    first, last = diagram.decisions
    sees = {decision: list(diagram.parents[decision]) for decision in diagram.decisions}
    above = {last}
    for _ in diagram.nodes:
        above |= {parent for node in above for parent in diagram.parents[node]}
    if remember and first in above:
        sees[last] = list({*sees[last], *sees[first], first})
    options = itertools.product(*(every_policy(sees[decision], decision) for decision in sees))
    best, solution = max(value_of(diagram, list(policies)) for policies in options), diagram.solve()
    assert solution.expected_utility == pytest.approx(best, abs=1e-12)
    followed = [([*solution.network.parents[d], d], solution.network.tables[d]) for d in diagram.decisions]
    assert value_of(diagram, followed) == pytest.approx(best, abs=1e-12)


def test_decisions_that_cannot_see_each_other_still_agree():
    """Each alone is best off choosing 0 against a random partner, but both choosing 1 is better."""
    diagram = cr.InfluenceDiagram({}, {"a": [0, 1], "b": [0, 1]}, {"U": (["a", "b"], [[3, 2], [-9, 4]])})
    assert diagram.expected_utility() == pytest.approx(4)


def test_a_long_sequence_of_decisions_forgets_what_is_useless():
    steps, keep = 25, [[[0.9, 0.1], [0.0, 1.0]], [[1.0, 0.0], [1.0, 0.0]]]
    tables = {"S0": [1.0, 0.0]} | {f"S{t + 1}": ([f"D{t}", f"S{t}"], keep) for t in range(steps)}
    decisions = {f"D{t}": (f"S{t}", [0, 1]) for t in range(steps)}
    rewards = np.array([[1.0, 0.0], [-1.0, -1.0]])
    solution = cr.InfluenceDiagram(
        tables, decisions, {f"U{t}": ([f"D{t}", f"S{t}"], rewards) for t in range(steps)}
    ).solve()
    values = np.zeros(2)
    for _ in range(steps):
        values = (rewards + np.array(keep) @ values).max(axis=0)
    assert solution.expected_utility == pytest.approx(values[0])
    assert solution["D12"].sees == ("S12",)


@pytest.mark.parametrize("suffix", ["xmlbif", "xdsl", "net"])
def test_a_diagram_comes_back_from_its_file(tmp_path, suffix):
    screening("Test").write(path := tmp_path / f"screening.{suffix}")
    for diagram in (cr.InfluenceDiagram.read(path), cr.Network.read(path)):
        assert diagram.parents == screening("Test").parents
        assert diagram.solve().expected_utility == pytest.approx(-0.083)


def test_questions_that_have_no_answer(tmp_path):
    diagram = cr.InfluenceDiagram(
        {"Out": ("Go", [[1.0, 0.0], [0.5, 0.5]])}, {"Go": [0, 1]}, {"U": ("Out", [0, 1])}
    )
    assert diagram.expected_utility({"Go": 1, "Out": 1}) == pytest.approx(1)
    with pytest.raises(cr.ModelError, match="cannot be known before 'Go'"):
        diagram.value_of_information("Out")
    with pytest.raises(cr.ModelError, match="depends on the decision 'Go'"):
        diagram.solve({"Out": 1})
    with pytest.raises(cr.DataError, match="impossible.*Out=1"):
        diagram.solve({"Go": 0, "Out": 1})
    with pytest.raises(cr.DataError, match="no decisions"):
        diagram.write(tmp_path / "diagram.bif")
    with pytest.raises(cr.ModelError, match="'U' for Go=1"):
        cr.InfluenceDiagram({}, {"Go": [0, 1]}, {"U": ("Go", {0: 1})})
    with pytest.raises(cr.ModelError, match="'U' must be finite"):
        cr.InfluenceDiagram({}, {"Go": [0, 1]}, {"U": ("Go", [0, -math.inf])})


@pytest.mark.parametrize("seed", range(12))
def test_summing_out_the_future_changes_no_value(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    names = generator.permutation(list("ABCDEFwxyz")).tolist()
    parents = random_arrows(generator, names, 0.25)
    for earlier, later in itertools.pairwise(name for name in names if name.islower()):
        parents[later] = sorted({*parents[later], earlier})
    network = with_random_tables(generator, parents, most_states=2)
    network = cr.Network.from_arrays(network.states, parents, {n: network.tables[n] for n in "ABCDEF"})
    scopes = [generator.permutation(names)[:2].tolist() for _ in range(4)]
    utilities = {f"U{at}": (scope, generator.normal(size=(2, 2))) for at, scope in enumerate(scopes)}
    diagram = cr.InfluenceDiagram.from_network(network, utilities)
    solution = diagram.solve()
    followed = [([*solution.network.parents[d], d], solution.network.tables[d]) for d in diagram.decisions]
    assert value_of(diagram, followed) == pytest.approx(solution.expected_utility, abs=1e-12)
    monkeypatch.setattr(policies, "_LARGEST_SUM", 0)
    assert diagram.expected_utility() == pytest.approx(solution.expected_utility, abs=1e-12)


def test_the_tables_multiplied_grow_in_step_with_the_decisions(monkeypatch):
    def tables_multiplied(steps):
        sizes, moves = [], [[[0.9, 0.1], [0.3, 0.7]], [[0.8, 0.2], [0.6, 0.4]]]
        monkeypatch.setattr(policies, "contract", lambda f, keep: sizes.append(len(f)) or contract(f, keep))
        tables = {"S0": [0.5, 0.5]} | {f"S{t + 1}": ([f"D{t}", f"S{t}"], moves) for t in range(steps)}
        decisions = {f"D{t}": (f"S{t}", [0, 1]) for t in range(steps)}
        utilities = {f"U{t}": ([f"D{t}", f"S{t}"], [[1, 0], [0, 0.5]]) for t in range(steps)}
        cr.InfluenceDiagram(tables, decisions, utilities).solve()
        return sum(sizes)

    assert tables_multiplied(40) < 4.5 * tables_multiplied(10)
