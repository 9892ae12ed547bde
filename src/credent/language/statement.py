"""A model with its inputs, interventions and observations: everything that defines a posterior."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from credent.distributions.base import Distribution
from credent.errors import DataError, ModelError, ShapeError, blaming, unknown_name
from credent.graph.axes import PLAIN
from credent.graph.clock import Stopwatch, data_work
from credent.graph.node import Node, Substitution, variable
from credent.inputs.columns import as_input, columns_of
from credent.language.lengths import lengthened, without_additions
from credent.language.observations import Observation, observe, values_for
from credent.language.trace import Declaration, Joint, trace


def input_defaults(function: Callable) -> dict[str, Any]:
    """A model function's inputs, each with its default or `inspect.Parameter.empty`."""
    parameters = list(inspect.signature(function).parameters.values())
    if not parameters or any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
        raise ModelError(
            f"A model function takes m and then each input by name: def {function.__name__}(m, x)."
        )
    return {parameter.name: parameter.default for parameter in parameters[1:]}


def bind(function: Callable, table: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Match a table's columns and some keywords to a model's inputs."""
    defaults = input_defaults(function)
    for name in keywords:
        if name not in defaults:
            error = unknown_name(name, list(defaults), f"input of {function.__name__}")
            error.args = (f"{error} Observations go to .given(...).",)
            raise error
    found, headings = ({}, []) if table is None else columns_of(table, list(defaults))
    values = {**defaults, **found, **keywords}
    for name, value in values.items():
        if value is inspect.Parameter.empty:
            raise missing_input(function, name, headings)
    return {name: as_input(value, name) for name, value in values.items()}


def missing_input(function: Callable, name: str, headings: list[str]) -> DataError:
    where = (
        f"The table has no such column; it has {', '.join(headings[:30])}."
        if headings
        else f"Pass {name}=..."
    )
    return DataError(f"The model {function.__name__} needs the input '{name}'. {where}")


def substituted(distribution: Distribution, substitute: Substitution) -> Distribution:
    return distribution.map(lambda node, _: substitute(node))


def _is_rounded(node: Node) -> bool:
    """np.round ends by dividing by a power of ten."""
    if node.op == "divide" and node.args[1].equals(1):
        node = node.args[0]
    return node.op in ("floor", "rint")


@dataclass(frozen=True, eq=False)
class Statement:
    function: Callable
    inputs: Mapping[str, Any]
    joint: Joint
    stopwatch: Stopwatch
    interventions: Mapping[str, Any] = field(default_factory=dict)
    observations: Mapping[str, Observation] = field(default_factory=dict)
    # The trace from which labels and summaries of inputs carry over, if there is one.
    fitted: Joint | None = None
    # After an update, the inputs of the first fit, from which those summaries came.
    first_inputs: Mapping[str, Any] | None = None

    @classmethod
    def of(
        cls,
        function: Callable,
        inputs: Mapping[str, Any],
        interventions: Mapping[str, Any] | None = None,
        fitted: Joint | None = None,
    ) -> "Statement":
        stopwatch = Stopwatch()
        with stopwatch.running("compile"), lengthened(inputs):
            joint = trace(function, without_additions(inputs), interventions or {}, fitted)
        return cls(function, inputs, joint, stopwatch, interventions or {}, {}, fitted)

    def do(self, values: Mapping[str, Any]) -> "Statement":
        fixed = dict(self.interventions)
        for name, value in values.items():
            if name in self.observations:
                raise ModelError(
                    f"'{name}' is observed already. A variable is either observed or set by do()."
                )
            fixed[name] = values_for(name, self.joint[name].node, value)
        changed = Statement.of(self.function, self.inputs, fixed, self.fitted)
        return changed.given({name: observation.values for name, observation in self.observations.items()})

    def given(self, values: Mapping[str, Any]) -> "Statement":
        observations = dict(self.observations)
        with data_work:
            for name, value in values.items():
                item = self.joint[name]
                observations[name] = observe(name, item.node, value)
                self._check_may_be_observed(item, observations[name])
            result = replace(self, observations=observations)
            result.check_observed(values.keys())
        return result

    def repeating(self, other: "Statement") -> "Statement":
        """This model, with each variable repeated as the other's observations repeat it."""
        shapes = {
            name: self.joint[name].node.shape for name in other.observations if name in self.joint.random
        }
        same = {
            name: seen
            for name, seen in other.observations.items()
            if seen.values.shape[len(seen.repeats) :] == shapes.get(name)
        }
        return replace(self, observations=same)

    def _check_may_be_observed(self, item: Declaration, observation: Observation) -> None:
        if item.name in self.interventions:
            raise ModelError(f"'{item.name}' is set by do(). A variable is either observed or set.")
        if item.distribution is None and (item.is_factor or item.node.is_data or not self._is_discrete(item)):
            raise ModelError(
                f"{item} is not a random variable or a discrete function of some, so it cannot be observed. "
                f"Give it a distribution, as in cr.Normal(value, sd=...), or fix it with do({item.name}=...)."
            )
        if not observation.repeats:
            return
        if item.name in self.joint.with_children or item.distribution is None:
            children = list(self.joint.children_of([item.name]))
            reason = f"'{children[0]}' depends on it" if children else "it is a derived quantity"
            raise ShapeError(
                f"{item} has shape {item.node.shape}, and observations of shape {observation.values.shape} "
                f"would repeat it, but {reason}. Declare it with shape= or over=cr.rows(...)."
            )

    def _is_discrete(self, item: Declaration) -> bool:
        parents = (self.joint[name].distribution for name in item.parents)
        if item.node.kind != "float" or _is_rounded(item.node):
            return True
        return all(parent and parent.support.discrete for parent in parents)

    @cached_property
    def _repeated(self) -> dict[str, Node]:
        nodes = {name: self.joint[name].node for name in self.observations}
        return {
            name: variable(
                name, seen.values.shape, (PLAIN,) * len(seen.repeats) + nodes[name].axes, nodes[name].kind
            )
            for name, seen in self.observations.items()
            if seen.repeats
        }

    def variable(self, name: str) -> Node:
        """A declaration's node, with the axes that its observations add."""
        return self._repeated[name] if name in self._repeated else self.joint[name].node

    def known_values(self, names: Iterable[str] | None = None) -> Substitution:
        """Puts in the data for each variable that is observed in full, or only for those named."""
        seen = (
            self.observations
            if names is None
            else {n: self.observations[n] for n in names if n in self.observations}
        )
        return Substitution(
            {
                self.joint[name].node: observation.as_node(self.joint[name].node)
                for name, observation in seen.items()
                if name in self.joint.random and observation.missing is None and not observation.repeats
            }
        )

    def check_observed(self, names: Collection[str]) -> None:
        """Check these observations, and the parameters that they settle."""
        joint = self.joint
        affected = [name for name in names if name in joint.random]
        children = joint.children_of(affected)
        if children:
            affected = [name for name in joint.random if name in children or name in names]
        substitute = self.known_values(joint.parents_of(affected))
        for name in affected:
            item = joint[name]
            assert item.distribution is not None
            with blaming(item):
                distribution = substituted(item.distribution, substitute)
                if name in children:
                    distribution.check()
            if name in self.observations:
                check_support(item, distribution, self.observations[name])


def check_support(item: Declaration, distribution: Distribution, observation: Observation) -> None:
    inside = distribution.support.contains(observation.as_node(item.node))
    absent = np.isnan(observation.values).any(axis=tuple(range(-len(distribution.event()[0]), 0)))
    outside = ~(_known_part(inside) | absent)
    if outside.any():
        where = tuple(np.argwhere(outside)[0]) if outside.shape else ()
        place = f" at position {', '.join(map(str, where))}" if where else ""
        raise DataError(
            f"{item} is observed as {observation.values[where]}{place}, outside the support of its "
            f"{type(distribution).__name__} distribution: it must be {distribution.support.describe()}. "
            "Correct the value, mark it missing with NaN, or choose another distribution."
        )


def _known_part(condition: Node) -> np.ndarray:
    """What the data say of a conjunction, with the terms that depend on variables taken as true."""
    if condition.op == "logical_and":
        return _known_part(condition.args[0]) & _known_part(condition.args[1])
    return condition.value if condition.is_data else np.array(True)
