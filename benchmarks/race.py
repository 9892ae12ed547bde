"""Race Credent against PyMC with nutpie, NumPyro and stanli, checking each answer as well as timing it."""

import argparse
import json
import math
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import processes
from answers import Summary, judge, summarise
from contenders import CHAINS, DRAWS, METRICS, PEERS, Job
from posteriors import POSTERIORS, Arrays
from references import reference
from report import Result, fastest, number, render
from variants import BEST, every_variant

GREATEST_ESS = CHAINS * DRAWS * math.log10(CHAINS * DRAWS)  # ArviZ's estimate is capped at this.


def main() -> int:
    options = parse_arguments()
    peer_python = cache(lambda: options.peer_python or processes.peers_environment())
    python = peer_python() if options.peers else None
    race: dict[str, list[Result]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        cold_starts = processes.ColdStarts(python, Path(scratch))
        # Credent builds its kernels once after installing, which is no part of any model's compile time.
        processes.run(*primer("credent", "", options), python)
        for name in options.models:
            data = POSTERIORS[name].load(options.folder)
            truth = reference(name, data, options.folder, peer_python)
            race[name] = results = []
            for job in jobs(name, truth, options):
                results.append(measure(curtail(job, results), data, truth, python))
            for contender in METRICS if options.cold else ():
                if (best := fastest(results, contender)) and best.fits:
                    job = replace(best.job, seeds=best.job.seeds[: len(best.fits)])
                    best.cold = cold_starts.seconds(job, data, *primer(contender, name, options))
            if options.json:
                rows = [asdict(result) for results in race.values() for result in results]
                options.json.write_text(json.dumps(rows, indent=1))
    print(render(race))
    return 0 if all(fastest(results, "credent").matches for results in race.values()) else 1


def jobs(name: str, truth: Summary, options: argparse.Namespace) -> Iterator[Job]:
    ours = Job("credent", name, "auto", "plain", tuple(range(1, options.repeats + 1)), options.limit)
    yield ours
    for peer in options.peers:
        if peer in POSTERIORS[name].left_out:
            continue
        recorded = None if options.all_variants else BEST.get(name)
        for metric, form in recorded[peer] if recorded else every_variant(name, peer, len(truth)):
            yield replace(ours, contender=peer, metric=metric, form=form, budget=options.budget)


def curtail(job: Job, results: list[Result]) -> Job:
    """Stop a slow variant once no ESS could bring it level with the same peer's best so far."""
    best = fastest(results, job.contender)
    if not (best and best.typical("rate")):
        return job
    return replace(job, limit=min(job.limit, max(10, math.ceil(GREATEST_ESS / best.typical("rate")))))


def primer(contender: str, avoiding: str, options: argparse.Namespace) -> tuple[Job, Arrays]:
    """A small job on another model, after which a library has done its one-time building."""
    name = "sblrc" if avoiding == "eight_schools" else "eight_schools"
    job = Job(contender, name, METRICS[contender][0], POSTERIORS[name].forms[0], (0,), limit=600)
    return job, POSTERIORS[name].load(options.folder)


def measure(job: Job, data: Arrays, truth: Summary, peer_python: Path | None) -> Result:
    outcome = processes.run(job, data, peer_python)
    result = Result(job, [], outcome.problem)
    for facts, draws in outcome.fits:
        verdict = judge(summarise(draws), facts["divergences"], truth)
        result.fits.append({**facts, **asdict(verdict), "rate": verdict.ess / facts["seconds"]})
    progress = f"{number(result.typical('rate'))} ESS/s; {result.answer}"
    print(f"{job.posterior}, {job.contender} ({result.variant}): {progress}", file=sys.stderr)
    return result


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="a clone of posteriordb, or any folder with its layout")
    add("--models", type=names_among(POSTERIORS), default=list(POSTERIORS), help=", ".join(POSTERIORS))
    add("--peers", type=names_among(PEERS), default=list(PEERS), help=f"{', '.join(PEERS)}; or none")
    add("--peer-python", type=Path, help="a Python that has the peers (default: make .venv-peers)")
    add("--repeats", "--seeds", type=int, default=3, metavar="N", help="fit with seeds 1 to N (default 3)")
    add("--limit", type=float, default=120, help="seconds allowed for each fit (default 120)")
    add("--budget", type=float, default=20, help="seconds for all a peer's seeds (default 20)")
    add("--all-variants", action="store_true", help="try every metric and form, not only the recorded best")
    add("--cold", action="store_true", help="also time each contender from process start")
    add("--json", type=Path, metavar="FILE", help="write every measurement here")
    options = parser.parse_args()
    if not (options.folder / "posterior_database").is_dir():
        parser.error(f"{options.folder} has no posterior_database folder: pass the root of posteriordb")
    if options.peer_python and not options.peer_python.is_file():
        parser.error(f"--peer-python: there is no file {options.peer_python}")
    if not options.models or options.repeats < 1 or not (options.limit > 0 and options.budget > 0):
        parser.error("a race needs a model, at least one repeat, and a positive limit and budget")
    return options


def names_among(known):
    def names(text: str) -> list[str]:
        chosen = [] if text == "none" else list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; choose among {', '.join(known)}")
        return chosen

    return names


if __name__ == "__main__":
    sys.exit(main())
