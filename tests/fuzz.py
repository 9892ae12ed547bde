"""Spoils files, and checks that Credent refuses each with its own error or else reads it rightly.

    python tests/fuzz.py                       # the long form
    python tests/fuzz.py posterior --first 71 --share 0

Cases run in a child process, under caps on memory and on each one's CPU time, so a crash or a hang is a
finding like any other. A case is decided by its subject and its number alone.
"""

import argparse
import gzip
import json
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import damage
import numpy as np
import released_models
from network_samples import SAMPLES, UNUSUAL
from released_models import RELEASED
from scipy.sparse import csr_array

import credent as cr
from credent.networks.files import read_evidence

MOST_SECONDS, MOST_MORE_BYTES = 3, 2**30
_FOLDER = "credent-fuzz-"
POSTERIORS = {
    "posterior_v1.nc": (released_models.model_with(), {"x": [1.0], "group": ["new"]}),
    "posterior_v2.nc": (None, None),
    "formula_v1.nc": (None, {"x": [2.5], "soil": ["b"], "g": ["q"]}),
    "exact_v1.nc": (released_models.counts, {"shop": ["a"], "day": [np.datetime64("2024-02-01")]}),
    "mode_v1.nc": (released_models.line, {"x": [1.0]}),
    "partitioned_v1.nc": (released_models.line, {"x": [1.0]}),
}
HDF5_DAMAGE = [damage.any_bytes, damage.attributes, damage.arrays, damage.arrays, *[damage.record] * 6]


def tables_of(model):
    network = getattr(model, "network", model)
    factors = [*network.factors, *getattr(model, "utilities", {}).values()]
    return [table.tolist() for table in (*network.tables.values(), *(factor.table for factor in factors))]


def entries_of(tables):
    return sorted(np.hstack([np.ravel(table) for table in tables]))


def network_case(folder, rng, suffix):
    text, path = rng.choice([SAMPLES, UNUSUAL])[suffix], folder / f"network.{suffix}"
    path.write_text(text)
    original, is_zipped = tables_of(cr.Network.read(path)), rng.random() < 0.05
    if is_zipped:
        path.write_bytes(gzip.compress(text.encode(), mtime=0))
    yield (damage.any_bytes if is_zipped or rng.random() < 0.1 else damage.words)(path, rng)
    model = cr.Network.read(path)
    yield
    tables, is_network = tables_of(model), isinstance(model, cr.Network)
    assert all(np.isfinite(table).all() for table in tables)
    for table in (model if is_network else model.network).tables.values():
        assert table.min() >= 0 and np.allclose(table.sum(axis=-1), 1)
    numbers = damage.numbers_in(text), damage.numbers_in(path.read_text("utf-8", "replace"))
    # Damage that spares the numbers may rename or reorder, but it must not bring in other numbers.
    if is_zipped or (numbers[0] == numbers[1] and text is SAMPLES[suffix]):
        assert entries_of(tables) == entries_of(original)
    with suppress(cr.CredentError):
        str(model), str(model.query() if is_network else model.expected_utility())
    model.write(again := folder / f"again.{suffix}")
    assert sorted(map(str, tables_of(cr.Network.read(again)))) == sorted(map(str, tables))


def evidence_case(folder, rng):
    (folder / "network.uai").write_text(SAMPLES["uai"])
    network, path = cr.Network.read(folder / "network.uai"), folder / "case.evid"
    path.write_text(rng.choice(["2 1 2\n0 0\n", "1\n2 1 2 0 0 # one case"]))
    yield rng.choice([damage.words, damage.words, damage.any_bytes])(path, rng)
    evidence = read_evidence(path, network)
    yield
    assert all(state in network.states[node] for node, state in evidence.items())


@cache
def released(name):
    return cr.load(RELEASED / name)


def posterior_case(folder, rng):
    name = rng.choice(list(POSTERIORS))
    original, (model, new), path = (
        released(name),
        POSTERIORS[name],
        Path(shutil.copy(RELEASED / name, folder)),
    )
    yield f"{name}: {rng.choice(HDF5_DAMAGE)(path, rng)}"
    post = cr.load(path, model if rng.random() < 0.5 else None)
    yield
    uses = [post.__str__, post.summary, post.explain, post.log_evidence, partial(post.predict, new, seed=1)]
    uses += [partial(use, each) for each in post for use in (post.__getitem__, post.sd, post.interval)]
    for use in [*uses, post.to_datatree, *[partial(post.save, path)] * (rng.random() < 0.1)]:
        with suppress(cr.CredentError):
            use()
    for each in set(post) & set(original):
        if post.variables[each].is_at_hand and original.variables[each].role in ("random", "derived"):
            np.testing.assert_array_equal(post[each], original[each], strict=True)


def decay(ensemble, rate=0.9):
    return rate * ensemble


@cache
def assimilation(kind):
    options = [
        {"observe": csr_array(np.eye(3)[:2]), "cov": [[1, 0.2], [0.2, 1]], "keep": [0, 2]},
        {"observe": [0, 1], "sd": 1, "method": "particle", "parameters": {"rate": cr.Beta(9, 1)}},
        {"observe": [0, 1], "var": [1, 2], "method": "letkf", "radius": 1, "process_sd": 0.1},
    ][kind]
    return cr.assimilate(decay, np.ones((4, 2)), cr.Normal(np.zeros(3), sd=1), members=6, seed=1, **options)


def assimilation_case(folder, rng):
    original, path = assimilation(rng.randrange(3)), folder / "run.h5"
    original.save(path)
    yield rng.choice(HDF5_DAMAGE[:7])(path, rng)
    run = cr.assimilate(decay, resume=path)
    yield
    for name in ("ensemble", "weights", "times", "misfits", "lost", "effective_members"):
        np.testing.assert_array_equal(np.ravel(getattr(run, name)), np.ravel(getattr(original, name)))
    assert run.means().size == run.sds().size and len(run.means()) == original.steps
    with suppress(cr.CredentError):
        str(run.update([0.5, 0.5]).forecast(2)), run.save(path)


def checkpoint_case(folder, rng):
    def fit(**options):
        return released_models.PAIR.fit(**released_models.PAIR_OPTIONS | {"chains": 2}, **options)["a"]

    whole, path = folder / "whole.db", folder / "run.db"
    original = fit(checkpoint=whole)
    shutil.copy(whole, path)
    done = rng.choice([damage.any_bytes, damage.first_bytes_of_a_page, damage.cells])(path, rng)
    content = path.read_bytes()
    yield done
    try:
        draws = fit(checkpoint=path)
    except cr.CredentError:
        assert path.read_bytes() == content, "a file that was refused has been changed"
        raise
    yield
    np.testing.assert_array_equal(draws, original)


# Each is a generator with three parts: it spoils a file, reads it, and checks what was read.
SUBJECTS = {
    **{suffix: (partial(network_case, suffix=suffix), 4000) for suffix in SAMPLES},
    "evidence": (evidence_case, 1000),
    "posterior": (posterior_case, 2500),
    "assimilation": (assimilation_case, 1500),
    "checkpoint": (checkpoint_case, 800),
}


def outcome_of(case):
    try:
        next(case)
    except cr.CredentError as error:
        # The mismatch of a model names the model, and every other refusal the file.
        is_named = _FOLDER in str(error) or "fitted with" in str(error)
        return "refused" if is_named else f"the error does not name the file: {error}"
    next(case, None)
    return "read"


def work(subjects, first, share):
    """The child. Before each case it says which, so that the parent knows it if the child dies."""
    warnings.simplefilter("ignore")
    for subject in subjects:
        make, usual = SUBJECTS[subject]
        with tempfile.TemporaryDirectory(prefix=_FOLDER) as folder:
            for number in range(first, first + max(1, round(share * usual))):
                case = make(Path(folder), random.Random(f"{subject} {number}"))
                print(json.dumps([subject, number, next(case), None]), flush=True)
                in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (in_use + MOST_MORE_BYTES, resource.RLIM_INFINITY))
                signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
                try:
                    outcome = outcome_of(case)
                except Exception as error:
                    where = traceback.extract_tb(error.__traceback__)[-1]
                    outcome = f"{error!r:.200} at {Path(where.filename).name}:{where.lineno}"
                signal.setitimer(signal.ITIMER_PROF, 0)
                print(json.dumps([subject, number, None, outcome]), flush=True)


def fuzz(subjects, first=0, share=1.0):
    """How many files of each subject were refused and how many read, and a line for each fault."""
    tally, faults = Counter(), []
    command = [sys.executable, __file__, *subjects, f"--first={first}", f"--share={share}", "--child"]
    child = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    done = None
    for subject, number, change, outcome in map(json.loads, child.stdout.splitlines()):
        done = change or done
        if outcome in ("refused", "read"):
            tally[subject, outcome] += 1
        elif outcome:
            faults.append(f"{subject} {number}: {outcome}\n    {done}")
    if child.returncode:
        faults.append(f"The child ended with status {child.returncode} in {child.stdout.splitlines()[-1:]}")
    return tally, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("subjects", nargs="*", help=f"some of {', '.join(SUBJECTS)}")
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of cases; 0 runs one")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return work(options.subjects, options.first, options.share)
    found = 0
    for subject in options.subjects or SUBJECTS:
        tally, faults = fuzz([subject], options.first, options.share)
        counts = f"{tally[subject, 'refused']} refused, {tally[subject, 'read']} read, {len(faults)} faults"
        print(*faults, f"{subject}: {counts}", sep="\n", flush=True)
        found += len(faults)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
