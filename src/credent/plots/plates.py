"""A model's declarations, as a plate diagram and as a table."""

import copy

from credent.graph.node import Node, ancestors, variable
from credent.inputs.columns import Column
from credent.language.statement import Statement
from credent.language.trace import Declaration
from credent.plots import diagram
from credent.plots.page import Block, Table

_MOST_ROWS, _MOST_DRAWN, _MOST_ARGUMENTS = 100, 40, 8


# With more nodes than this that have no parents, the diagram runs from left to right.
_MOST_ABREAST = 6


class _Names:
    """Finds the nearest named things, declarations and inputs, that an expression is made from."""

    def __init__(self, statement: Statement) -> None:
        self.declarations = statement.joint.declarations
        self.of_node = {item.node: name for name, item in reversed(self.declarations.items())}

    def behind(self, roots: list[Node]) -> list[str]:
        inner = ancestors(roots, self.of_node)
        names = []
        for node in (*roots, *(arg for each in inner for arg in each.args)):
            if node in self.of_node:
                names.append(self.of_node[node])
            elif node.is_data:
                names += sorted(node.attr.interventions) + sorted(node.attr.inputs)
        return list(dict.fromkeys(names))

    def parents_of(self, item: Declaration) -> list[str]:
        if item.distribution is not None or self.of_node[item.node] != item.name:
            return self.behind(item.roots)
        own = sorted(item.node.attr.inputs) if item.node.is_data else self.behind(list(item.node.args))
        return [name for name in own if name != item.name]


def _function_of(names: list[str]) -> str:
    return f"f({', '.join(names[:_MOST_ARGUMENTS])}{', …' * (len(names) > _MOST_ARGUMENTS)})"


def _plates(statement: Statement, item: Declaration) -> tuple[str, ...]:
    node = statement.variable(item.name)
    own = len(item.distribution.event()[0]) if item.distribution else 0
    plates = []
    for at, (size, axis) in enumerate(zip(node.shape, node.axes, strict=True)):
        if axis.levels:
            is_named = axis.levels.name.split(", ")[0] in statement.inputs
            plates.append(
                f"{axis.levels.name} ({size:,})" if is_named else f"{size:,} label{'s' * (size != 1)}"
            )
        elif statement.joint.inputs_along(axis):
            plates.append(f"{size:,} rows")
        elif at < node.ndim - own:
            plates.append(f"{size:,}")
    return tuple(plates)


def _role(statement: Statement, item: Declaration) -> str:
    if item.name in statement.interventions:
        return "set"
    if item.name in statement.observations:
        return "observed"
    return "factor" if item.is_factor else "unknown" if item.distribution else "derived"


def _node(statement: Statement, item: Declaration) -> diagram.Node:
    role, plates = _role(statement, item), _plates(statement, item)
    if item.distribution is not None:
        return diagram.Node(item.name, [item.distribution._title()], shaded=role == "observed", plates=plates)
    if role in ("set", "factor"):
        return diagram.Node(item.name, [role], shape="box", shaded=role == "factor", plates=plates)
    return diagram.Node(item.name, shape="rounded", shaded=role == "observed", dashed=True, plates=plates)


def plate_diagram(statement: Statement, only_random: bool = False) -> diagram.Diagram:
    """Ellipses are random, and shaded if observed. Dashed boxes are derived, and solid boxes are given."""
    names, joint = _Names(statement), statement.joint
    items = (joint.random if only_random else joint.declarations).values()
    edges = [
        (p, item.name) for item in items for p in (item.parents if only_random else names.parents_of(item))
    ]
    nodes = [_node(statement, item) for item in items]
    used = {parent for parent, _ in edges} - joint.declarations.keys()
    for name, value in statement.inputs.items():
        if name in used and isinstance(value, Column):
            nodes.append(diagram.Node(name, shape="box", plates=(f"{len(value.values):,} rows",)))
    is_wide = len(nodes) - len({child for _, child in edges}) > _MOST_ABREAST
    title = f"Plate diagram of {statement.function.__name__}"
    return diagram.Diagram(nodes, edges, direction="right" if is_wide else "down", title=title)


def _definition(names: _Names, item: Declaration) -> str:
    if item.distribution is None:
        parents = names.parents_of(item)
        return _function_of(parents) if parents else "a constant"

    def named(node: Node, _: int) -> Node:
        behind = names.behind([node])
        if not behind or (node.is_data and not node.shape):
            return node
        text = behind[0] if node in names.of_node else _function_of(behind)
        return variable(text, node.shape, node.axes, node.kind)

    law = copy.copy(item.distribution.map(named))
    law.placement = {}
    return repr(law)


def declarations_table(statement: Statement) -> Table:
    names, items = _Names(statement), list(statement.joint.declarations.values())
    rows = [
        [item.name, _definition(names, item), _role(statement, item), " × ".join(_plates(statement, item))]
        for item in items[:_MOST_ROWS]
    ]
    caption = f"The first {_MOST_ROWS} of {len(items):,} declarations." if len(items) > _MOST_ROWS else ""
    return Table(["Variable", "Distribution", "Role", "Over"], rows, caption, text_columns=4)


def model_blocks(statement: Statement, only_random: bool = False) -> list[Block]:
    """The table, and the diagram unless it is too large to read."""
    is_small = len(statement.joint.random if only_random else statement.joint.declarations) <= _MOST_DRAWN
    return [declarations_table(statement), *([plate_diagram(statement, only_random)] if is_small else [])]
