"""Prediction: trace the model again on new inputs, keep the draws that still apply, and draw the rest."""

import math
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.errors import DataError, ModelError, ShapeError, tails_of
from credent.graph.axes import Axis
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, settle
from credent.inputs.columns import Column
from credent.language.lengths import lengthened
from credent.language.observations import is_partly_missing, observe, values_for
from credent.language.simulate import Values, draw
from credent.language.statement import Statement, check_support
from credent.language.trace import Declaration, Joint
from credent.results.draws import Draws, Variable, variables_of
from credent.results.empirical import quantiles
from credent.results.endings import Ending
from credent.results.forecast import Horizon, continued, horizon_of, is_continued
from credent.results.new_inputs import data_in, has_same_data, inputs_along_observations, with_new_scalars
from credent.results.processes import Processes, is_process
from credent.results.ties import require_untied

if TYPE_CHECKING:
    from credent.results.posterior import Posterior


def _is_indexed_by_an_input(joint: Joint, item: Declaration) -> bool:
    own = frozenset().union(*(axis.variables for axis in item.node.axes))
    picks = (node for node in joint.nodes if node.op == "take" and any(axis.inputs for axis in node.axes))
    return any(own & axis.variables and axis not in node.axes for node in picks for axis in node.attr)


def _new_rows(
    fitted: Statement, columns: Mapping[str, Column], observed_rows: Set[str], item: Declaration
) -> list[int]:
    """The axes of a fitted variable that run along rows which the new inputs replace."""

    def is_new(axis: Axis) -> bool:
        inputs = fitted.joint.inputs_along(axis) & columns.keys()
        if not all(np.array_equal(columns[n].values, fitted.inputs[n].values) for n in inputs):
            return True
        # A table of groups or of prior settings that is passed again still describes the fitted entries.
        return bool(inputs & observed_rows) and not _is_indexed_by_an_input(fitted.joint, item)

    return [at for at, axis in enumerate(item.node.axes) if is_new(axis)]


class _Predictor:
    """Decides, for each variable with its parents before it, which of its fitted draws still apply."""

    def __init__(self, fitted: Statement, posterior: Draws, horizon: Horizon, do: Mapping[str, Any]) -> None:
        self.fitted, self.posterior, self.horizon, self.do = fitted, posterior, horizon, do
        supplied = horizon.inputs
        self.columns = {name: value for name, value in supplied.items() if isinstance(value, Column)}
        self.observed_rows = inputs_along_observations(fitted)
        # Not a method, since `processes` holds it, and a cycle would keep the posterior's draws in memory.
        self._new_rows = partial(_new_rows, fitted, self.columns, self.observed_rows)
        self.rescaled = with_new_scalars(fitted, supplied)
        self.new = self._traced(supplied) if supplied or do or horizon.additions else fitted
        joint = fitted.joint
        factors = {name for name, item in joint.declarations.items() if item.is_factor}
        labelled = {name for name, item in joint.random.items() if any(a.levels for a in item.node.axes)}
        self.informed = joint.ancestors_of(factors | set(fitted.observations))
        self.reusable = self.informed | joint.ancestors_of(labelled)
        self.parents = {parent for item in joint.random.values() for parent in item.parents}
        # Variables that keep none of their fitted values, and those among them that an intervention reaches.
        self.replaced: set[str] = set()
        self.intervened: set[str] = set()
        # Variables whose new rows are drawn given their fitted ones.
        self.conditioned: set[str] = set()
        self.processes = Processes(fitted, posterior, supplied, self.new, self._new_rows)

    def _traced(self, supplied: Mapping[str, Any]) -> Statement:
        fitted = self.fitted
        for name, value in fitted.interventions.items():
            item = fitted.joint[name]
            if np.ndim(value) and name not in self.do and self._new_rows(item):
                raise DataError(
                    f"{item} was set row by row in the fit. Set it for the new rows with do={{...}}."
                )
        inputs, interventions = {**fitted.inputs, **supplied}, {**fitted.interventions, **self.do}
        new = Statement.of(fitted.function, inputs, interventions, self.rescaled)
        return new if self.columns else new.repeating(fitted)

    def _is_reached_by_do(self, item: Declaration) -> bool:
        if not self.do:
            return False
        return not self.intervened.isdisjoint(item.parents) or any(
            node.attr.interventions & self.do.keys() for node in data_in(item)
        )

    def _follows_a_replaced_parent(self, item: Declaration) -> bool:
        """Whether it is paired, element by element, with a parent whose fitted values are gone."""
        replaced = self.replaced.intersection(item.parents)
        if item.name not in self.informed:
            return bool(replaced)
        parents_axes = [axis for name in replaced for axis in self.fitted.joint[name].node.axes]
        return any(
            axis.variables & other.variables or (axis.levels and axis.levels is other.levels)
            for axis in item.node.axes
            for other in parents_axes
        )

    def _follows_a_new_scalar(self, item: Declaration) -> bool:
        if self.rescaled is self.fitted.joint or item.name not in self.rescaled.random:
            return False
        return not has_same_data(item, self.rescaled[item.name])

    def _kept(self, item: Declaration) -> Variable | None:
        """The fitted variable whose draws still apply, or None if it is drawn afresh."""
        name, fitted = item.name, self.fitted
        if self._is_reached_by_do(item):
            self.intervened.add(name)
        # An intervention changes a sequence's later steps, and not the state that they start from.
        if name in self.reusable and is_continued(fitted.joint[name], item):
            return self.posterior.variables[name]
        if name in self.intervened:
            return None
        if name not in fitted.joint.random or name not in self.reusable:
            return None
        old, shape = fitted.joint[name], item.node.shape
        if new_rows := self._new_rows(old) or self.horizon.new_rows(fitted.joint, item):
            if name in self.informed:
                if is_process(fitted, old, new_rows):
                    self.conditioned.add(name)
                require_untied(fitted, name, new_rows, "new rows", name in self.conditioned)
            return None
        grown = [at for at, size in enumerate(old.node.shape) if (size,) != shape[at : at + 1]]
        is_resized = len(shape) != old.node.ndim or any(old.node.axes[at].levels is None for at in grown)
        if grown and not is_resized:
            self._require_a_population(old, item, grown)
        # Observations are replicated, except those on which new rows depend, such as a group's covariate.
        if name in fitted.observations and (is_resized or not self.columns or name not in self.parents):
            return None
        if self._follows_a_replaced_parent(old) or (is_resized and name not in self.informed):
            return None
        if is_resized:
            raise ShapeError(
                f"{old} had shape {old.node.shape} in the fit, and has shape {shape} with these inputs. If "
                "it has one entry a row, declare it with over=cr.rows(...); if one a group, with "
                "over=labels."
            )
        if self._follows_a_new_scalar(old):
            per_row = any(fitted.joint.inputs_along(axis) & self.observed_rows for axis in old.node.axes)
            if per_row or name not in self.informed:
                return None
            raise ModelError(
                f"The distribution of {old} changes with the new inputs, so its fitted draws no longer "
                f"apply. Fit again with those inputs, or set the variable with do={{...}}."
            )
        return self.posterior.variables[name]

    def kept(self) -> dict[str, Variable]:
        found = {}
        for name, item in self.new.joint.random.items():
            if (variable := self._kept(item)) is None:
                self.replaced.add(name)
            else:
                found[name] = variable
        return found

    def _require_a_population(self, old: Declaration, new: Declaration, grown: list[int]) -> None:
        levels = new.node.axes[grown[0]].levels
        assert levels is not None and old.distribution is not None
        what = f"the new label '{levels.labels[old.node.shape[grown[0]]]}' of '{levels.name}'"
        if not old.distribution.is_proper:
            raise ModelError(
                f"{old} cannot be drawn for {what}, because its prior is improper. Give it a proper prior, "
                "or leave that label out."
            )
        require_untied(self.fitted, old.name, grown, what)


def _given_values(item: Declaration, node: Node, given: Any, kept: np.ndarray | None) -> np.ndarray:
    """The values that a variable is given, with NaN for those to be drawn."""
    assert item.distribution is not None
    values = values_for(item.name, node, given)
    if values.shape not in ((), node.shape):
        raise ShapeError(
            f"{item} has shape {node.shape} here, but it was given shape {values.shape}. Pass one value for "
            "each element, with NaN for those to be drawn."
        )
    values = np.broadcast_to(values, node.shape)
    check_support(item, item.distribution, observe(item.name, item.node, values))
    if is_partly_missing(item.distribution, np.isnan(values)):
        raise ModelError(f"{item} has vectors that are given only in part. Give each whole, or not at all.")
    if kept is not None and not np.isnan(values[tuple(map(slice, kept.shape[1:]))]).all():
        raise _evidence(item.name, "the rest of the posterior")
    return values


def _evidence(name: str, about: str) -> ModelError:
    return ModelError(
        f"Being given '{name}' would be evidence about {about}. Fit again with it observed to use that "
        f"evidence, or pass it in do={{...}} to set the value instead."
    )


def _draw(
    item: Declaration, node: Node, values: Values, count: int, rng: np.random.Generator, threads: int | None
) -> np.ndarray:
    try:
        return draw(item, node.shape, values, count, rng, threads)
    except MemoryError:
        raise DataError(
            f"{count:,} draws of {item}, of shape {node.shape}, need {8e-9 * count * node.size:,.0f} GB. "
            "Predict fewer rows at a time."
        ) from None


def predict(
    fitted: Statement,
    posterior: "Posterior",
    table: Any,
    keywords: Mapping[str, Any],
    given: Mapping[str, Any],
    do: Mapping[str, Any],
    rng: np.random.Generator,
) -> dict[str, Variable]:
    horizon = horizon_of(fitted, table, keywords)
    with lengthened(horizon.additions):
        predictor = _Predictor(fitted, posterior, horizon, do)
    new, count = predictor.new, math.prod(posterior._leading)
    for name in given:
        if new.joint[name].distribution is None:
            raise ModelError(
                f"'{name}' is not a random variable, so predict cannot be given it. Use do={{...}} alone."
            )
    old = predictor.kept()
    sequences = [name for name in old if is_continued(fitted.joint[name], new.joint[name])]
    ending, starts = None, {}
    if sequences and not (given or predictor.conditioned):
        with suppress(NoSuchForm):
            ending = Ending(fitted.joint, new, horizon, old, sequences)
    if ending:
        # Imported here, since most predictions need no part of the planner.
        from credent.results.states import last_states

        starts = last_states(posterior, old, sequences, rng)
    values: Values = {}
    drawn: set[str] = set()
    for name, item in new.joint.random.items():
        item = ending.items[name] if ending else item
        node = item.node if ending else new.variable(name)
        kept = starts[name] if name in starts else old[name].flat if name in old else None
        known = np.array(np.nan)
        if name in given:
            if name in predictor.conditioned:
                raise _evidence(name, "the rest of the posterior")
            if fresh := sorted(drawn.intersection(item.parents)):
                raise _evidence(name, f"'{fresh[0]}', which is drawn for these inputs")
            padded = horizon.padded(fitted.joint, item, given[name])
            known = _given_values(item, node, padded, None if name in fitted.observations else kept)
        is_known = ~np.isnan(known)
        if is_known.all():
            values[node] = settle(known[None], node.kind)
        elif kept is not None and kept.shape[1:] == node.shape and not is_known.any():
            values[node] = kept
        elif name in predictor.conditioned:
            values[node] = predictor.processes.draw(name, values, count, rng)
            drawn.add(name)
        elif kept is not None and name in sequences:
            values[node] = continued(item, kept, values, count, rng)
            drawn.add(name)
        else:
            values[node] = _draw(item, node, values, count, rng, posterior.options.threads)
            drawn.add(name)
            if kept is not None:
                values[node][(slice(None), *map(slice, kept.shape[1:]))] = kept
            if is_known.any():
                values[node][:, is_known] = known[is_known]
    whole = variables_of(new, values.__getitem__, is_posterior=False)
    later = {name: horizon.later_part(fitted.joint, new.joint[name], each) for name, each in whole.items()}
    return {name: ending.result(each, values) for name, each in later.items()} if ending else later


def summary_columns(name: str, draws: np.ndarray, prob: float) -> dict[str, np.ndarray]:
    """For draws by (chain, draw, row): each row's mean, sd and central interval."""
    pooled = draws.reshape(-1, draws.shape[-1])
    # The ends for a count are counts.
    method = "linear" if pooled.dtype.kind == "f" else "inverted_cdf"
    lower, upper = quantiles(pooled, tails_of(prob), method)
    parts = {"mean": pooled.mean(axis=0), "sd": pooled.std(axis=0), "lower": lower, "upper": upper}
    return {f"{name}_{part}": values for part, values in parts.items()}
