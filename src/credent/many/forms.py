"""A posterior's graph with slots in place of its data, so that one compilation serves many groups.

`lifted` takes the data out of a group's own trace, which works for any model and costs a trace for each
group. `traced_without_data` runs the model once on the slots themselves, which works unless the model
looks at its inputs' values.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credent.graph.axes import PLAIN, Axis
from credent.graph.node import Node, Substitution, ancestors, data, variable
from credent.graph.structural import reshape
from credent.inputs import labels
from credent.inputs.columns import Column
from credent.language.statement import Statement, substituted
from credent.language.trace import Joint, Recorder
from credent.planning.sites import Site, Sites
from credent.planning.target import target_of

# Above this, a group's own rows outweigh an ordinary fit's overhead, and its rewrites pay.
_LARGEST_ARRAY = 20_000
# The simplifier treats multiples of a half up to this size specially, so they stay in the graph.
_LARGEST_PLAIN_NUMBER = 4


class NotShared(Exception):
    """This group cannot share compiled code with others, and gets an ordinary fit."""


@dataclass(frozen=True)
class Form:
    """`centres` and `spreads` say where to start each of the `free` coordinates."""

    free: list[Node]
    terms: list[Node]
    centres: list[Node]
    spreads: list[Node]
    outputs: list[Node]
    slots: list[Node]

    @property
    def roots(self) -> list[Node]:
        return [*self.free, *self.terms, *self.centres, *self.spreads, *self.outputs]

    def map(self, change: Callable[[Node], Node]) -> "Form":
        parts = self.free, self.terms, self.centres, self.spreads, self.outputs, self.slots
        return Form(*([change(node) for node in part] for part in parts))


def form_of(sites: Sites, outputs: Sequence[Node], slots: Sequence[Node] = ()) -> Form:
    """`outputs` are in terms of the latent variables."""
    target = target_of(sites, recentre=False)
    by_free = {c.free: c for c in target.coordinates}
    ordered = [by_free[free] for free in target.columns]
    substitute = Substitution(
        {c.site.value: reshape(c.value, c.site.value.shape, c.site.value.axes) for c in ordered}
    )
    return Form(
        list(target.columns),
        [term for _, term in target.terms],
        [c.start for c in ordered],
        [c.spread for c in ordered],
        list(map(substitute, outputs)),
        list(slots),
    )


def _is_plain(attr: Any) -> bool:
    return all(map(_is_plain, attr)) if isinstance(attr, tuple) else isinstance(attr, int | str | None)


def _structural_indices(nodes: list[Node]) -> set[Node]:
    """Slices and stacks. An index with more entries than it has to choose from picks by row, and is data."""
    picks = {node.args[1] for node in nodes if node.op == "take" and node.size <= node.args[0].size}
    return picks | {index for node in nodes if node.op == "scatter" for index in node.args[1::2]}


def _plain_number(node: Node) -> float | None:
    """The number in all of a node's elements, if it is one that may change how the graph is simplified."""
    first = float(node.value.flat[0])
    is_plain = abs(first) == np.inf or (abs(first) <= _LARGEST_PLAIN_NUMBER and (2 * first).is_integer())
    return first if is_plain and (node.size == 1 or (node.value == first).all()) else None


def signature_of(form: Form) -> tuple[Hashable, list[Node]]:
    """What is equal for two forms only if they differ in nothing but some data nodes, and those nodes."""
    nodes = ancestors(form.roots)
    places, indices = {node: at for at, node in enumerate(nodes)}, _structural_indices(nodes)
    entries, varying = [], []
    for node in nodes:
        detail: Any = None
        if not 0 < node.size <= _LARGEST_ARRAY or node.kind == "label":
            raise NotShared
        if node.is_data:
            detail = node.value.astype(float).tobytes() if node in indices else _plain_number(node)
            varying += [node] * (detail is None)
        elif node.op != "take" and not _is_plain(detail := node.attr):
            raise NotShared
        entries.append((node.op, node.shape, node.kind, detail, *map(places.get, node.args)))
    return (tuple(entries), len(form.terms), *map(places.get, form.roots)), varying


def lifted(form: Form, varying: list[Node]) -> Form:
    slots = [variable("data", node.shape, node.axes, node.kind) for node in varying]
    return replace(form.map(Substitution(dict(zip(varying, slots, strict=True)))), slots=slots)


def traced_without_data(example: Statement, structure: Sites, outputs: Sequence[str]) -> Form:
    """The slots are the array inputs and then the observations. Raises if the model needs their values."""
    arguments: dict[str, Any] = dict(example.inputs)
    slots = []
    for name, column in example.inputs.items():
        if isinstance(column, Column):
            axes = (Axis(frozenset([name])),) + (PLAIN,) * (column.values.ndim - 1)
            arguments[name] = variable(name, column.values.shape, axes, data(column.values).kind)
            slots.append(arguments[name])
    joint = Joint(labels.LabelBook())
    with labels.keeping(joint.book):
        example.function(Recorder(joint, {}), **arguments)
    observed: dict[str, Node] = {}
    for name, seen in example.observations.items():
        item = joint.random[name]
        # Labels could put the observations in another order.
        if any(axis.levels for axis in item.node.axes):
            raise NotShared
        observed[name] = variable(name, seen.values.shape, (PLAIN,) * len(seen.repeats) + item.node.axes)
    known = {name: slot for name, slot in observed.items() if not example.observations[name].repeats}
    substitute = Substitution({joint[name].node: slot for name, slot in known.items()})
    sites = _sites_like(structure, joint, observed, substitute)
    return form_of(sites, [substitute(joint[name].node) for name in outputs], [*slots, *observed.values()])


def _sites_like(
    structure: Sites, joint: Joint, observed: Mapping[str, Node], substitute: Substitution
) -> Sites:
    laws = {
        name: substituted(i.distribution, substitute) for name, i in joint.random.items() if i.distribution
    }
    supports = {joint[site.name].node: laws[site.name].support for site in structure.latents}
    sites = Sites(factors=[(item, substitute(joint[item.name].node)) for item, _ in structure.factors])
    for name in (site.name for site in structure.latents):
        item = joint[name]
        sites.latents.append(Site(item, laws[name].up_to_a_constant(), item.node, supports=supports))
    for name, slot in observed.items():
        sites.likelihoods.append(Site(joint[name], laws[name], slot, supports=supports))
        # A site takes it that a continuous value which is not data lies in its support.
        if not laws[name].support.discrete:
            sites.factors.append((joint[name], np.where(laws[name].support.contains(slot), 0.0, -np.inf)))
    return sites
