"""Whether the entries of a variable are tied together, so that new ones depend on the fitted ones."""

from collections.abc import Iterator, Sequence

from credent.distributions.symmetric import Normal
from credent.errors import ModelError
from credent.graph.axes import Axis
from credent.graph.lu import LU_OPS
from credent.graph.node import Node, ancestors
from credent.language.statement import Statement
from credent.language.trace import Declaration, Joint


def _mixed_axes(node: Node) -> tuple[Axis, ...]:
    """The axes of its arguments along which a node makes one entry depend on others."""
    if node.op in ("sum", "max"):
        return tuple(node.args[0].axes[at] for at in node.attr)
    if node.op == "cumsum":
        return (node.axes[node.attr[0]],)
    if node.op == "scan":
        return tuple(axis for arg in node.args for axis in arg.axes)
    if node.op == "matmul":
        (a, b), (flip_a, flip_b) = node.args, node.attr
        return a.axes[not flip_a], b.axes[flip_b]
    if node.op in ("cholesky", "solve_lower"):
        return node.axes[-2:]
    if node.op in LU_OPS:
        return tuple(axis for arg in node.args for axis in arg.axes[-2:])
    return node.attr if node.op == "take" else ()


def correlating_product(joint: Joint, item: Declaration) -> Node | None:
    """The product `L @ z`, if that is the only use of standard normals `z`, and `L` is rows by rows."""
    prior = item.distribution
    if not (isinstance(prior, Normal) and item.node.ndim == 1):
        return None
    if not all(
        node.is_data and (node.value == (0 if name == "loc" else 1)).all()
        for name, node in prior.parameters.items()
    ):
        return None
    aliases, uses = {item.node}, []
    for node in joint.nodes:
        if not aliases.isdisjoint(node.args):
            if node.op == "reshape" and node.shape == item.node.shape:
                aliases.add(node)
            else:
                uses.append(node)
    uses += [root for other in joint.declarations.values() for root in other.roots if root in aliases]
    if len(uses) != 1 or uses[0].op != "matmul":
        return None
    rows, columns = uses[0].args[0].axes
    return uses[0] if rows.inputs & columns.inputs else None


def _ties(fitted: Statement, item: Declaration, axis: Axis, is_conditioned: bool) -> Iterator[str]:
    """Reasons why new entries along this axis of a variable cannot be drawn apart from the fitted ones."""

    product = correlating_product(fitted.joint, item) if is_conditioned else None

    def is_same(other: Axis) -> bool:
        if product is not None and other.inputs & product.axes[0].inputs:
            return True
        return other.levels is axis.levels if axis.levels else bool(axis.variables & other.variables)

    assert item.distribution is not None
    own_axes = item.node.axes[item.node.ndim - len(item.distribution.event()[0]) :]
    if not is_conditioned and any(map(is_same, own_axes)):
        yield "its distribution is a joint one over them"
    if item.name in fitted.observations:
        return
    for other in fitted.joint.declarations.values():
        if item.name not in other.parents:
            continue
        if other.is_factor:
            yield f"the factor '{other.name}' bears on them"
        if other.distribution is None:
            if other.name not in fitted.observations:
                continue
            # One with an element for each entry, such as a latent variable's sign, is like any other child.
            if not any(map(is_same, other.node.axes)):
                yield f"the observed quantity '{other.name}' bears on them"
        dependants = {item.node}
        for node in ancestors(other.roots):
            if any(arg in dependants for arg in node.args):
                dependants.add(node)
                if node is not product and any(map(is_same, _mixed_axes(node))):
                    yield f"'{other.name}' combines them, as a sum, a product with a matrix or a slice does"


def require_untied(
    fitted: Statement, name: str, positions: Sequence[int], what: str, is_conditioned: bool = False
) -> None:
    """Where new entries are conditioned on the fitted ones, their own joint distribution is no obstacle."""
    item = fitted.joint[name]
    axes = [item.node.axes[at] for at in positions]
    for reason in (reason for axis in axes for reason in _ties(fitted, item, axis, is_conditioned)):
        raise ModelError(
            f"{item} cannot be drawn for {what}, because its entries are tied together: {reason}. Include "
            "them in the fit instead, with NaN for their observations, and read the imputations."
        )
