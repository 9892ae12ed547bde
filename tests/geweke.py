"""Geweke's joint test (JASA 99, 2004), on the transitions of real fits.

Marginal-conditional simulation draws parameters from the prior, and data given them. Successive-conditional
simulation starts there too, and then alternates a transition of the sampler with a fresh draw of the data.
If the transition keeps the posterior, both give the same joint distribution. Many short chains are run, and
the end of each is ranked among direct draws of its own, so the test is exact and needs no autocorrelations.

A data set gets an ordinary fit, which plans, compiles and warms up. Its frozen sampler is then put where the
chain is. Warm-up never sees that point, so it cannot spoil the test. Where the data take few values, a few
fits serve thousands of chains.
"""

from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from unittest import mock

import numpy as np

import credent as cr
from credent.calibration.ranks import LIKELIHOOD, TINY, ranks_of
from credent.calibration.simulations import independent_draws
from credent.calibration.uniformity import findings_of
from credent.engines import nuts, runs
from credent.engines.adaptive_walk import AdaptiveChains
from credent.engines.batches import Batched, rows_of
from credent.engines.gibbs_chains import GibbsChains
from credent.fitting import fit
from credent.fitting.job import Job, Sampled
from credent.fitting.methods import by_metropolis
from credent.fitting.methods.hastings import Hastings
from credent.graph.evaluate import evaluate
from credent.language.simulate import draw, simulate
from credent.many import fitting as many_fitting
from credent.many import sampling as many_sampling
from credent.planning.sites import sites_of
from credent.planning.target import free_coordinates, target_of
from credent.seeds import resolve_seed

# Transitions between draws of the data. They cost little beside the Python around them.
TRANSITIONS = 5
_DIRECT_DRAWS, _MOST_FITS_HELD = 15, 64
_NEWTON_STEPS, _NUDGE, _ARRIVED = 40, 1e-6, 1e-8


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def positions_at(values, sites, values_at):
    """The sampler's coordinates of some values, by Newton's method, as learned centring has no inverse."""
    discrete = [site.value for site in sites.latents if site.distribution.support.discrete]
    free = [free_coordinates(site, sites) for site in sites.latents if not site.distribution.support.discrete]
    count, size = len(next(iter(values.values()))), sum(node.size for node in free)
    held = rows_of(values, discrete) if discrete else np.zeros((count, 0))
    if not size:
        return held

    def unconstrained(found):
        return np.hstack([part.reshape(len(part), -1) for part in evaluate(free, found)])

    wanted, positions = unconstrained(values), np.hstack([np.zeros((count, size)), held])
    nudges = _NUDGE * np.eye(size + 1, positions.shape[1], -1)
    for _ in range(_NEWTON_STEPS):
        tried = (positions[:, None] + nudges).reshape(-1, positions.shape[1])
        reached = unconstrained(values_at(tried)).reshape(count, size + 1, size)
        misses = wanted - reached[:, 0]
        if np.abs(misses).max() < _ARRIVED:
            return positions
        slopes = (reached[:, 1:] - reached[:, :1]).transpose(0, 2, 1) / _NUDGE
        positions[:, :size] += np.linalg.solve(slopes, misses[..., None])[..., 0]
    raise AssertionError(f"No position gives these values: the nearest misses by {np.abs(misses).max()}.")


class Redrawing:
    """For a method that cannot start from a point. A draw of the posterior is a transition from anywhere."""

    def __init__(self, problem, options, rng):
        self._problem, self._options, self._rng = problem, options, rng
        self._names, self._unused = list(problem._statement.joint.random), []

    def _next(self):
        if not self._unused:
            self.post = self._problem.fit(**self._options, seed=resolve_seed(self._rng))
            self._unused = list(independent_draws(self.post, most=self.post.chains * self.post.draws))
        at = self._unused.pop()
        return [(flat := self.post.variables[name].flat)[at % len(flat)] for name in self._names]

    def __call__(self, state):
        draws = [self._next() for _ in state[self._names[0]]]
        return {name: np.stack(own) for name, own in zip(self._names, zip(*draws, strict=True), strict=True)}


class Stepping:
    """NUTS, Gibbs, both in turn, or adaptive Metropolis. What the planner removed is drawn back."""

    def __init__(self, problem, options, rng):
        self._rng = rng
        with (
            spy(runs, "new_rows") as begun,
            spy(Job, "values_in") as read,
            spy(by_metropolis, "density_of") as walk,
        ):
            self.post = problem.fit(**options, seed=resolve_seed(rng))
        self._mover, settings, _ = begun.call_args.args
        self._settings = settings._replace(thin=TRANSITIONS)
        self._job, _, self._values_at = read.call_args.args
        if isinstance(self._mover, AdaptiveChains):
            # This also holds on to the program, of which the chains have only the address.
            self._scores = Batched(*walk.call_args.args)
        else:
            # The end of a fit halts its chains.
            (self._mover._workers if isinstance(self._mover, GibbsChains) else self._mover.workers).halt[
                0
            ] = 0

    def _placements(self, values):
        """Puts the first chain at each of these points in turn."""
        mover = self._mover
        if isinstance(mover, GibbsChains):
            free = {node: at for step in mover._sweeper._steps for node, at in step.free.items()}
            values = values | dict(zip(free, evaluate(list(free.values()), values), strict=True))
            for row in zip(*values.values(), strict=True):
                for node, value in zip(values, row, strict=True):
                    mover._sweeper.put(mover._walkers[0], node, value)
                yield
            return
        for position in positions_at(values, self._job.sites, self._values_at):
            if isinstance(mover, AdaptiveChains):
                walker = mover._chains[0].walker
                walker.position[:], walker.scores[:] = position, self._scores(position[None])[0]
            else:
                mover._move_to(0, position)
            yield

    def _moved(self, values):
        turns = [runs.take_turn(self._mover, self._settings, 0, 0, 1) for _ in self._placements(values)]
        return self._values_at(np.vstack([turn.draws for turn in turns]))

    def __call__(self, state):
        job, count = self._job, len(next(iter(state.values())))
        moved = self._moved({site.value: state[site.name].copy() for site in job.sites.latents})
        job = replace(job, options=replace(job.options, seed=resolve_seed(self._rng)))
        variables = fit._variables(job, Sampled(moved, count), count)
        return {name: variables[name].flat for name in state}


class Proposing(Stepping):
    """Metropolis-Hastings with the user's proposals."""

    def __init__(self, problem, options, rng):
        with spy(Hastings, "__init__") as made:
            self.post = problem.fit(**options, seed=resolve_seed(rng))
        self._rng, (self._sampler, self._job, *_) = rng, made.call_args.args

    def _moved(self, values):
        self._sampler.run(values, 1, TRANSITIONS)
        return values


class Sharing:
    """The kernel that runs many groups at once. Each of Geweke's chains is one of a group's chains."""

    def __init__(self, problem, options, rng):
        statement = problem._statement
        self._rng, self._sites = rng, sites_of(statement)
        with spy(many_sampling, "_advance_groups") as advanced, spy(many_fitting, "sample") as sampled:
            fit_together([statement], options, resolve_seed(rng))
        # The kernel's arguments hold only the address of the template's program.
        self._template = sampled.call_args.args[0]
        self._arguments, self._target = advanced.call_args.args, target_of(self._sites, recentre=False)

    def __call__(self, state):
        density, data, chains, stretches, scratch, settings, *_ = self._arguments
        values = {site.value: state[site.name] for site in self._sites.latents}
        positions = positions_at(values, self._sites, self._target.values)[None]
        _, count, size = positions.shape
        numbers, scales = (np.repeat(part[:, :1], count, axis=1) for part in (chains.numbers, chains.scales))
        streams = self._rng.integers(2**64, size=(1, count, 4), dtype=np.uint64)
        chains = chains._replace(positions=positions, numbers=numbers, streams=streams, scales=scales)
        shapes = (1, size), (0, size), (1, nuts.STATISTICS)
        run = many_sampling.Run(*(np.zeros((1, count, *shape)) for shape in shapes))
        settings, halt = settings._replace(thin=TRANSITIONS), np.zeros(1, np.int64)
        many_sampling._advance_groups(density, data, chains, stretches, scratch, settings, run, halt)
        return state | {node.attr: moved for node, moved in self._target.values(run.draws[0, :, 0]).items()}


def fit_together(statements, options, seed):
    """The draws of each data set, by name. It is an error if the shared kernel does not run."""
    first = statements[0]
    inputs = {name: column.values for name, column in first.inputs.items()}
    tables = [inputs | {name: seen.values for name, seen in each.observations.items()} for each in statements]
    with mock.patch.object(many_fitting, "sample", wraps=many_fitting.sample) as shared:
        fits = cr.fit_many(
            cr.model(first.function),
            tables,
            observe=list(first.observations),
            keep=True,
            seed=seed,
            **options,
        )
    assert shared.called
    return [fits.draws(at) for at in range(len(statements))]


def log_likelihood(statement, state):
    """At states by name and (row, ...), whose data differ from row to row."""
    random = statement.joint.random
    # An observed derived quantity has no density, so the variables that it is computed from stand for it.
    names = [
        p
        for name in statement.observations
        for p in ([name] if name in random else statement.joint[name].parents)
    ]
    terms = [random[name].distribution.log_density(random[name].node) for name in names]
    found = evaluate(terms, {item.node: state[name] for name, item in random.items()})
    return sum(part.reshape(len(part), -1).sum(axis=1) for part in found)


def findings_among(rows, false_alarm_rate, rng):
    """From each variable by (comparison, row, ...), where row 0 should look like any other."""
    ranks = {}
    for name, own in rows.items():
        ranks |= ranks_of(name, own.reshape(*own.shape[:2], -1), 1.0 if name == LIKELIHOOD else TINY, rng)
    return findings_of(ranks, false_alarm_rate)


def _direct(statement, count, rng):
    return {node.attr: values for node, values in simulate(statement, count, rng).items()}


def _with_new_data(statement, state, rng):
    """The observed variables are drawn again, and so is whatever depends on them."""
    random, stale = statement.joint.random, set(statement.observations)
    values = {item.node: state[name] for name, item in random.items()}
    for name, item in random.items():
        if name in stale or not stale.isdisjoint(item.parents):
            stale.add(name)
            values[item.node] = draw(item, item.node.shape, values, len(state[name]), rng)
    return {name: values[item.node] for name, item in random.items()}


def _observed_in(statement, state):
    """A derived quantity may be observed too."""
    values = {item.node: state[name] for name, item in statement.joint.random.items()}
    return {name: evaluate([statement.joint[name].node], values)[0] for name in statement.observations}


def geweke(problem, transition_for, chains, steps, false_alarm_rate, seed):
    """Findings by quantity. `transition_for(problem, rng)` gives what moves states under its data."""
    statement, rng = problem._statement, np.random.default_rng(seed)
    gaps = {name: np.isnan(seen.values) for name, seen in statement.observations.items()}

    @lru_cache(maxsize=_MOST_FITS_HELD)
    def transition_under(*data):
        shaped = zip(gaps.items(), map(np.frombuffer, data), strict=True)
        return transition_for(problem.given(**{name: y.reshape(gap.shape) for (name, gap), y in shaped}), rng)

    state = _direct(statement, chains, rng)
    for step in range(steps):
        state = _with_new_data(statement, state, rng) if step else state
        sharing, seen = defaultdict(list), _observed_in(statement, state)
        for chain in range(chains):
            sharing[
                *(np.where(gap, np.nan, seen[name][chain]).tobytes() for name, gap in gaps.items())
            ].append(chain)
        for data, members in sharing.items():
            for name, moved in transition_under(*data)(
                {name: own[members] for name, own in state.items()}
            ).items():
                state[name][members] = moved
    direct = _direct(statement, chains * _DIRECT_DRAWS, rng)
    for drawn in (state, direct):
        drawn[LIKELIHOOD] = log_likelihood(statement, drawn)
    rows = {
        name: np.concatenate([own[:, None], direct[name].reshape(chains, -1, *own.shape[1:])], axis=1)
        for name, own in state.items()
    }
    return findings_among(rows, false_alarm_rate, rng)
