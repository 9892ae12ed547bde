"""The ordinary model function that a recipe describes.

Predictors are centred, so the intercept that has a prior is the one at their means, and so are the group
intercepts that are correlated with slopes. Those at zero, which users know by name, are derived from them.
"""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.formula import priors
from credent.formula.families import Likelihood
from credent.formula.recipe import Recipe, variable_name
from credent.graph.node import Node, Source, as_node, data
from credent.graph.structural import plain
from credent.inputs.labels import rows
from credent.language.trace import Recorder

CENTRED = "_centred"


class GroupNames:
    """The names of one group term's variables, for one linear predictor."""

    def __init__(self, entry: Mapping[str, Any], output: str) -> None:
        def named(*effects: str) -> str:
            return variable_name(f"{','.join(effects)}|{entry['group']}{output}")

        self.effects = [named(effect) for effect in entry["effects"]]
        self.sds = [f"sd({name})" for name in self.effects]
        self.vectors = f"effects({named(*entry['effects'])})"
        self.matrix = f"correlations({named(*entry['effects'])})"
        pairs = itertools.combinations(enumerate(entry["effects"]), 2) if entry["is_correlated"] else ()
        self.correlations = {(i, j): f"cor({named(a, b)})" for (i, a), (j, b) in pairs}


def _axis(labels: list[str]) -> Node:
    """For `over=`: these labels, in this order."""
    array = np.array(labels, object)
    return data(array, None, Source(categories=array))


def _placed(law: Distribution, **placement: Any) -> Distribution:
    placed = copy.copy(law)
    placed.placement = placement  # type: ignore[assignment]
    return placed


class _Writer:
    def __init__(self, m: Recorder, recipe: Recipe, inputs: Mapping[str, Any]) -> None:
        self.m, self.recipe, self.inputs = m, recipe, inputs
        # A categorical response has a coefficient for each category but the first.
        self.output_axes = [(recipe.categories or [])[1:]] if recipe.family.holds == "labels" else []

    def declare(self, name: str, axes: Iterable[list[str]] = (), is_ordered: bool = False) -> Node:
        """A variable with its prior and these labelled axes. What is returned has plain axes."""
        prior, labels = priors.read(self.recipe.priors[name]), list(axes)
        shape = tuple(map(len, labels))
        if not isinstance(prior, Distribution):
            self.m[name] = np.full(shape, prior)
        elif is_ordered:
            self.m[name] = _placed(prior, shape=shape).ordered()
        else:
            # A list of parameters runs along the term's columns, not along the categories.
            prior = prior.map(lambda x, _: x[:, None] if x.ndim == 1 and len(shape) == 2 else x)
            self.m[name] = _placed(prior, over=tuple(map(_axis, labels))) if labels else prior
        return plain(self.m[name])

    def coefficients(self) -> Node | None:
        """By column, and for a categorical response by (column, category)."""
        parts = []
        for term in self.recipe.terms:
            value = self.declare(term["name"], [*filter(None, [term["labels"]]), *self.output_axes])
            parts.append(value if term["labels"] else value[None])
        return None if not parts else parts[0] if len(parts) == 1 else np.concatenate(parts)

    def fixed_part(self) -> tuple[Node, dict[str, Node]]:
        """The fixed terms' share of the linear predictor, and an ordinal response's cutpoints."""
        recipe, is_ordinal = self.recipe, self.recipe.family.holds == "ordered"
        name, level = "cutpoints" if is_ordinal else "Intercept", as_node(0.0)
        is_centred = name + CENTRED in recipe.priors
        if is_centred or name in recipe.priors:
            axes = [(recipe.categories or [])[1:]] if is_ordinal else self.output_axes
            level = self.declare(name + CENTRED * is_centred, axes, is_ordinal)
        eta = as_node(0.0) if is_ordinal else level
        if (slopes := self.coefficients()) is not None:
            eta = eta + self.inputs["fixed_columns"] @ slopes
            if is_centred:
                shift = np.array(recipe.centres) @ slopes
                self.m[name] = self.m[name + CENTRED] + (shift if is_ordinal else -shift)
        return eta, {name: level} if is_ordinal else {}

    def correlated(self, names: GroupNames, centres: list[float], labels: Node) -> list[Node]:
        m, suffix = self.m, CENTRED * any(centres)
        sds = np.stack([self.declare(name + suffix * (at == 0)) for at, name in enumerate(names.sds)])
        root = sds[:, None] * np.linalg.cholesky(self.declare(names.matrix + suffix))
        m[names.vectors] = d.MultivariateNormal(0.0, chol=root, over=labels)
        effects = [m[names.vectors][:, at] for at in range(len(names.effects))]
        at_zero, covariance = effects[0], root @ root.T
        if suffix:
            at_zero = at_zero - sum(
                centre * slope for centre, slope in zip(centres, effects[1:], strict=True)
            )
            shifted = np.concatenate([(np.array([1.0, *np.negative(centres)]) @ root)[None], root[1:]])
            covariance = shifted @ shifted.T
            m[names.sds[0]] = np.sqrt(covariance[0, 0])
        for (i, j), name in names.correlations.items():
            m[name] = covariance[i, j] / np.sqrt(covariance[i, i] * covariance[j, j])
        for name, effect in zip(names.effects, [at_zero, *effects[1:]], strict=True):
            m[name] = effect
        return effects

    def independent(self, names: GroupNames, labels: Node) -> Iterator[Node]:
        for name, sd in zip(names.effects, names.sds, strict=True):
            self.m[name] = d.Normal(0.0, sd=self.declare(sd), over=labels)
            yield self.m[name]

    def group_parts(self, output: str) -> Iterator[Node]:
        columns = itertools.count()
        for entry in self.recipe.groups:
            names, labels = GroupNames(entry, output), self.inputs[self.recipe.group_inputs[entry["group"]]]
            effects = (
                self.correlated(names, entry["centres"], labels)
                if entry["is_correlated"]
                else self.independent(names, labels)
            )
            for name, effect in zip(entry["effects"], effects, strict=True):
                by_row = effect[labels]
                yield by_row if name == "1" else by_row * self.inputs["varying_columns"][:, next(columns)]

    def likelihood(self, with_groups: bool) -> Likelihood:
        recipe, offsets = self.recipe, self.inputs["offsets"]
        fixed, own = self.fixed_part()
        parts = []
        for at, output in enumerate(recipe.outputs):
            part = fixed[..., at] if self.output_axes and fixed.ndim else fixed
            part = sum(self.group_parts(output), part) if with_groups else part
            parts.append(part + offsets if recipe.syntax.offsets or not part.ndim else part)
        eta = np.stack([0.0 * offsets, *parts], axis=-1) if self.output_axes else parts[0]
        own |= {name: self.declare(name) for name in recipe.family.priors}
        return Likelihood(eta, recipe.link, self.inputs.get("trial_counts"), own)


def model_function(
    recipe: Recipe, names: Iterable[str], expected: bool = False, groups: bool = True
) -> Callable:
    """A function of the inputs `names`. With `expected`, the response is its expectation."""

    def regression(m: Recorder, **inputs: Any) -> None:
        parts, family = _Writer(m, recipe, inputs).likelihood(groups), recipe.family
        m[recipe.response] = (
            family.expected(parts) if expected else _placed(family.law(parts), over=rows(inputs["offsets"]))
        )

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in ("m", *names)]
    regression.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return regression


def listed_names(recipe: Recipe) -> list[str]:
    """The variables that a summary shows, in its order: the few that matter first, and group effects last."""
    groups = [GroupNames(entry, output) for entry in recipe.groups for output in recipe.outputs]
    return [
        "Intercept",
        *(term["name"] for term in recipe.terms),
        "cutpoints",
        *recipe.family.priors,
        *(name for names in groups for name in (*names.sds, *names.correlations.values())),
        *(name for names in groups for name in names.effects),
    ]
