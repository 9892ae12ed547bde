"""The results of a race, and their Markdown tables."""

from dataclasses import dataclass, field
from statistics import geometric_mean, median

from contenders import PEERS, Job
from newcomer_posteriors import NEWCOMERS

NAMES = {"credent": "Credent", "nutpie": "PyMC + nutpie", "numpyro": "NumPyro", "stanli": "stanli"}

# Credent's targets, and the posteriors that they are set for.
AVERAGED = (
    "eight_schools",
    "kidiq",
    "diamonds",
    "radon_all",
    "logistic",
    "arK",
    "low_dim_gauss_mix",
    "hmm_example",
    "local_level",
)
AVERAGE_TARGET = 20
RATE_TARGETS = {
    **dict.fromkeys((*AVERAGED, "election88", "irt_2pl", "wells"), 2),
    **dict.fromkeys(("garch11", "gp_regr", "lotka_volterra"), 2),
    **dict.fromkeys(NEWCOMERS, 2),
    **dict.fromkeys(("diamonds", "radon_all", "local_level"), 20),
}
COMPILE_TARGET_MS = 150
COMPILE_TARGETED = ("kidiq", "arK", "wells", "radon_all", "logistic")
COLD_TARGET = 5
COLD_TARGETED, COLD_RIVALS = ("kidiq", "arK"), ("nutpie", "numpyro")


@dataclass
class Result:
    job: Job
    fits: list[dict]  # Per seed: the worker's facts, the verdict's fields and the rate.
    problem: str | None
    cold: list[float] = field(default_factory=list)

    def typical(self, key: str) -> float | None:
        return median(fit[key] for fit in self.fits) if self.fits else None

    @property
    def matches(self) -> bool:
        return not self.problem and not any(fit["faults"] for fit in self.fits)

    @property
    def variant(self) -> str:
        return self.job.metric + ("" if self.job.form == "plain" else f", {self.job.form}")

    @property
    def answer(self) -> str:
        faults = [f"seed {fit['seed']}: {', '.join(fit['faults'])}" for fit in self.fits if fit["faults"]]
        tally = [f"{len(self.fits) - len(faults)} of {len(self.fits)} match"] if self.fits else []
        return "; ".join(tally + faults[:3] + ([self.problem] if self.problem else []))


def fastest(results: list[Result], *contenders: str) -> Result | None:
    """The variant with the best median rate. A peer's counts even when its answer fails the check."""
    entered = [result for result in results if result.job.contender in contenders]
    return max(entered, key=lambda result: result.typical("rate") or 0, default=None)


def render(race: dict[str, list[Result]]) -> str:
    everything = [result for results in race.values() for result in results]
    sections = {
        "Every variant": [variant_row(result) for result in everything],
        "Rate: least bulk ESS a second († failed the answer check)": [
            rate_row(*item) for item in race.items()
        ],
    }
    if any(lead(results) for name, results in race.items() if name in AVERAGED):
        sections["Geometric mean"] = [average_row(race)]
    sections["Credent's first fit in a fresh process"] = [compile_row(*item) for item in race.items()]
    if any(result.cold for result in everything):
        sections["Cold time: process start to draws, seconds"] = [cold_row(*item) for item in race.items()]
    return "\n\n".join(f"## {title}\n\n{table(rows)}" for title, rows in sections.items())


def variant_row(result: Result) -> dict:
    return {
        "Model": result.job.posterior,
        "Contender": NAMES[result.job.contender],
        "Variant": result.variant,
        "Seconds": number(result.typical("seconds")),
        "Least ESS": number(result.typical("ess")),
        "Rate": number(result.typical("rate")),
        "Answer": result.answer,
    }


def rate_row(name: str, results: list[Result]) -> dict:
    row = {"Model": name}
    for contender, title in NAMES.items():
        if best := fastest(results, contender):
            rate = number(best.typical("rate")) + ("" if best.matches else " †")
            row[title] = rate if best.fits else best.problem.partition(":")[0]
    if fastest(results, *PEERS):
        row |= ratio_cells(lead(results), RATE_TARGETS.get(name), fastest(results, "credent").matches)
    return row


def average_row(race: dict[str, list[Result]]) -> dict:
    """The geometric mean of Credent's leads. It is held to its target only when none is missing."""
    leads = {name: ratio for name in AVERAGED if name in race and (ratio := lead(race[name]))}
    mean = geometric_mean(leads.values()) if leads else None
    complete, right = (
        len(leads) == len(AVERAGED),
        all(fastest(race[name], "credent").matches for name in leads),
    )
    row = {"Models": ", ".join(leads) or "–", **ratio_cells(mean, AVERAGE_TARGET, right)}
    return row if complete else row | {"Target": f"≥ {AVERAGE_TARGET}×: needs all {len(AVERAGED)} models"}


def lead(results: list[Result]) -> float | None:
    """Credent's rate over the best peer's."""
    rival = fastest(results, *PEERS)
    return rival and quotient(fastest(results, "credent").typical("rate"), rival.typical("rate"))


def ratio_cells(ratio: float | None, goal: float | None, right: bool) -> dict:
    verdict = target(f"≥ {goal}×", ratio, ratio and ratio >= goal and right) if goal else ""
    return {"Credent / best peer": number(ratio, "×"), "Target": verdict}


def compile_row(name: str, results: list[Result]) -> dict:
    fits = fastest(results, "credent").fits
    first = {key: 1000 * seconds for key, seconds in fits[0]["timings"].items()} if fits else {}
    spent = first.get("compile")
    goal = target(f"compile < {COMPILE_TARGET_MS} ms", spent, fits and spent < COMPILE_TARGET_MS)
    return {
        "Model": name,
        **{
            f"{key.title()}, ms": number(first.get(key)) for key in ("compile", "sample", "diagnose", "whole")
        },
        "Target": goal if name in COMPILE_TARGETED else "",
    }


def cold_row(name: str, results: list[Result]) -> dict:
    times = {result.job.contender: median(result.cold) for result in results if result.cold}
    entered = {result.job.contender for result in results}
    rival = min((times[peer] for peer in COLD_RIVALS if peer in times), default=None)
    ratio = quotient(rival, times.get("credent"))
    goal = target(f"≥ {COLD_TARGET}×", ratio, ratio and ratio >= COLD_TARGET)
    return {
        "Model": name,
        **{title: number(times.get(contender)) for contender, title in NAMES.items() if contender in entered},
        "Quicker of PyMC and NumPyro / Credent": number(ratio, "×"),
        "Target": goal if name in COLD_TARGETED else "",
    }


def target(goal: str, measured: float | None, met: object) -> str:
    return goal if measured is None else f"{goal}: {'met' if met else '**missed**'}"


def quotient(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def number(value: float | None, unit: str = "") -> str:
    if value is None:
        return "–"
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}") + unit


def table(rows: list[dict]) -> str:
    """A row may lack some columns, as when a peer is left out of its model."""
    titles = list(dict.fromkeys(title for row in sorted(rows, key=len, reverse=True) for title in row))
    lines = [titles, *([row.get(title, "–").replace("|", "\\|") for title in titles] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
