"""Race Credent against PyMC with nutpie, NumPyro and stanli, checking each answer as well as timing it."""

import argparse
import json
import math
import sys
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import processes
import suites
import verdicts
from answers import Summary, judge, summarise
from contenders import CHAINS, DRAWS, METRICS, PEERS, Job
from posteriors import POSTERIORS, Arrays
from references import reference
from report import Result, fastest, number, render
from variants import BEST, Variant, every_variant

GREATEST_ESS = CHAINS * DRAWS * math.log10(CHAINS * DRAWS)  # ArviZ's estimate is capped at this.


def main() -> int:
    options = parse_arguments()
    race: dict[str, list[Result]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        python = options.find_peers() if options.peers else None
        cold_starts = processes.ColdStarts(python, Path(scratch))
        # Credent builds its kernels once after installing, which is no part of any model's compile time.
        processes.run(*primer("credent", "", options), python)
        for name in options.models:
            try:
                race[name] = race_one(name, options, cold_starts)
            except Exception as error:  # The other models' results are still wanted.
                traceback.print_exc()
                race[name] = [Result(our_job(name, options), [], f"not raced: {error}")]
            if options.json:
                rows = [asdict(result) for results in race.values() for result in results]
                options.json.write_text(json.dumps(rows, indent=1))
    print(render(race))
    ours = [fastest(results, "credent") for results in race.values()]
    if options.suite == "newcomer":
        print(f"\n{verdicts.render(race)}")
        return 0 if all(map(verdicts.is_honest, ours)) else 1
    return 0 if all(result.matches for result in ours) else 1


def race_one(name: str, options: argparse.Namespace, cold_starts: processes.ColdStarts) -> list[Result]:
    data = suites.load(name, options.folder, options.find_peers)
    truth = reference(name, data, options.folder, options.find_peers)
    results: list[Result] = []
    for job in jobs(name, truth, options):
        results.append(measure(curtail(job, results), data, truth, cold_starts.peer_python))
    for contender in METRICS if options.cold else ():
        if (best := fastest(results, contender)) and best.fits:
            job = replace(best.job, seeds=best.job.seeds[: len(best.fits)])
            best.cold = cold_starts.seconds(job, data, *primer(contender, name, options))
    return results


def our_job(name: str, options: argparse.Namespace) -> Job:
    return Job("credent", name, "auto", "plain", tuple(range(1, options.repeats + 1)), options.limit)


def jobs(name: str, truth: Summary, options: argparse.Namespace) -> Iterator[Job]:
    ours = our_job(name, options)
    yield ours
    for peer, (metric, form) in entrants(name, truth, options):
        yield replace(ours, contender=peer, metric=metric, form=form, budget=options.budget)


def entrants(name: str, truth: Summary, options: argparse.Namespace) -> Iterator[tuple[str, Variant]]:
    earlier = [result for result in options.best_of if result.job.posterior == name and result.fits]
    if winner := fastest(earlier, *options.peers):
        yield winner.job.contender, (winner.job.metric, winner.job.form)
        return
    recorded = None if options.all_variants else BEST.get(name)
    for peer in options.peers:
        if peer not in suites.EVERY_POSTERIOR[name].left_out:
            for variant in recorded[peer] if recorded else every_variant(name, peer, len(truth)):
                yield peer, variant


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
    add("--suite", choices=suites.SUITES, default="standard", help="which models to race (default standard)")
    choices = ". ".join(f"{suite}: {', '.join(models)}" for suite, models in suites.SUITES.items())
    add("--models", type=names_among(suites.EVERY_POSTERIOR), help=f"some of the suite's. {choices}")
    add("--peers", type=names_among(PEERS), default=list(PEERS), help=f"{', '.join(PEERS)}; or none")
    add("--peer-python", type=Path, help="a Python that has the peers (default: make .venv-peers)")
    add("--repeats", "--seeds", type=int, default=3, metavar="N", help="fit with seeds 1 to N (default 3)")
    add("--limit", type=float, default=120, help="seconds allowed for each fit (default 120)")
    add("--budget", type=float, default=20, help="seconds for all a peer's seeds (default 20)")
    add("--all-variants", action="store_true", help="try every metric and form, not only the recorded best")
    add(
        "--best-of",
        type=results_in,
        default=[],
        metavar="FILE",
        help="only the peers that won in this --json",
    )
    add("--cold", action="store_true", help="also time each contender from process start")
    add("--json", type=Path, metavar="FILE", help="write every measurement here")
    options = parser.parse_args()
    if not (options.folder / "posterior_database").is_dir():
        parser.error(f"{options.folder} has no posterior_database folder: pass the root of posteriordb")
    if options.peer_python and not options.peer_python.is_file():
        parser.error(f"--peer-python: there is no file {options.peer_python}")
    suite = suites.SUITES[options.suite]
    options.models = list(suite) if options.models is None else options.models
    if strays := [name for name in options.models if name not in suite]:
        parser.error(f"{strays[0]} is not in the {options.suite} suite: name its own with --suite")
    if not options.models or options.repeats < 1 or not (options.limit > 0 and options.budget > 0):
        parser.error("a race needs a model, at least one repeat, and a positive limit and budget")
    options.find_peers = cache(lambda: options.peer_python or processes.peers_environment())
    return options


def results_in(path: str) -> list[Result]:
    try:
        return [Result(**row | {"job": Job(**row["job"])}) for row in json.loads(Path(path).read_text())]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise argparse.ArgumentTypeError(f"{path} is not a file that --json wrote: {error}") from error


def names_among(known):
    def names(text: str) -> list[str]:
        chosen = [] if text == "none" else list(dict.fromkeys(text.split(",")))
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"no {unknown[0]!r}; choose among {', '.join(known)}")
        return chosen

    return names


if __name__ == "__main__":
    sys.exit(main())
