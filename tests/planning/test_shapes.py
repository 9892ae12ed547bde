"""However a table of observations is spelled, the planned density is the model's own."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from shaped_models import MEANS, inputs_of, problem_from, recipe_from

from credent.graph.evaluate import evaluate, evaluate_once
from credent.graph.node import data
from credent.planning import plan
from credent.planning.sites import sites_of


def log_density(sites, values):
    terms = [term for site in sites.latents + sites.likelihoods for term in site.terms()]
    found = evaluate(terms + [f for _, f in sites.factors], {n: np.array([v]) for n, v in values.items()})
    return sum(part.sum() for part in found)


def drawn_from_normals(record, values):
    """Values for some Gaussian variables, and their log density. They are affine in the record's noise."""
    edges = np.cumsum([node.size for node in record.normals])
    noise = np.random.default_rng(0).normal(size=edges[-1])
    parts = np.split(np.vstack([noise, noise + np.eye(len(noise))]), edges[:-1], axis=1)
    known = {node: np.array([value]) for node, value in values.items()}
    known |= {node: part.reshape(-1, *node.shape) for node, part in zip(record.normals, parts, strict=True)}
    drawn = evaluate([record.expressions[node] for node in record.variables], known)
    flat = np.hstack([each.reshape(len(each), -1) for each in drawn])
    slopes = flat[1:] - flat[0]
    basis, triangle = np.linalg.qr(slopes[:, slopes.any(axis=0)])
    density = stats.norm.logpdf(basis.T @ noise).sum() - np.log(np.abs(np.diag(triangle))).sum()
    return {node: each[0] for node, each in zip(record.variables, drawn, strict=True)}, density


def assert_keeps_the_density(recipe):
    """What is left, times each removed variable's conditional density, is the joint density."""
    problem, draws, replays = problem_from(recipe)
    inputs = SimpleNamespace(n=recipe.n, k=recipe.k, p=recipe.p, **inputs_of(recipe))
    for name, (spelling, names) in replays.items():
        weights = (draws[each][0] for each in names)
        expected = spelling(lambda *_, weights=weights, **__: next(weights), inputs)
        np.testing.assert_allclose(draws[name][0], expected, atol=1e-12)

    original = sites_of(problem._statement)
    sites = plan.solve(original)
    values = {
        site.value: draws[site.name][1] if site.known is None else np.nan_to_num(site.known)
        for site in original.latents
    }
    planned = log_density(sites, values)
    for record in reversed(sites.eliminated):
        if record.normals:
            drawn, density = drawn_from_normals(record, values)
            values |= drawn
        else:
            (node,) = record.variables
            density = evaluate_once(record.conditionals[node]().log_kernel(data(values[node])), values).sum()
        planned += density
    assert planned == pytest.approx(log_density(original, values), rel=1e-7), problem.explain()


# The elements of labels that are summed over jointly have no density one by one.
@pytest.mark.parametrize("seed", [seed for seed in range(70) if recipe_from(seed).law != "labels"])
def test_random_shapes_and_spellings(seed):
    assert_keeps_the_density(recipe_from(seed))


@pytest.mark.parametrize("law", ["normal", "one vector"])
@pytest.mark.parametrize("mean", MEANS)
def test_each_spelling_with_a_single_predictor(mean, law):
    fixed = {"n": 6, "k": 3, "p": 1, "effects": "student", "spread": "scalar", "seen": "all", "twice": False}
    assert_keeps_the_density(SimpleNamespace(**vars(recipe_from(0)) | fixed | {"means": [mean], "law": law}))
