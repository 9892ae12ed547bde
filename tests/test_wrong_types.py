"""An argument of the wrong type gets an error of ours, which says what is wanted."""

import pytest
from released_models import PAIR, RELEASED

import credent as cr

NETWORK = cr.Network({"A": [0.5, 0.5]})
TAKE_A_PATH = {
    "load": cr.load,
    "save": lambda path: cr.load(RELEASED / "posterior_v2.nc").save(path),
    "read_table": cr.read_table,
    "read a network": cr.Network.read,
    "write a network": NETWORK.write,
    "resume": lambda path: cr.assimilate(abs, resume=path or 0),
    "save a run": lambda path: cr.assimilate(abs, initial=[0.0, 1.0], sd=1).save(path),
}


@pytest.mark.parametrize("call", TAKE_A_PATH)
@pytest.mark.parametrize("path", [None, 3, "a\0.bif"])
def test_what_is_no_path(call, path):
    with pytest.raises(cr.DataError, match="path must be text"):
        TAKE_A_PATH[call](path)


def test_a_path_may_begin_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    cr.load(RELEASED / "posterior_v2.nc").save("~/fit.nc")
    assert cr.load("~/fit.nc").chains == 2 and (tmp_path / "fit.nc").exists()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cr.model("y ~ x"), "A model must be a function"),
        (lambda: PAIR.simulate(3).decide(2, max), "actions must be a list"),
        (lambda: PAIR.simulate(3).decide([1], {1: 0}), "utility must be a function"),
        (lambda: cr.read_table("a.csv", used=1), "list of names"),
        (lambda: cr.fit_many("y ~ 1", {"y": [1]}, by=0), "name of a column"),
        (lambda: cr.Network({"A": [1]}, parents=[("A", "B")]), "parents must be a dict"),
        (lambda: cr.Network.from_cases({"A": [0]}, {"A": []}, ["no", "yes"]), "states must be a dict"),
        (lambda: NETWORK.adjustment_set(0, "A"), "no node named '0'"),
        (lambda: NETWORK.hamming_distance({"A": []}), "must be a Network"),
        (lambda: NETWORK.expectation(["A"]), "a node, or a function"),
        (lambda: NETWORK.write("a.bif", dialect=None), "dialect must be"),
    ],
)
def test_other_arguments(call, message):
    with pytest.raises(cr.CredentError, match=message):
        call()
