"""The format of the UAI inference competitions, and its evidence files. They have numbers and no names."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from credent.errors import ModelError
from credent.networks.files.draft import Draft, first_stray, parse_numbers, row_texts
from credent.networks.graphs import parents_first
from credent.networks.network import Network

_HEADER = re.compile(r"\s*+(BAYES|MARKOV)\b", re.IGNORECASE)
_COMMENT = re.compile(r"#[^\n]*+")
# pyAgrum ends the line of each scope with the node's name, and the format itself has no comments.
_PYAGRUM_SCOPE = re.compile(r"^1 \d+   # ", re.MULTILINE)
_MOST_STATES = 2**22
# Only rounding as fine as this is divided out. Coarser rows may be meant as they are.
_ROUNDING = 1e-5


class _Numbers:
    """A file's numbers, taken from the front. A place is a count of numbers."""

    def __init__(self, text: str, draft: Draft) -> None:
        self.draft, self.place = draft, 0

        def line_of(place: int) -> int:
            counts = itertools.accumulate(len(line.split()) for line in text.rstrip().split("\n"))
            return min(1 + sum(count <= place for count in counts), text.rstrip().count("\n") + 1)

        draft.line_of = line_of
        values = parse_numbers(text)
        if values is None or not np.isfinite(values).all():
            stray, words = first_stray(text), text.split()
            place = words.index(stray) if stray in words else None
            raise draft.error(place, f"{stray[:40]!r} is not a finite number.")
        self.values = values

    def take(self, count: int, what: str) -> np.ndarray:
        if self.place + count > len(self.values):
            raise self.draft.error(
                len(self.values), f"the file ends before {what}. It may have been cut off."
            )
        self.place += count
        return self.values[self.place - count : self.place]

    def whole(self, count: int, what: str, low: int = 0, high: float = math.inf) -> list[int]:
        values = self.take(count, what).tolist()
        for at, value in enumerate(values):
            if not (low <= value <= high and value.is_integer()):
                bounds = f"from {low} " + ("up" if high == math.inf else f"to {high}")
                complaint = f"expected a whole number {bounds} for {what}, but found {value:g}."
                raise self.draft.error(self.place - count + at, complaint)
        return list(map(int, values))

    def finish(self) -> None:
        if self.place < len(self.values):
            raise self.draft.error(
                self.place, "there are more numbers than the file declares. Check the counts."
            )


def read(text: str, draft: Draft, for_pyagrum: bool | None) -> None:
    if "#" in text:
        for_pyagrum = bool(_PYAGRUM_SCOPE.search(text)) if for_pyagrum is None else for_pyagrum
        text = _COMMENT.sub("", text)
    if not (header := _HEADER.match(text)):
        raise draft.error(1, "a UAI file must begin with BAYES or MARKOV.")
    is_directed = header[1].upper() == "BAYES"
    numbers = _Numbers("\n" * header[0].count("\n") + text[header.end() :], draft)
    (count,) = numbers.whole(1, "the number of variables", 1)
    sizes = numbers.whole(count, "the numbers of states", 1)
    if sum(sizes) > _MOST_STATES:
        raise draft.error(1, f"the variables have more states in all than the limit of {_MOST_STATES:,}.")
    scopes = []
    for factor in range(numbers.whole(1, "the number of tables", 1)[0]):
        what = f"the variables of table {factor}"
        scope = numbers.whole(numbers.whole(1, what)[0], what, 0, count - 1)
        if len(set(scope)) < len(scope):
            raise draft.error(numbers.place - 1, f"{what} include one twice.")
        draft.reserve([sizes[node] for node in scope], f"table {factor}", numbers.place - 1)
        scopes.append(scope)
    for factor, scope in enumerate(scopes):
        if for_pyagrum and is_directed:
            scope = scope[-2::-1] + scope[-1:]
        shape = [sizes[node] for node in scope]
        size = math.prod(shape)
        numbers.whole(1, f"the size of table {factor}", size, size)
        table = numbers.take(size, f"the end of table {factor}")
        if table.min() < 0:
            raise draft.error(
                numbers.place - size + int(table.argmin()), f"table {factor} has a negative entry."
            )
        draft.factors.append((tuple(map(str, scope)), table.reshape(shape)))
    numbers.finish()
    # A few digits can ask for millions of names, so these wait until the file has proved sound.
    for node, size in enumerate(sizes):
        draft.declare(str(node), list(map(str, range(size))), 1 + node)
    if is_directed:
        is_conditional = [_is_conditional(table) for _, table in draft.factors]
        if all(is_conditional):
            _add_arrows(draft)
        elif all(is_conditional[:-1]) and not text[-1].isspace():
            complaint = (
                "only the last table does not sum to 1, so the file seems cut off. If not, end its line."
            )
            raise draft.error(numbers.place, complaint)


def _is_conditional(table: np.ndarray) -> bool:
    return table.ndim > 0 and table.max() < 2 and np.abs(table.sum(axis=-1) - 1).max() <= _ROUNDING


def _add_arrows(draft: Draft) -> None:
    """Make each factor the table of its last variable, if that gives every variable one table."""
    parents = {scope[-1]: scope[:-1] for scope, _ in draft.factors}
    if not len(parents) == len(draft.factors) == len(draft.states):
        return
    try:
        parents_first(parents)
    except ModelError as error:
        raise draft.error(None, f"{error} If the tables are not conditional, begin with MARKOV.") from None
    draft.parents, draft.tables = parents, {scope[-1]: table for scope, table in draft.factors}
    draft.factors = []


def read_evidence(text: str, draft: Draft, network: Network) -> dict:
    numbers = _Numbers(_COMMENT.sub("", text), draft)
    # The 2010 form has a count of cases in front, which makes the count of numbers even for one case.
    if len(numbers.values) % 2 == 0 and numbers.whole(1, "the number of cases") != [1]:
        raise draft.error(
            0, "expected a count, and that many pairs of a variable and its state, for one case."
        )
    evidence: dict = {}
    for _ in range(numbers.whole(1, "the number of observed variables")[0]):
        node = network.nodes[numbers.whole(1, "an observed variable", 0, len(network.nodes) - 1)[0]]
        states = network.states[node]
        state = states[numbers.whole(1, f"the state of '{node}'", 0, len(states) - 1)[0]]
        if evidence.setdefault(node, state) != state:
            raise draft.error(numbers.place - 1, f"'{node}' is observed in two different states.")
    numbers.finish()
    return evidence


def write(draft: Draft, for_pyagrum: bool) -> Iterator[str]:
    positions = {node: str(at) for at, node in enumerate(draft.states)}
    factors = [((*draft.parents[node], node), table) for node, table in draft.tables.items()] + draft.factors
    yield "MARKOV" if draft.factors else "BAYES"
    sizes = " ".join(str(len(states)) for states in draft.states.values())
    yield f"{len(positions)}\n{sizes}\n{len(factors)}"
    for scope, _ in factors:
        listed: Sequence[str] = [positions[node] for node in scope]
        if for_pyagrum and not draft.factors:
            yield " ".join([str(len(scope)), *listed[-2::-1], listed[-1]]) + f"   # {listed[-1]}"
        else:
            yield " ".join([str(len(scope)), *listed])
    for _, table in factors:
        yield f"\n{table.size}"
        yield from row_texts(table)
