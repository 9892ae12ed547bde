"""Fits the minimax approximations of the vector maths functions, by Remez exchange.

Usage: python tools/fit_polynomials.py > src/credent/compiler/vector_coefficients.py
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import mpmath as mp

Curve = Callable[[mp.mpf], mp.mpf]
Ratio = tuple[list[mp.mpf], list[mp.mpf]]

GRID_POINTS = 600


@dataclass(frozen=True)
class Problem:
    name: str
    meaning: str
    target: Curve
    # Turns an error in the target into the error that matters in the finished function.
    weight: Curve
    # Maps (0, 1) onto the domain, in a way that spreads the error's extremes about evenly.
    domain: Curve
    numerator_degree: int
    denominator_degree: int = 0


def between(low: float, high: float) -> Curve:
    return lambda u: low + (high - low) * u


def chebyshev_points(problem: Problem, count: int) -> list[mp.mpf]:
    return [problem.domain(mp.sin(mp.pi * (i + 0.5) / (2 * count)) ** 2) for i in range(count)]


def horner(coefficients: list[mp.mpf], x: mp.mpf) -> mp.mpf:
    total = mp.mpf(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def solve(problem: Problem, points: list[mp.mpf], previous: Ratio | None = None) -> Ratio:
    """Interpolate, or given a previous fit, make the error alternate with equal size at the points.

    The size times the denominator is not linear in the unknowns, so the previous denominator stands in.
    """
    values = [problem.target(x) for x in points]
    rows = [
        [x**power for power in range(problem.numerator_degree + 1)]
        + [-value * x**power for power in range(1, problem.denominator_degree + 1)]
        + ([(-1) ** i * horner(previous[1], x) / problem.weight(x)] if previous else [])
        for i, (x, value) in enumerate(zip(points, values, strict=True))
    ]
    solution = list(mp.lu_solve(mp.matrix(rows), mp.matrix(values)))
    split = problem.numerator_degree + 1
    return solution[:split], [mp.mpf(1), *solution[split : split + problem.denominator_degree]]


def fit(problem: Problem) -> tuple[Ratio, mp.mpf]:
    """The best approximation on a fine grid, and its largest weighted error."""
    unknowns = problem.numerator_degree + problem.denominator_degree + 1
    grid = [(x, problem.target(x), problem.weight(x)) for x in chebyshev_points(problem, GRID_POINTS)]
    ratio = solve(problem, chebyshev_points(problem, unknowns))
    for _ in range(40):
        errors = [(weight * (horner(ratio[0], x) / horner(ratio[1], x) - y), x) for x, y, weight in grid]
        runs = groupby(errors, key=lambda pair: pair[0] > 0)
        peaks = [max((abs(error), x) for error, x in run) for _, run in runs]
        while len(peaks) > unknowns + 1:
            peaks.pop(0 if peaks[0] < peaks[-1] else -1)
        if max(peaks)[0] < 1.001 * min(peaks)[0]:
            return ratio, max(abs(error) for error, _ in errors)
        ratio = solve(problem, [x for _, x in peaks], ratio)
    raise RuntimeError(f"The fit of {problem.name} did not converge.")


def exp_remainder(r: mp.mpf) -> mp.mpf:
    return mp.hyp1f1(1, 3, r) / 2


def atanh_remainder(z: mp.mpf) -> mp.mpf:
    return 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def gammaln_without_zeros(t: mp.mpf) -> mp.mpf:
    return mp.loggamma(1 + t) / (t * (t - 1))


def stirling_remainder(z: mp.mpf) -> mp.mpf:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def erfcx(x: mp.mpf) -> mp.mpf:
    return mp.exp(x * x) * mp.erfc(x)


PROBLEMS = [
    Problem(
        "EXP",
        "(exp(r) - 1 - r) / r^2 for |r| <= 0.3467, a little over log(2) / 2",
        exp_remainder,
        lambda r: abs(r) / (1 + r * exp_remainder(r)),
        between(-0.3467, 0.3467),
        9,
    ),
    Problem(
        "ATANH_NARROW",
        "2 (atanh(s) - s) / s^3 in z = s^2, for |s| <= 3 - sqrt(8)",
        atanh_remainder,
        lambda z: z / 2,
        between(0, 0.02944),
        6,
    ),
    Problem(
        "ATANH_WIDE",
        "2 (atanh(s) - s) / s^3 in z = s^2, for |s| <= 1 / 3",
        atanh_remainder,
        lambda z: z / 2,
        between(0, 1 / 9),
        9,
    ),
    Problem(
        "GAMMALN",
        "gammaln(1 + t) / (t (t - 1)) for -0.25 <= t <= 4",
        gammaln_without_zeros,
        lambda t: 1 / gammaln_without_zeros(t),
        lambda u: 0.75 * (5 / 0.75) ** u - 1,
        8,
        9,
    ),
    Problem(
        "STIRLING",
        "x (gammaln(x) - (x - 1/2) log(x) + x - log(2 pi) / 2) in z = 1 / x^2, for x >= 5",
        stirling_remainder,
        lambda z: mp.sqrt(z) / mp.loggamma(1 / mp.sqrt(z)),
        between(0, 1 / 25),
        5,
    ),
    Problem(
        "PSI",
        "log(x + 2) - psi(x + 1) for x >= 0",
        lambda x: mp.log(x + 2) - mp.digamma(x + 1),
        lambda x: 1 / max(1, abs(mp.digamma(x))),
        lambda u: 3 * u / (1 - u),
        6,
        7,
    ),
    Problem(
        "ERFCX",
        "1 / erfcx(x) - sqrt(pi) x for x >= 0; past 28 only log(erfcx(x)) is used, next to x^2",
        lambda x: 1 / erfcx(x) - mp.sqrt(mp.pi) * x,
        lambda x: (1 if x < 28 else x**-2) * erfcx(x),
        lambda u: 3 * u / (1 - u),
        9,
        10,
    ),
    Problem(
        "ERF",
        "erf(x) / x - 1 in z = x^2, for |x| <= 1",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        between(0, 1),
        11,
    ),
]


def as_source(name: str, coefficients: list[mp.mpf]) -> str:
    return "\n".join([f"{name} = (", *(f"    {float(c)!r}," for c in coefficients), ")"])


def main() -> None:
    mp.mp.dps = 120
    print('"""Minimax coefficients, lowest power first. Written by tools/fit_polynomials.py: do not edit."""')
    for problem in PROBLEMS:
        (numerator, denominator), error = fit(problem)
        print(f"\n# {problem.meaning}.\n# Weighted error before rounding: {float(error):.1e}.")
        if problem.denominator_degree:
            print(as_source(f"{problem.name}_NUMERATOR", numerator))
            print(as_source(f"{problem.name}_DENOMINATOR", denominator))
        else:
            print(as_source(problem.name, numerator))


if __name__ == "__main__":
    main()
