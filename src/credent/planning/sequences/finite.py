"""Sums out a sequence of finitely many states, by the forward algorithm.

Sequences that run side by side without meeting are laid end to end, as one long chain. Those
with the same history, as many marked animals have, are counted and passed over once.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from credent import distributions as d
from credent.distributions.base import Distribution
from credent.distributions.vector_support import SIMPLEX
from credent.dynamics.forward import Chain, FinitePass
from credent.errors import DataError
from credent.graph.linearity import NoSuchForm
from credent.graph.node import Node, data, variable
from credent.graph.structural import plain, positions, take
from credent.language.markov import Markov
from credent.language.paths import Exactly
from credent.planning import finite
from credent.planning.distinct import distinct_elements
from credent.planning.removal import rough_values
from credent.planning.sequences.forms import require_owners
from credent.planning.sequences.records import Filtered, known_pass
from credent.planning.sites import Site, Sites

_MOST_MOVES = 3e7


def _log_mass(site: Site, law: Distribution, value: Node) -> Node:
    terms = Site(site.item, law, value, supports=site.supports).terms()
    if isinstance(law, Exactly):
        terms.append(np.where(law.support.contains(value), 0.0, -np.inf))
    return finite.guarded(reduce(np.add, terms))


def _require_rows_to_sum_to_one(site: Site, law: Distribution, values: np.ndarray, count: int) -> None:
    """Left to the density, a faulty row would quietly rule out the state that it starts from."""
    for each in law.requirements():
        if each.support is SIMPLEX and each.holds.is_data and each.holds.shape and not each.holds.value.all():
            where = tuple(np.argwhere(~each.holds.value)[0])
            step, state = divmod(where[0], len(values))
            when = f"at step {step} " if count > 1 else ""
            raise DataError(
                f"In {site.item}, the probabilities of the moves from state {values[state]} must sum to 1, "
                f"but {when}they are {each.value.value[where]}. Each row is for the state that moves leave."
            )


def _log_moves(site: Site, sequence: Markov, values: np.ndarray) -> Node:
    """By (transition, from, to, element). Without inputs, one transition stands for all."""
    state, size = sequence.state_shape, len(values)
    count, width = sequence.length - 1 if sequence.inputs else 1, int(np.prod(state))
    if size * size * (count if width == 1 else site.value.size) > _MOST_MOVES:
        raise NoSuchForm
    if width > 1:
        before = variable("previous", (1, *state), kind=sequence.kind)
        term = sequence.moves(before, np.zeros(1, int)).log_kernel(data(np.full(before.shape, values[0])))
        require_owners(term, {before: positions(before.shape)}, positions(before.shape))
    column = values.reshape(size, *(1,) * len(state))
    previous = np.broadcast_to(column, (count, size, *state)).reshape(count * size, *state)
    law = sequence.moves(data(previous), np.repeat(np.arange(count), size))
    _require_rows_to_sum_to_one(site, law, values, count)
    table = _log_mass(site, law, data(np.broadcast_to(column[:, None], (size, *previous.shape))))
    return np.transpose(plain(table, (size, count, size, width)), (1, 2, 0, 3))


def _distinct_rows(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row of each kind, and each row's kind. Rows are compared whole, as a history may be very long."""
    rows = np.ascontiguousarray(table).reshape(len(table), -1)
    return np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)[1:]


def _end_to_end(log_moves: Node, length: int) -> tuple[Node, np.ndarray]:
    """The distinct matrices, and by (sequence, time) the one that leaves each state.

    A move from the end of one sequence to the start of the next has weight 1.
    """
    count, size, _, width = log_moves.shape
    if width == 1:
        return plain(log_moves, (count, size, size)), np.arange(length)[None].clip(0, count - 1)
    entries, places = distinct_elements(log_moves)
    matrices = places.transpose(3, 0, 1, 2).reshape(width * count, size, size)
    example, kind = _distinct_rows(matrices)
    kinds = np.full((width, length), len(example))
    kinds[:, :-1] = kind.reshape(width, count)
    return np.concatenate([take(entries, data(matrices[example])), np.zeros((1, size, size))]), kinds


def _chain_and_total(
    log_moves: Node, kinds: np.ndarray, log_weights: Node
) -> tuple[Chain, Callable[[], Node]]:
    """The whole chain, and what makes its log total. `log_weights` is by (state, time, sequence)."""
    size, length, width = log_weights.shape
    if width == 1:
        chain = Chain(log_moves, plain(log_weights, (size, length)))
        return chain, partial(chain.log_total, kinds.ravel()[:-1])
    entries, places = distinct_elements(log_weights)
    example, history = _distinct_rows(np.hstack([places.reshape(-1, width).T, kinds]))

    def chain_of(sequences: np.ndarray) -> Chain:
        return Chain(log_moves, take(entries, data(places[..., sequences].mT.reshape(size, -1))))

    repeats = np.repeat(np.bincount(history), length)
    return chain_of(np.arange(width)), partial(
        chain_of(example).log_total, kinds[example].ravel()[:-1], repeats
    )


def sum_out(sites: Sites, site: Site) -> None:
    """Raises NoSuchForm, and changes nothing, unless each term bears on one state."""
    z, sequence = site.value, site.distribution
    assert isinstance(sequence, Markov)
    users, factors, values = sites.users([z]), sites.factors_of([z]), sequence.support.enumerate()
    is_bounding = any(finite.bounded_by(user, z) for user in users if not user.value.is_data)
    if values is None or is_bounding or sequence.first.event()[0] or sequence.moves(plain(z)[:-1]).event()[0]:
        raise NoSuchForm
    log_moves, by_sequence = _end_to_end(_log_moves(site, sequence, values), sequence.length)
    terms = [_log_mass(site, sequence.first, plain(z)[0]), *finite.known_terms(site)]
    terms += [finite.guarded(term) for user in users for term in user.terms()]
    table = finite.tabulate(terms + [finite.guarded(factor) for _, factor in factors], [], z, values)
    if table.values.ndim > 1:
        raise NoSuchForm
    weights = table.log_weights if isinstance(table.log_weights, Node) else np.stack(table.log_weights)
    in_turn = positions((sequence.length, z.size // sequence.length)).T.ravel()
    by_time = plain(weights, (len(values), sequence.length, len(by_sequence)))
    (chain, total_of), kinds = _chain_and_total(log_moves, by_sequence, by_time), by_sequence.ravel()[:-1]
    places, levels = np.argsort(in_turn).reshape(z.shape), variable("level", (z.size,))
    position = take(chain.path(kinds, levels), data(places))
    is_counting = np.array_equal(values, np.arange(len(values)))
    pass_of = partial(FinitePass, kinds=kinds, lanes=len(by_sequence))
    known = known_pass(chain, pass_of)
    log_total = total_of() if known is None else data(known.outcome[0])

    sites.remove([site], factors)
    sites.absorb(users, rough_values([site]))
    sites.factors.append((factors[-1][0] if factors else (users or [site])[-1].item, log_total))
    sites.eliminated.append(
        Filtered(
            [z],
            f"{len(values):,} possible states at {sequence.length:,} times, by the forward algorithm",
            expressions={z: position if is_counting else data(values)[position]},
            uniforms=[levels],
            conditionals={
                z: lambda: d.Finite.over(
                    values, (chain.shares(kinds).T if known is None else data(known.smoothed()))[places]
                )
            },
            verb="summed out",
            arrays=chain,
            pass_of=pass_of,
            known=known,
            places=lambda _: places,
            sequences=[site.name],
            values=values,
            log_total=0.0 if known is None else known.outcome[0],
        )
    )
