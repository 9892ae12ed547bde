"""Finds the declarations that one line of a loop made, and that could be one array."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np

from credent.distributions.base import Distribution
from credent.graph.node import Node, dependents, variable
from credent.graph.steps import Step, cut
from credent.graph.vectorising import FEWEST_ALIKE
from credent.language.statement import Statement
from credent.language.trace import Declaration
from credent.planning.sites import informative_in

# Beside a long loop, a short one is stacked too, since the rules for effects look for arrays.
_FEWEST_MEMBERS = 4


@dataclass(eq=False)
class Family:
    """Declarations that become one. In a chain they are by (time, strand), and strands are independent."""

    members: list[Declaration]
    step: Step | None = None
    strands: int = 1
    # The step's inputs, for each member after the first of its strand.
    inputs: list[list[Node]] = field(default_factory=list)


def parameters_of(law: Distribution) -> list[tuple[Node, int]]:
    """Each with its own rank, in the order in which `map` visits them."""
    found = []
    law.map(lambda node, rank: found.append((node, rank)) or node)  # type: ignore[func-returns-value]
    return found


def _kind_of(law: Distribution) -> Hashable:
    """Equal for distributions that differ only in their parameters. One with other state equals no other."""
    state = {
        name: part for name, part in vars(law).items() if name not in ("parameters", "placement", "parts")
    }
    if not all(isinstance(part, bool | np.ndarray) for part in state.values()):
        return id(law)
    return (
        type(law),
        *law.parameters,
        *(np.asarray(part, float).tobytes() for part in state.values()),
        *map(_kind_of, vars(law).get("parts", ())),
        *(node.shape[node.ndim - rank :] for node, rank in parameters_of(law) if rank),
    )


def origins_of(items: Sequence[Declaration]) -> dict[str, str]:
    """For each name, its pattern if it is numbered and many share that, and else its line."""
    patterns = {item.name: re.sub(r"\d+", "0", item.name) for item in items}
    counts = Counter(patterns.values())
    return {
        i.name: patterns[i.name] if counts[patterns[i.name]] >= _FEWEST_MEMBERS else i.line for i in items
    }


def _is_complete(statement: Statement, name: str) -> bool:
    return name in statement.observations and statement.observations[name].missing is None


def _may_be_a_step(law: Distribution, previous: Node, node: Node) -> bool:
    """A sequence must have bounds that stay put, and if it is discrete, few values."""
    inside = law.support.contains(variable("next", node.shape, None, node.kind))
    is_finite = not law.support.discrete or law.support.enumerate() is not None
    return is_finite and inside not in dependents([inside], [previous])


def _strands(statement: Statement, items: list[Declaration]) -> Iterator[tuple[Hashable, Family]]:
    """Runs in which each variable reads the one before, and no other of these, by the same step."""
    lineage = statement.joint.lineage
    own, runs = lineage.bits_of([item.node for item in items]), []
    open_runs: dict[str, Family] = {}
    for item in items:
        law = item.distribution
        assert law is not None
        read = lineage.bits_of(law.nodes()) & own
        run = open_runs.get(lineage.names_in(read)[0]) if read.bit_count() == 1 else None
        if run is not None and (last := run.members[-1]).node.shape == item.node.shape:
            roots = [node for node, _ in parameters_of(law)]
            step, inputs = cut(roots, last.node, lambda node, read=read: bool(lineage.bits_of([node]) & read))  # type: ignore[misc]
            assert last.distribution is not None
            if run.step is None or (step == run.step and _kind_of(law) == _kind_of(last.distribution)):
                run.step, open_runs[item.name] = step, open_runs.pop(last.name)
                run.members.append(item)
                run.inputs.append(inputs)
                continue
        runs.append(open_runs.setdefault(item.name, Family([item])))
    for run in (run for run in runs if len(run.members) >= _FEWEST_MEMBERS):
        head, second = run.members[:2]
        first, later = head.distribution, second.distribution
        assert first is not None and later is not None
        if first.support.discrete == later.support.discrete and _may_be_a_step(later, head.node, second.node):
            alone = id(run) if head.node.shape else None
            yield (run.step, len(run.members), _kind_of(first), _kind_of(later), alone), run


def _chains(statement: Statement, origins: dict[str, str]) -> list[Family]:
    unknown: dict[str, list[Declaration]] = defaultdict(list)
    for name, item in statement.joint.random.items():
        if name not in statement.observations:
            unknown[origins[name]].append(item)
    chains = []
    for items in (items for items in unknown.values() if len(items) >= FEWEST_ALIKE):
        alike: dict[Hashable, list[Family]] = defaultdict(list)
        for key, run in _strands(statement, items):
            alike[key].append(run)
        for runs in alike.values():
            members = [item for time in zip(*(run.members for run in runs), strict=True) for item in time]
            inputs = [each for time in zip(*(run.inputs for run in runs), strict=True) for each in time]
            if len(members) >= FEWEST_ALIKE:
                chains.append(Family(members, runs[0].step, len(runs), inputs))
    return chains


def _generations(statement: Statement, chains: list[Family]) -> dict[Node | Family, int]:
    """The most unknown variables on a path to each node, where a chain counts once.

    A chain that something feeds back into is no sequence, and is taken out of the list.
    """
    joint = statement.joint
    needs: dict[Node | Family, Sequence[Node | Family]] = {node: node.args for node in joint.nodes}
    needs |= {item.node: item.roots for name, item in joint.random.items()}
    for chain in chains:
        heads = (root for item in chain.members[: chain.strands] for root in item.roots)
        needs[chain] = [*heads, *(node for inputs in chain.inputs for node in inputs)]
        needs |= {item.node: [chain] for item in chain.members}
    known = {item.node for name, item in joint.random.items() if _is_complete(statement, name)}
    try:
        order = list(TopologicalSorter(needs | dict.fromkeys(known, ())).static_order())
    except CycleError as error:
        chains[:] = [chain for chain in chains if chain not in set(error.args[1])]
        return _generations(statement, chains)
    generations: dict[Node | Family, int] = {}
    for part in order:
        is_variable = isinstance(part, Family) or part.op == "variable"
        before = (generations[need] for need in needs[part])
        generations[part] = 0 if part in known else max(before, default=0) + is_variable
    return generations


def families_of(statement: Statement) -> list[Family]:
    """All the declarations but constants, parents first. Most families have one member."""
    joint = statement.joint
    items = [item for item in joint.declarations.values() if item.is_factor or not item.node.is_data]
    origins = origins_of(items)
    chains = _chains(statement, origins)
    generations = _generations(statement, chains)
    in_a_chain = {item.name: chain for chain in chains for item in chain.members}
    relevant = joint.ancestors_of(informative_in(statement))

    def generation(item: Declaration) -> float:
        is_read = item.name in joint.with_children and not _is_complete(statement, item.name)
        return (
            generations[in_a_chain.get(item.name, item.node)]
            if is_read or item.name in in_a_chain
            else np.inf
        )

    def likeness(item: Declaration) -> Hashable:
        law, seen = item.distribution, statement.observations.get(item.name)
        if law is None:
            return item.is_factor, item.node.kind, seen is None
        # Gaps in a vector make its whole variable latent.
        has_gaps = seen is not None and seen.missing is not None and bool(law.event()[0])
        return _kind_of(law), law.event()[0], seen is None, has_gaps

    alike: dict[Hashable, list[Declaration]] = defaultdict(list)
    for item in (item for item in items if item.name not in in_a_chain):
        alone = None if statement.variable(item.name).size else item.name
        alike[origins[item.name], generation(item), item.name in relevant, likeness(item), alone].append(item)
    families = list(chains)
    for members in alike.values():
        families += [Family(members)] if len(members) >= _FEWEST_MEMBERS else [Family([m]) for m in members]
    rank = {item.name: at for at, item in enumerate(items)}
    return sorted(families, key=lambda family: (generation(family.members[0]), rank[family.members[0].name]))
