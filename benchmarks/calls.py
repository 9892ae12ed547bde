"""The cases of `every_call.py`. Each takes a folder and its sizes, and yields its calls by name, in order.

The first call of a case is the one that the others are compared with, and its result is sent back.
"""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import sparse
from scipy.special import expit

import credent as cr


@cr.model
def logistic(m, x, z):
    m.a = cr.Normal(0, sd=2.5)
    m.b = cr.Normal(0, sd=2.5, shape=2)
    m.y = cr.Bernoulli(logit=m.a + m.b[0] * x + m.b[1] * z)


@cr.model
def varying_intercepts(m, x, group):
    m.mu = cr.Normal(0, sd=10)
    m.tau = cr.HalfNormal(sd=1)
    m.a = cr.Normal(m.mu, sd=m.tau, over=group)
    m.b = cr.Normal(0, sd=10)
    m.sigma = cr.HalfNormal(sd=1)
    m.y = cr.Normal(m.a[group] + m.b * x, sd=m.sigma)


@cr.model
def local_level(m, time):
    m.step = cr.HalfNormal(sd=1)
    m.noise = cr.HalfNormal(sd=1)
    m.level = cr.Markov(cr.Normal(0, sd=10), lambda previous: cr.Normal(previous, sd=m.step), over=time)
    m.y = cr.Normal(m.level[time], sd=m.noise)


def table_of(rows, groups):
    rng = np.random.default_rng(1)
    (x, z), group = rng.normal(size=(2, rows)), np.arange(rows) % groups
    y = rng.normal(size=groups)[group] + x + rng.normal(size=rows)
    hit = rng.binomial(1, expit(x - z))
    return pd.DataFrame({"x": x, "z": z, "group": [f"g{at}" for at in group], "y": y, "hit": hit})


def drawn(post, kind):
    pyplot.close(post.plot(kind=kind))


def calls_of_a_model(folder, model, table, vector):
    """The last twentieth of the table is kept for `update`."""
    old, new = np.split(np.arange(len(table)), [len(table) * 19 // 20])
    old, new, path = table.iloc[old], table.iloc[new], folder / "fit.nc"

    def fit():
        """From binding the inputs to every variable's draws in hand."""
        fitted = model(old).given(y=old["y"]).fit(seed=1)
        return fitted, dict(fitted)

    post, draws = yield "fit", fit
    problem = model(old).given(y=old["y"])
    post.save(path)
    yield "explain", problem.explain
    yield "graph", lambda: problem.graph().save(folder / "model.svg")
    yield "simulate", lambda: problem.simulate(seed=1)
    point = {name: values[0, 0] for name, values in draws.items() if name != "y"}
    yield "log_density", lambda: problem.log_density(**point)
    yield "print", lambda: str(post)
    yield "summary", post.summary
    yield "mean, sd, interval", lambda: (post.mean(vector), post.sd(vector), post.interval(vector))
    yield "marginal", lambda: post.marginal(vector).quantile(0.5)
    yield "predict", lambda: post.predict(seed=1)["y"]
    yield "predict, new rows", lambda: post.predict(new, seed=1)["y"]
    yield "update", lambda: post.update(new, seed=1)
    yield "loo", post.loo
    yield "compare", lambda: cr.compare({"one": post, "other": post})
    yield "log_evidence", post.log_evidence
    yield "prior_check", post.prior_check
    yield "decide", lambda: post.decide(range(10), lambda at, values: -abs(at - values[vector][:, 0]))
    yield "to_datatree", post.to_datatree
    yield "save", lambda: post.save(path)
    yield "load", lambda: cr.load(path, model=model)[vector]
    for kind in ("overview", "density", "trace", "forest", "predictive", "fit", "lines"):
        yield f"plot {kind}", partial(drawn, post, kind)
    yield "report", lambda: post.report(folder / "fit.html")


def glm(folder, rows=1000):
    table = table_of(rows, 1)
    return calls_of_a_model(folder, logistic, table.assign(y=table["hit"]), "b")


def hierarchy(folder, rows=1000, groups=30):
    return calls_of_a_model(folder, varying_intercepts, table_of(rows, groups), "a")


def sequence(folder, steps=200):
    moves, noise = np.random.default_rng(1).normal(size=(2, steps))
    table = pd.DataFrame({"time": np.arange(steps), "y": 0.3 * moves.cumsum() + noise})
    return calls_of_a_model(folder, local_level, table, "level")


def formulas(folder, rows=1000, groups=20):
    table = table_of(rows, groups)
    post = yield "regress", lambda: cr.regress("y ~ x + (1 | group)", table, seed=1)
    yield "predict", lambda: post.predict(table, seed=1)["y"]
    yield "fit_many", lambda: cr.fit_many("y ~ x", table, by="group", seed=1)
    yield "cross_validate", lambda: cr.cross_validate("y ~ x + (1 | group)", table, folds=5, seed=1)


def tables(folder, rows=100_000):
    table = table_of(rows, 100).round(4)
    table.to_csv(folder / "table.csv", index=False)
    table.to_parquet(folder / "table.parquet")
    yield "pandas.read_csv", lambda: pd.read_csv(folder / "table.csv")
    for suffix in ("csv", "parquet"):
        yield f"read_table, {suffix}", partial(cr.read_table, folder / f"table.{suffix}")


def network_of(nodes):
    """Each node has up to two parents among the five before it, so the exact work is linear."""
    rng, names = np.random.default_rng(1), [f"n{at}" for at in range(nodes)]
    parents = {
        name: rng.permutation(names[max(0, at - 5) : at])[:2].tolist() for at, name in enumerate(names)
    }
    arrays = {name: rng.dirichlet([1] * 3, [3] * len(parents[name])) for name in names}
    return cr.Network.from_arrays(dict.fromkeys(names, ("low", "middle", "high")), parents, arrays)


def networks(folder, nodes=50, rows=5000):
    network = network_of(nodes)
    given = dict.fromkeys(network.nodes[::7], "low")
    yield "query", lambda: network_of(nodes).query(given=given)
    yield "most_probable", lambda: network_of(nodes).most_probable(given=given)
    yield "separated, blanket", lambda: (network.separated("n1", "n8", list(given)), network.blanket("n8"))
    yield "simulate", lambda: network.simulate(rows, seed=1)
    cases = network.simulate(rows, seed=1)
    yield "fit", lambda: network.fit(cases)
    for suffix in ("bif", "xdsl", "xmlbif", "net", "uai"):
        network.write(folder / f"network.{suffix}")
        yield f"write {suffix}", partial(network.write, folder / f"network.{suffix}")
        yield f"read {suffix}", partial(cr.Network.read, folder / f"network.{suffix}")


def decisions(folder, stages=6):
    """A machine wears out. At each stage its owner sees its state, and may repair it."""
    wear = [[[0.8, 0.2], [0.95, 0.05]], [[0.0, 1.0], [0.9, 0.1]]]
    chances = {"s0": [0.9, 0.1]} | {f"s{at + 1}": ([f"s{at}", f"d{at}"], wear) for at in range(stages)}
    diagram = cr.InfluenceDiagram(
        chances,
        decisions={f"d{at}": ([f"s{at}"], ["run", "repair"]) for at in range(stages)},
        utilities={f"u{at}": ([f"s{at}", f"d{at}"], [[5, 2], [1, 0]]) for at in range(stages)},
        states=dict.fromkeys(chances, ("good", "worn")),
    )
    yield "solve", diagram.solve


def structure(folder, rows=1000):
    cases = network_of(10).simulate(rows, seed=1)
    graphs = yield "learn_structure", lambda: cr.learn_structure(cases, seed=1)
    yield "best", graphs.best
    yield "query", lambda: graphs.query(["n1"], given={"n8": "low"})


def chains(folder, states=1000, steps=100_000):
    """A walk round a ring, as a sparse matrix."""
    onward = sparse.eye_array(states, k=1) + sparse.eye_array(states, k=1 - states)
    moves = 0.5 * onward + 0.3 * onward.T + 0.2 * sparse.eye_array(states)
    yield "stationary", lambda: cr.MarkovChain(moves).stationary()
    yield "after", lambda: cr.MarkovChain(moves).after(100)
    yield "simulate", lambda: cr.MarkovChain(moves).simulate(steps, seed=1)
    path = np.random.default_rng(1).integers(10, size=steps)
    yield "fit", lambda: cr.MarkovChain.fit([path])


def assimilation(folder, steps=100, variables=40):
    def drift(ensemble, rng):
        return 0.9 * np.roll(ensemble, 1, axis=1) + 0.3 * rng.normal(size=ensemble.shape)

    readings, initial = np.random.default_rng(1).normal(size=(steps, variables)), np.zeros(variables)
    run = partial(cr.assimilate, drift, readings, cr.Normal(initial, sd=1), sd=1, seed=1)
    yield "assimilate", run
    yield "assimilate, local", partial(run, radius=3)


def commands(folder, rows=1000):
    """Each is a new process, so imports count."""

    def command(*words):
        line = [sys.executable, "-m", "credent", *words]
        return partial(subprocess.run, line, cwd=folder, check=True, capture_output=True)

    table_of(rows, 20).to_csv(folder / "table.csv", index=False)
    network_of(10).write(folder / "network.bif")
    network_of(10).simulate(rows, seed=1).to_csv(folder / "cases.csv", index=False)
    fit = ("fit", "y ~ x + (1 | group)", "table.csv", "--seed", "1")
    command(*fit, "--save", "fit.nc")()
    yield "fit", command(*fit)
    yield "fit --save", command(*fit, "--save", "fit.nc")
    yield "fit --report", command(*fit, "--report", "fit.html")
    yield "predict", command("predict", "fit.nc", "table.csv")
    yield "compare", command("compare", "y ~ x", "y ~ x + z", "table.csv", "--seed", "1")
    yield "query", command("query", "network.bif", "n1", "--given", "n8=low")
    yield "learn", command("learn", "cases.csv")


CASES = {
    case.__name__: case
    for case in (
        *(glm, hierarchy, sequence, formulas, tables, networks, decisions),
        *(structure, chains, assimilation, commands),
    )
}
