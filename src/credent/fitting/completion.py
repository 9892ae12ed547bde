"""Completes the draws of the sampled variables with those of all the others, each when first needed."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from credent.compiler.program import Program
from credent.engines.drawing import draw_all
from credent.engines.runtime import single_threaded_blas
from credent.errors import blaming
from credent.fitting.imputation import imputations
from credent.graph.clock import Stopwatch
from credent.graph.evaluate import evaluate
from credent.graph.node import Node, ancestors, settle
from credent.language.simulate import Values, draw, draw_from
from credent.language.statement import Statement
from credent.memory import require_memory
from credent.planning.elimination import Elimination
from credent.planning.sequences.records import Filtered
from credent.planning.sequences.thinning import Bridges
from credent.results.draws import Variable, filled_in, variables_of
from credent.seeds import seed_sequence

# Variables with more values than this, over all draws, wait until they are asked for.
MOST_VALUES_DRAWN_AT_ONCE = 5e7
# Below this many operations NumPy has finished before a compiler would have.
_FEWEST_COMPILED_OPERATIONS = 3e6


class Completion:
    """Call it with a random variable's node to get its draws, by (draw, ...).

    Each variable has its own random stream, so the order in which they are asked for does not matter.
    Variables are known by name, since an update's eliminations come from a trace of the new rows alone.
    """

    def __init__(
        self,
        statement: Statement,
        sampled: Mapping[str, np.ndarray],
        eliminated: Sequence[Elimination],
        count: int,
        seed: int,
    ) -> None:
        self._statement, self._draws, self._count, self._seed = statement, dict(sampled), count, seed
        self._eliminated = eliminated
        self._record_of = {node.attr: record for record in eliminated for node in record.variables}
        self._sampled = set(sampled)
        self._imputed: dict[str, np.ndarray] = {}
        # What forward draws are made from: their parents, and the expressions that several of them share.
        self._values: Values = {}

    def about(self, statement: Statement) -> "Completion":
        """The same draws, completed for another trace of the model."""
        other = Completion(statement, {}, self._eliminated, self._count, self._seed)
        other._draws = self._draws
        return other

    def _is_large(self, size: int) -> bool:
        return self._count * size > MOST_VALUES_DRAWN_AT_ONCE

    def large_eliminated(self) -> set[str]:
        """The eliminated variables that are too large to draw at once, or that need one that is."""
        large: set[str] = set()
        for record in reversed(self._eliminated):
            if record.variables[0].attr not in self._sampled and (
                self._is_large(sum(node.size for node in record.variables))
                or (large and any(parent.attr in large for parent in record.parents))
            ):
                large.update(node.attr for node in record.variables)
        return large

    def _large(self) -> set[str]:
        """The declarations whose unknown elements cannot be had without a large array."""
        statement, large = self._statement, self.large_eliminated()
        # An observed variable's children need it whole, however few of its elements are missing.
        large_whole = set(large)
        for name, item in statement.joint.declarations.items():
            seen = statement.observations.get(name)
            if name in self._sampled or name in self._record_of or (seen and seen.missing is None):
                continue
            size = statement.variable(name).size if item.distribution else 0
            needs_large = bool(large_whole) and not large_whole.isdisjoint(item.parents)
            if needs_large or self._is_large(size):
                large_whole.add(name)
            if needs_large or self._is_large(seen.missing_count if seen else size):
                large.add(name)
        return large

    def is_drawn_back(self, name: str) -> bool:
        return name in self._record_of

    def needed_for(self, names: Iterable[str]) -> set[str]:
        """These declarations, and all that `draw_back` and their own draws are computed from."""
        bridged = [node.attr for r in self._eliminated if isinstance(r, Bridges) for node in r.variables]
        needed: set[str] = set()
        waiting = [*names, *bridged]
        while waiting:
            name = waiting.pop()
            seen = self._statement.observations.get(name)
            if name in needed or (seen and seen.missing is None and name in self._statement.joint.random):
                continue
            needed.add(name)
            if record := self._record_of.get(name):
                waiting += [node.attr for node in (*record.variables, *record.parents)]
            elif name not in self._sampled:
                waiting += self._statement.joint[name].parents
        return needed

    def variables(self, names: Collection[str] | None = None) -> dict[str, Variable]:
        """The posterior's variables, or only those named."""
        variables, large = variables_of(self._statement, self, is_posterior=True), self._large()
        variables = {name: v for name, v in variables.items() if names is None or name in names}
        for name, variable in variables.items():
            changes: dict[str, Callable] = {}
            if variable.observed is not None and name not in self._sampled and name not in self._record_of:
                changes["impute"] = partial(self._imputations, name)
            if name in large:
                changes["two_draws"] = partial(self._two_draws, name)
            variables[name] = replace(variable, **changes) if changes else variable  # type: ignore[arg-type]
        return variables

    def _two_draws(self, name: str) -> np.ndarray:
        ends = {known: self._draws[known][[0, -1]] for known in self._sampled}
        return Completion(self._statement, ends, self._eliminated, 2, self._seed)(
            self._statement.variable(name)
        )

    def draw_back(self, names: Iterable[str], stopwatch: Stopwatch) -> None:
        """Draw these eliminated variables, unless an exact posterior has a sequence and may never need to."""
        for record in (record for record in self._eliminated if isinstance(record, Bridges)):
            self._draw_back((parent.attr for parent in record.parents), stopwatch)
            self._draw(record, stopwatch)
        if self._sampled or not any(isinstance(record, Filtered) for record in self._eliminated):
            self._draw_back(names, stopwatch)

    def _draw_back(self, names: Iterable[str], stopwatch: Stopwatch) -> None:
        """Each depends only on what was eliminated after it."""
        wanted = {name for name in names if name not in self._draws and name in self._record_of}
        needed = []
        for record in self._eliminated if wanted else ():
            own = [node.attr for node in record.variables]
            if not wanted.isdisjoint(own) and own[0] not in self._draws:
                wanted.update(parent.attr for parent in record.parents)
                needed.append(record)
        for record in reversed(needed):
            self._draw(record, stopwatch)

    def _draw(self, record: Elimination, stopwatch: Stopwatch) -> None:
        listed = ", ".join(node.attr for node in record.variables)
        require_memory(
            f"The draws of {listed}", 8 * self._count * sum(node.size for node in record.variables)
        )
        with single_threaded_blas:
            drawn = self._drawn(record, seed_sequence(self._seed, f"drawing back {listed}"), stopwatch)
        self._draws |= {node.attr: draws for node, draws in drawn.items()}

    def _drawn(self, record: Elimination, seed: np.random.SeedSequence, stopwatch: Stopwatch) -> Values:
        count, rng = self._count, np.random.Generator(np.random.SFC64(seed))
        known = {node: self._draws[node.attr] for node in record.parents}
        if not record.expressions:
            return {
                v: draw_from(record.conditionals[v](), v.shape, known, count, rng) for v in record.variables
            }
        nodes, roots = list(record.expressions), list(record.expressions.values())
        if (
            count * sum(node.size for node in ancestors(roots) if not node.is_data)
            < _FEWEST_COMPILED_OPERATIONS
        ):
            noise = {node: rng.random((count, *node.shape)) for node in record.uniforms}
            noise |= {node: rng.standard_normal((count, *node.shape)) for node in record.normals}
            found = evaluate(roots, known | noise)
        else:
            with stopwatch.running("compile"):
                program = Program([*known, *record.uniforms, *record.normals], roots)
            dtype = np.int64 if all(node.kind == "int" for node in nodes) else np.float64
            flat = draw_all(program, known, record.uniforms, record.normals, count, dtype, seed)
            found = np.split(flat, np.cumsum([node.size for node in nodes])[:-1], axis=1)
        return {
            node: settle(values, node.kind).reshape(len(values), *node.shape)
            for node, values in zip(nodes, found, strict=True)
        }

    def __call__(self, node: Node) -> np.ndarray:
        name, seen = node.attr, self._statement.observations.get(node.attr)
        if seen is not None and seen.missing is None:
            return settle(seen.values[None], node.kind)
        self._draw_back([name], Stopwatch())
        if name in self._draws:
            return self._draws[name]
        if seen is not None:
            require_memory(f"The draws of {name}", 8 * self._count * node.size)
            self._draws[name] = settle(filled_in(seen.values, self._imputations(name)), node.kind)
        else:
            item = self._statement.joint[name]
            self._draws[name] = draw(item, node.shape, self._parents_of(name), self._count, self._rng(name))
        return self._draws[name]

    def _rng(self, name: str) -> np.random.Generator:
        return np.random.default_rng(seed_sequence(self._seed, f"completion of {name}"))

    @cached_property
    def _rank(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self._statement.joint.random)}

    def _parents_of(self, name: str) -> Values:
        joint = self._statement.joint
        wanted, waiting = set(), joint[name].parents.copy()
        while waiting:
            other = waiting.pop()
            if other not in wanted and joint[other].node not in self._values:
                wanted.add(other)
                waiting += joint[other].parents if self._is_drawn_forward(other) else ()
        # Ancestors come first and in order, so that a long chain of variables is no chain of calls.
        for other in sorted(wanted, key=self._rank.__getitem__):
            self._values[joint[other].node] = self(joint[other].node)
        return self._values

    def _is_drawn_forward(self, name: str) -> bool:
        seen = self._statement.observations.get(name)
        return not (name in self._draws or name in self._record_of or (seen and seen.missing is None))

    def _imputations(self, name: str) -> np.ndarray:
        item, missing = self._statement.joint[name], self._statement.observations[name].missing
        assert item.distribution is not None and missing is not None
        if name not in self._imputed:
            with blaming(item):
                self._imputed[name] = imputations(
                    item.distribution, missing, self._parents_of(name), self._count, self._rng(name)
                )
        return self._imputed[name]
