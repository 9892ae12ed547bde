"""Finds the declarations that one line of a loop made, and that could be one array."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import numpy as np

from credent.distributions.base import Distribution
from credent.graph.node import Node, variable, variables_in
from credent.graph.steps import Step, cut
from credent.graph.vectorising import FEWEST_ALIKE, forms_of
from credent.language.lineage import Lineage
from credent.language.statement import Statement
from credent.language.trace import Declaration
from credent.planning.sites import informative_in

# Beside a long loop, a short one is stacked too, since the rules for effects look for arrays.
_FEWEST_MEMBERS = 4
# More forms than this come from a value that the loop carries, which has a form for each pass.
_MOST_BRANCHES = 6


@dataclass(eq=False)
class Family:
    """Declarations that become one. In a chain they are by (time, strand), and strands are independent."""

    members: list[Declaration]
    step: Step | None = None
    strands: int = 1
    # The step's inputs, for each member after the first of its strand.
    inputs: list[list[Node]] = field(default_factory=list)


def law_of(item: Declaration) -> Distribution:
    assert item.distribution is not None
    return item.distribution


def is_discrete_unknown(statement: Statement, item: Declaration) -> bool:
    law = item.distribution
    return law is not None and law.support.discrete and not is_known(statement, item.name)


def parameters_of(law: Distribution) -> list[tuple[Node, int]]:
    """Each with its own rank, in the order in which `map` visits them."""
    found = []
    law.map(lambda node, rank: found.append((node, rank)) or node)  # type: ignore[func-returns-value]
    return found


def _kind_of(law: Distribution) -> tuple:
    """Equal for distributions that differ only in their parameters. One with other state equals no other."""
    state = {
        name: part for name, part in vars(law).items() if name not in ("parameters", "placement", "parts")
    }
    if not all(isinstance(part, bool | np.ndarray) for part in state.values()):
        return (id(law),)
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


def is_known(statement: Statement, name: str) -> bool:
    return name in statement.observations and statement.observations[name].missing is None


def _may_be_a_step(item: Declaration, previous: Node) -> bool:
    """A sequence must have bounds that stay put, and if it is discrete, few values."""
    support = law_of(item).support
    inside = support.contains(variable("next", item.node.shape, None, item.node.kind))
    is_finite = not support.discrete or support.enumerate() is not None
    return is_finite and previous not in set(variables_in([inside]))


def _runs(lineage: Lineage, items: list[Declaration]) -> list[Family]:
    """Runs in which each variable reads the one before, and no other of these, by the same step.

    A tree has none, since its generations make better arrays than its branches do.
    """
    own = lineage.bits_of([item.node for item in items])
    runs, by_last = [], dict[str, Family]()
    for item in items:
        read = lineage.bits_of(item.roots) & own
        if read.bit_count() == 1:
            if (run := by_last.pop(lineage.names_in(read)[0], None)) is None:
                return []
            if _extended(run, item, lineage):
                by_last[item.name] = run
                continue
        runs.append(by_last.setdefault(item.name, Family([item])))
    return runs


def _extended(run: Family, item: Declaration, lineage: Lineage) -> bool:
    last, law = run.members[-1], law_of(item)
    bit = lineage.bits_of([last.node])
    roots = [node for node, _ in parameters_of(law)]
    step, inputs = cut(roots, last.node, lambda node: bool(lineage.bits_of([node]) & bit))
    if run.step is None:
        fits = law.support.discrete == law_of(last).support.discrete and _may_be_a_step(item, last.node)
    else:
        fits = step == run.step and _kind_of(law) == _kind_of(law_of(last))
    if not fits or last.node.shape != item.node.shape:
        return False
    run.step = step
    run.members.append(item)
    run.inputs.append(inputs)
    return True


def _chains(statement: Statement, origins: dict[str, str]) -> list[Family]:
    """Runs of scalars that are equally long and alike go side by side, as the strands of one chain."""
    unknown: dict[str, list[Declaration]] = defaultdict(list)
    for name, item in statement.joint.random.items():
        if name not in statement.observations:
            unknown[origins[name]].append(item)
    alike: dict[Hashable, list[Family]] = defaultdict(list)
    for origin, items in unknown.items():
        for run in _runs(statement.joint.lineage, items) if len(items) >= FEWEST_ALIKE else ():
            if len(run.members) >= _FEWEST_MEMBERS:
                kinds = [_kind_of(law_of(item)) for item in run.members[:2]]
                alone = run if run.members[0].node.shape else None
                alike[origin, run.step, len(run.members), alone, *kinds].append(run)
    return [
        Family(
            [item for time in zip(*(run.members for run in runs), strict=True) for item in time],
            runs[0].step,
            len(runs),
            [each for time in zip(*(run.inputs for run in runs), strict=True) for each in time],
        )
        for runs in alike.values()
    ]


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
    known = {item.node for name, item in joint.random.items() if is_known(statement, name)}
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
    unknown = [item for name, item in joint.random.items() if not is_known(statement, name)]
    later = [item for item in unknown if item.name not in relevant or item.name in statement.observations]
    drawn = joint.lineage.bits_of([item.node for item in later])

    def generation(item: Declaration) -> float:
        is_read = item.name in joint.with_children and not is_known(statement, item.name)
        return (
            generations[in_a_chain.get(item.name, item.node)]
            if is_read or item.name in in_a_chain
            else np.inf
        )

    def likeness(item: Declaration) -> Hashable:
        law, seen = item.distribution, statement.observations.get(item.name)
        if not statement.variable(item.name).size:
            return item.name
        if law is None:
            # What reads a variable that is drawn afterwards has no standard error, and nor has its stack.
            is_drawn = bool(joint.lineage.bits_of(item.roots) & drawn)
            return item.is_factor, item.node.kind, seen is None, is_drawn
        # Gaps in a vector make its whole variable latent.
        has_gaps = seen is not None and seen.missing is not None and bool(law.event()[0])
        return _kind_of(law), law.event()[0], seen is None, has_gaps

    keys: dict[Declaration, tuple] = {
        item: (origins[item.name], generation(item), item.name in relevant, likeness(item))
        for item in items
        if item.name not in in_a_chain
    }
    keys |= _branches(statement, keys, [chain.members for chain in chains] + _siblings(statement, keys))
    rank = {item.name: at for at, item in enumerate(items)}
    families = chains + _grouped(statement, keys)
    return sorted(families, key=lambda family: (generation(family.members[0]), rank[family.members[0].name]))


def _siblings(statement: Statement, keys: dict[Declaration, tuple]) -> list[list[Declaration]]:
    """The sets of unknowns that one line made, where they are of a few kinds or are discrete generations."""
    by_line: dict[Hashable, dict[tuple, list[Declaration]]] = defaultdict(lambda: defaultdict(list))
    for item, key in keys.items():
        if item.distribution and not is_known(statement, item.name):
            origin, generation = key[:2]
            by_line[origin, None if is_discrete_unknown(statement, item) else generation][key].append(item)
    several = [sets for sets in by_line.values() if len(sets) > 1]
    return [items for sets in several for items in sets.values() if len(items) >= _FEWEST_MEMBERS]


def _branches(
    statement: Statement, keys: dict[Declaration, tuple], sources: list[list[Declaration]]
) -> dict[Declaration, tuple]:
    """Finer keys for observations, since a rule needs all of a likelihood to have its form.

    They are split by the `sources` that they read, and by the branch of an `if` that they came from.
    """
    bits_of, forms = statement.joint.lineage.bits_of, forms_of(statement.joint.nodes)
    of_sources = [bits_of([item.node for item in items]) for items in sources]
    alike: dict[Hashable, list[Declaration]] = defaultdict(list)
    for item in (item for item in keys if item.name in statement.observations):
        read = bits_of(item.roots)
        alike[keys[item], *(bool(read & bits) for bits in of_sources)].append(item)
    finer: dict[Declaration, tuple] = {}
    for key, members in alike.items():
        own = [tuple(forms[root] for root in item.roots) for item in members]
        is_split = len(set(own)) <= _MOST_BRANCHES
        finer |= {item: (key, is_split and form) for item, form in zip(members, own, strict=True)}
    return finer


def _grouped(statement: Statement, keys: dict[Declaration, tuple], apart: int = 0) -> list[Family]:
    """Members must also read the same discrete unknowns of those that stay `apart`, as no array's elements.

    A stack that read them all would tie them together, and they could no longer be summed out one by one.
    """
    lineage, families = statement.joint.lineage, []
    alike: dict[Hashable, list[Declaration]] = defaultdict(list)
    for item, key in keys.items():
        alike[key, apart and lineage.bits_of(item.roots) & apart].append(item)
    for members in alike.values():
        # A short discrete array might be summed over all its joint values, where its scalars are cheap.
        fewest = FEWEST_ALIKE if is_discrete_unknown(statement, members[0]) else _FEWEST_MEMBERS
        families += [Family(members)] if len(members) >= fewest else [Family([m]) for m in members]
    alone = (family.members[0] for family in families if len(family.members) == 1)
    discrete = [item.node for item in alone if is_discrete_unknown(statement, item)]
    if len(discrete) < _FEWEST_MEMBERS or lineage.bits_of(discrete) == apart:
        return families
    return _grouped(statement, keys, lineage.bits_of(discrete))
