"""Small models of tables of observations, in the many spellings that NumPy allows."""

from types import SimpleNamespace

import numpy as np

import credent as cr

GROUPS, KINDS = 3, 2
# Each gives a mean that broadcasts to (n, k), from coefficients w(shape) and the inputs.
MEANS = {
    "product": lambda w, s: s.x @ w(s.p, s.k),
    "transposed": lambda w, s: s.x @ w(s.k, s.p).T,
    "both transposed": lambda w, s: (w(s.k, s.p) @ s.x.T).T,
    "data transposed": lambda w, s: s.xt.T @ w(s.p, s.k),
    "from the left": lambda w, s: (w(s.k, s.p) @ s.xt).T,
    "one column": lambda w, s: s.x @ w(s.p, 1),
    "one row": lambda w, s: s.x[:1] @ w(s.p, s.k),
    "one row transposed": lambda w, s: s.x @ w(1, s.p).T,
    "vector": lambda w, s: (s.x @ w(s.p))[:, None],
    "vector from the left": lambda w, s: (w(s.p) @ s.xt)[:, None],
    "by column": lambda w, s: s.c @ w(s.p),
    "columns of data": lambda w, s: w(1, s.p) @ s.c.T,
    "row factors": lambda w, s: w(s.n, s.p) @ s.c.T,
    "reshaped": lambda w, s: s.x @ w(s.p * s.k).reshape(s.p, s.k),
    "ravelled": lambda w, s: (s.x @ w(s.p, s.k)).ravel().reshape(s.n, s.k),
    "sliced": lambda w, s: s.x @ (v := w(s.p + 1, s.k))[1:] + v[0],
    "column of a product": lambda w, s: (s.x @ w(s.p, 2))[:, 1:],
    "einsum": lambda w, s: np.einsum("np,pk->nk", s.x, w(s.p, s.k)),
    "einsum of three axes": lambda w, s: np.einsum("nkp,kp->nk", s.cube, w(s.k, s.p)),
    "batched": lambda w, s: s.cube @ w(s.p),
    "batched by row": lambda w, s: (s.cube @ w(GROUPS, s.p)[s.i][:, :, None])[:, :, 0],
    "last sum": lambda w, s: (s.cube * w(s.k, s.p)).sum(axis=-1),
    "middle sum": lambda w, s: np.sum(s.x[:, :, None] * w(s.p, s.k), axis=1),
    "first sum": lambda w, s: np.sum(s.xt[:, :, None] * w(s.p, 1, s.k), axis=0),
    "keepdims": lambda w, s: (s.x * w(s.p)).sum(axis=1, keepdims=True),
    "centred": lambda w, s: (v := w(GROUPS, s.k))[s.i] - v.mean(axis=0, keepdims=True),
    "outer": lambda w, s: np.outer(s.x[:, 0], w(s.k)),
    "cumsum": lambda w, s: np.cumsum(s.x @ w(s.p, s.k), axis=1),
    "stacked": lambda w, s: np.stack([s.x @ v for v in [w(s.k, s.p)[at] for at in range(s.k)]], axis=1),
    "where": lambda w, s: np.where(s.x[:, :1] > 0, w(s.k), w(1, 1)),
    "low rank": lambda w, s: s.x @ w(s.p, 1) @ w(1, s.k),
    "scaled product": lambda w, s: (s.x @ w(s.p, s.k)) * s.c[:, 0],
    "scaled data": lambda w, s: w() * s.cube[:, :, 0],
    "scaled twice": lambda w, s: ((w() * s.cube[:, :, 0]).ravel() * s.ij.ravel()).reshape(s.n, s.k),
    "broadcast": lambda w, s: np.broadcast_to(w() * s.c[:, 0], (s.n, s.k)),
    "sum of data": lambda w, s: np.sum(w() * s.cube.transpose(2, 0, 1), axis=0),
    "sum by group": lambda w, s: np.sum(s.xt[:, :, None] * w(s.p, GROUPS)[:, s.ij], axis=0),
    "joined": lambda w, s: np.concatenate([s.x, s.x**2], axis=1) @ w(2 * s.p, s.k),
    "slopes by group": lambda w, s: np.einsum("np,npk->nk", s.x, w(GROUPS, s.p, s.k)[s.i]),
}
# These only pick elements, so a conjugate prior can go through them.
PICKS = {
    "scalar": lambda w, s: w(),
    "unit": lambda w, s: w(1, 1),
    "columns": lambda w, s: w(s.k),
    "columns kept": lambda w, s: w(1, s.k),
    "rows": lambda w, s: w(s.n, 1),
    "rows by newaxis": lambda w, s: w(s.n)[:, None],
    "cells": lambda w, s: w(s.n, s.k),
    "cells transposed": lambda w, s: w(s.k, s.n).T,
    "gather rows": lambda w, s: w(GROUPS, s.k)[s.i],
    "gather columns": lambda w, s: w(s.k, GROUPS)[:, s.i].T,
    "gather both": lambda w, s: w(GROUPS, KINDS)[s.i[:, None], s.j],
    "gather by matrix": lambda w, s: w(GROUPS)[s.ij],
    "gather three axes": lambda w, s: w(GROUPS, s.k, KINDS)[s.i, :, s.i % KINDS],
    "labels": lambda w, s: w(over=s.g)[s.g][:, None],
    "two labels": lambda w, s: w(over=(s.g, s.h))[s.g, s.h][:, None],
    "label and column": lambda w, s: w(s.k, over=s.g)[s.g],
}
EFFECTS = ["known", "known", "shared scale", "scales by column", "hierarchy", "vectors", "student"]
LAWS = ["normal"] * 6 + ["lognormal", "bernoulli", "poisson", "categorical"] * 2 + ["vector"] * 4
LAWS += [
    "beta",
    "gamma",
    "dirichlet",
    "mixture",
    "labels",
    "labels",
    "multinomial",
    "one vector",
    "one vector",
]
LAYOUTS = {
    "as it is": lambda a: a,
    "also as it is": lambda a: a,
    "transposed": lambda a: a.T,
    "flat": lambda a: a.ravel(),
    "three axes": lambda a: a[:, None, :],
}


def recipe_from(seed):
    rng = np.random.default_rng(seed)

    def one_of(options):
        return list(options)[rng.integers(len(options))]

    return SimpleNamespace(
        seed=seed,
        n=one_of([1, 3, 6, 40, 40]),
        k=one_of([1, 2, 3, 3]),
        p=one_of([1, 2, 3]),
        means=[one_of(MEANS | PICKS) for _ in range(one_of([1, 1, 2]))],
        pick=one_of(PICKS),
        spread=one_of(["scalar"] * 8 + ["columns"] * 4 + [*PICKS]),
        noise=one_of(["known", "data", "half", "half", "variance", "precision", "both"]),
        effects=one_of(EFFECTS),
        law=one_of(LAWS),
        layout=one_of(LAYOUTS),
        matrix=one_of(["known", "scaled", "lkj", "batch", "precision"]),
        rounded=one_of([False, True]),
        twice=one_of([False, False, True]),
        seen=one_of(["all", "all", "gaps", "gaps", "repeated", "repeated with gaps"]),
    )


def inputs_of(r):
    rng = np.random.default_rng(r.seed)

    def numbers(*shape):
        return rng.integers(2, size=shape) - 0.5 if r.rounded else rng.normal(size=shape)

    x, rows = numbers(r.n, r.p), np.arange(r.n)
    arrays = {"x": x, "xt": x.T.copy(), "c": numbers(r.k, r.p), "cube": numbers(r.n, r.k, r.p)}
    indices = {"i": rng.integers(GROUPS, size=r.n), "j": rng.integers(KINDS, size=r.k)}
    return arrays | indices | {"ij": rng.integers(GROUPS, size=(r.n, r.k)), "g": rows % 4, "h": rows % 3}


class Body:
    """Declares a recipe's variables. `replays` repeats each derived quantity in plain NumPy."""

    def __init__(self, m, r, inputs):
        self.m, self.r, self.count, self.replays = m, r, 0, {}
        self.s = SimpleNamespace(n=r.n, k=r.k, p=r.p, **inputs)

    def declare(self, value):
        self.count += 1
        setattr(self.m, f"v{self.count}", value)
        return getattr(self.m, f"v{self.count}")

    def built(self, spelling, prior):
        names = []

        def w(*shape, over=None):
            placement = ({"shape": shape} if shape else {}) | ({} if over is None else {"over": over})
            value = self.declare(prior(**placement))
            names.append(f"v{self.count}")
            return value

        result = spelling(w, self.s)
        if result.ndim and result.size > 1:
            self.declare(result * 1.0)
            self.replays[f"v{self.count}"] = spelling, names
        return result

    def effect(self, **placement):
        how, last = self.r.effects, placement.get("shape", ())[-1:]
        if how == "student":
            return cr.StudentT(5, 0.1, scale=0.7, **placement)
        if how == "vectors" and last and "over" not in placement:
            cov = (np.eye(*last) + 0.4) * self.declare(cr.Gamma(4, rate=8))
            return cr.MultivariateNormal(np.zeros(placement["shape"]) + 0.1, cov=cov)
        if how in ("known", "vectors"):
            return cr.Normal(0.1, sd=0.7, **placement)
        own = {"shape": last} if last and how != "shared scale" else {}
        centre = self.declare(cr.Normal(0, sd=0.5, **own)) if how == "hierarchy" else 0.1
        return cr.Normal(centre, sd=self.declare(cr.Gamma(4, rate=8, **own)), **placement)

    def laid_out(self, value, layout=None):
        return LAYOUTS[layout or self.r.layout](value + np.zeros((self.r.n, self.r.k)))

    def spread(self):
        r, pick = self.r, PICKS[self.r.spread]
        if r.noise in ("known", "data"):
            return "sd", 0.8 if r.noise == "known" else 1 + self.s.x[:, :1] ** 2
        name, prior = {
            "variance": ("var", lambda **at: cr.InverseGamma(4, scale=3, **at)),
            "precision": ("precision", lambda **at: cr.Gamma(4, rate=3, **at)),
        }.get(r.noise, ("sd", lambda **at: cr.LogNormal(0, sd=0.3, **at)))
        return name, self.built(pick, prior) * (1 + self.s.x[:, :1] ** 2 if r.noise == "both" else 1)

    def covariance(self):
        r = self.r
        known = np.eye(r.k) + 0.3
        if r.matrix == "lkj" and r.k > 1:
            sd = self.declare(cr.LogNormal(0, sd=0.3, shape=r.k))
            return {"cov": sd[:, None] * self.declare(cr.LKJ(r.k, 3)) * sd}
        if r.matrix == "batch":
            return {
                "cov": known * self.declare(cr.InverseGamma(4, scale=3, shape=GROUPS))[self.s.i, None, None]
            }
        if r.matrix == "precision":
            return {"precision": known * self.declare(cr.Gamma(4, rate=3))}
        return {"cov": known * (self.declare(cr.InverseGamma(4, scale=3)) if r.matrix == "scaled" else 1)}

    def likelihood(self):
        """Gives a function that makes the distribution, so that several likelihoods can share variables."""
        r, shape = self.r, (self.r.n, self.r.k)
        placed = {"shape": shape} if "as it is" in r.layout else {}
        lay = (lambda value: value) if placed else self.laid_out
        if r.law == "beta":
            chance = self.built(PICKS[r.pick], lambda **at: cr.Beta(2, 3, **at))
            return lambda: cr.Bernoulli(lay(chance), **placed)
        if r.law == "gamma":
            rate = self.built(PICKS[r.pick], lambda **at: cr.Gamma(3, rate=1, **at))
            return lambda: cr.Poisson(lay(rate * (1 + self.s.c[:, 0] ** 2)), **placed)
        if r.law in ("dirichlet", "multinomial"):
            table = self.declare(cr.Dirichlet(np.ones((GROUPS, r.k, 3)) * 2))
            rows = [table[self.s.i], table[0], table[self.s.ij, 0], table[self.s.i, :1]][r.seed % 4]
            if r.law == "multinomial":
                return lambda: cr.Multinomial(1 + self.s.ij, rows)
            return lambda: cr.Categorical(rows, shape=shape)
        mean = sum(self.built((MEANS | PICKS)[name], self.effect) for name in r.means)
        if r.law == "labels":
            mean = mean + self.built(PICKS[r.pick], lambda **at: cr.Bernoulli(0.4, **at))
        if r.law == "bernoulli":
            return lambda: cr.Bernoulli(logit=lay(mean), **placed)
        if r.law == "poisson":
            return lambda: cr.Poisson(log_rate=lay(mean / 3), **placed)
        if r.law == "categorical":
            return lambda: cr.Categorical(
                logit=self.laid_out(mean, "three axes" if r.seed % 2 else "as it is")
            )
        if r.law == "vector":
            matrix = self.covariance()
            return lambda: cr.MultivariateNormal(self.laid_out(mean, "as it is"), **matrix)
        if r.law == "one vector":
            flat = np.ravel(mean if mean.shape == shape else np.broadcast_to(mean, shape))
            cov = self.declare(cr.Gamma(4, rate=3)) * np.eye(flat.size) + 0.5
            return lambda: cr.MultivariateNormal(flat, cov=cov)
        name, spread = self.spread()
        kind, spreads = cr.LogNormal if r.law == "lognormal" else cr.Normal, {name: lay(spread)}
        if r.law == "mixture":
            weights = self.declare(cr.Dirichlet(np.ones(2)))
            return lambda: cr.Mixture(weights, [kind(lay(mean) + at, **spreads) for at in (0, 2)], **placed)
        if r.law == "lognormal":
            spreads = {"sd": lay(spread)}
        return lambda: kind(lay(mean), **spreads, **placed)


def problem_from(r):
    """The problem, with data drawn from it, and its derived quantities' replays."""
    replays = {}

    @cr.model
    def model(m, x, xt, c, cube, i, j, ij, g, h):
        body = Body(m, r, {"x": x, "xt": xt, "c": c, "cube": cube, "i": i, "j": j, "ij": ij, "g": g, "h": h})
        law = body.likelihood()
        m.y = law()
        if r.twice:
            m.z = law()
        replays.update(body.replays)

    prior = model(**inputs_of(r))
    draws = prior.simulate(3, seed=r.seed)
    y = draws["y"] * 1.0 if "repeated" in r.seen else draws["y"][0] * 1.0
    if "gaps" in r.seen and y.size > 3:
        is_whole = r.law == "multinomial" or (r.law == "vector" and r.seed % 2)
        rows = y.reshape(-1, y.shape[-1] if is_whole else 1)
        rows[1::5] = np.nan
        y = rows.reshape(y.shape)
    return prior.given(y=y, **({"z": draws["z"][0]} if r.twice else {})), draws, replays
