"""Formulas in the probabilities of observed nodes: tidied as they are built, then printed or evaluated."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from credent.contraction.elimination import Factor, contract


@dataclass(frozen=True)
class Probability:
    of: tuple[str, ...]
    given: tuple[str, ...] = ()

    @property
    def free(self) -> frozenset[str]:
        return frozenset((*self.of, *self.given))


@dataclass(frozen=True)
class Sum:
    """A node that is summed over is the sum's own, even if one of that name is in use outside."""

    over: tuple[str, ...]
    terms: "Product"

    @cached_property
    def free(self) -> frozenset[str]:
        return free_in(self.terms) - set(self.over)


@dataclass(frozen=True)
class Ratio:
    above: "Product"
    below: "Product"

    @cached_property
    def free(self) -> frozenset[str]:
        return free_in(self.above + self.below)


Term = Probability | Sum | Ratio
Product = tuple[Term, ...]


def free_in(terms: Iterable[Term]) -> frozenset[str]:
    return frozenset().union(*(term.free for term in terms))


def mentioned(terms: Product) -> set[str]:
    """Every node in the formula, summed over or not."""
    nodes = set(free_in(terms))
    for term in terms:
        if not isinstance(term, Probability):
            nodes |= mentioned(term.terms if isinstance(term, Sum) else term.above + term.below)
    return nodes


def summed(over: Sequence[str], terms: Product) -> Product:
    """The sum over these nodes, less the probabilities that sum to 1, and with constant terms in front."""
    left, inside = list(over), list(terms)
    if len(terms) == 1 and isinstance(terms[0], Sum) and set(over).isdisjoint(terms[0].over):
        left, inside = [*over, *terms[0].over], list(terms[0].terms)
    while spent := next(
        (
            term
            for term in inside
            if isinstance(term, Probability)
            and all(node in left and sum(node in other.free for other in inside) == 1 for node in term.of)
        ),
        None,
    ):
        inside.remove(spent)
        left = [node for node in left if node not in spent.of]
    constant = tuple(term for term in inside if term.free.isdisjoint(left))
    varying = tuple(term for term in inside if not term.free.isdisjoint(left))
    return (*constant, Sum(tuple(left), varying)) if left else constant


def divided(above: Product, below: Product) -> Product:
    """The ratio, with common terms cancelled."""
    top, bottom = list(above), []
    for term in below:
        if term in top:
            top.remove(term)
        else:
            bottom.append(term)
    return (Ratio(tuple(top), tuple(bottom)),) if bottom else tuple(top)


def spelled(terms: Product, names: Mapping[str, str]) -> str:
    """The formula as text. `names` spells the nodes in use, and a sum over one of those adds a prime."""
    texts = []
    for term in terms:
        if isinstance(term, Probability):
            of, given = (", ".join(names[node] for node in nodes) for nodes in (term.of, term.given))
            texts.append(f"P({of} | {given})" if given else f"P({of})")
            continue
        if isinstance(term, Sum):
            own = {node: f"{names[node]}'" if node in names else str(node) for node in term.over}
            text = f"Σ_{{{', '.join(own.values())}}} {spelled(term.terms, {**names, **own})}"
        else:
            text = f"[{spelled(term.above, names)}] / [{spelled(term.below, names)}]"
        is_clear = len(terms) == 1 or (isinstance(term, Sum) and len(texts) == len(terms) - 1)
        texts.append(text if is_clear else f"[{text}]")
    return " ".join(texts) or "1"


class Evaluation:
    """The values of formulas, given `weights(nodes)`: their joint probabilities or counts, as an array.

    Conditioning on something that never happens has no value. A stand-in that depends on `slant` is used, so
    two evaluations with different slants agree exactly where none was needed. `gaps` lists those cases.
    """

    def __init__(self, weights: Callable[[tuple[str, ...]], np.ndarray], slant: float) -> None:
        self.weights, self.slant = weights, slant
        self.gaps: list[tuple[tuple[str, ...], np.ndarray]] = []
        self._known: dict[int, Factor] = {}

    def product(self, terms: Product, keep: Collection[str], ones: Iterable[Factor] = ()) -> np.ndarray:
        table, log_scale = contract([*map(self._factor, terms), *ones], tuple(keep))
        return table * np.exp(log_scale)

    def _factor(self, term: Term) -> Factor:
        if id(term) not in self._known:
            self._known[id(term)] = self._compute(term)
        return self._known[id(term)]

    def _compute(self, term: Term) -> Factor:
        if isinstance(term, Probability):
            scope = (*term.given, *term.of)
            joint = self.weights(scope)
            totals = joint.sum(axis=tuple(range(len(term.given), len(scope))), keepdims=True)
            if not totals.all():
                self.gaps.append((term.given, totals.reshape(joint.shape[: len(term.given)]) == 0))
            shape = joint.shape[len(term.given) :]
            stand_in = np.arange(1.0, 1 + np.prod(shape)).reshape(shape) ** self.slant
            conditional = np.where(
                totals > 0, joint / np.where(totals > 0, totals, 1), stand_in / stand_in.sum()
            )
            return Factor(scope, conditional)
        scope = tuple(sorted(term.free, key=str))
        if isinstance(term, Sum):
            return Factor(scope, self.product(term.terms, scope))
        axes = [Factor((node,), np.ones(len(self.weights((node,))))) for node in scope]
        above, below = self.product(term.above, scope, axes), self.product(term.below, scope, axes)
        return Factor(scope, np.where(below > 0, above / np.where(below > 0, below, 1), 1 / (2 + self.slant)))
