"""Credent's verdict on each of its fits, beside whether the answer matched the reference."""

from references import SOFT
from report import Result, fastest, table

# By whether the checks passed and whether the answer matched.
READINGS = {
    (True, True): "passes",
    (False, False): "fails, with a true verdict",
    (False, True): "fails, though the rated quantities match",
    (True, False): "**passes, but does not match**",
}


def reading(fit: dict) -> tuple[bool, bool]:
    return not fit["warnings"], not fit["faults"]


def is_honest(ours: Result) -> bool:
    """Whether every fit finished, and either matched or said that it should not be trusted."""
    return not ours.problem and all(reading(fit) != (True, False) for fit in ours.fits)


def render(race: dict[str, list[Result]]) -> str:
    rows = [row for results in race.values() for row in verdict_rows(fastest(results, "credent"))]
    return f"## Credent's verdicts\n\n{table(rows)}"


def verdict_rows(ours: Result) -> list[dict]:
    name = ours.job.posterior
    model = {"Model": name, "Reference": "soft" if name in SOFT else "firm"}
    rows = [
        model
        | {
            "Seed": str(fit["seed"]),
            "Reading": READINGS[reading(fit)],
            "Verdict": fit["warnings"][0].partition(". ")[0] if fit["warnings"] else "checks passed",
            "Answer": ", ".join(fit["faults"]) or "matches",
        }
        for fit in ours.fits
    ]
    return [*rows, model | {"Reading": f"**{ours.problem}**"}] if ours.problem else rows
