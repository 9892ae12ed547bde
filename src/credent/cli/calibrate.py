"""`credent calibrate`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from credent.cli import options
from credent.cli.exits import ExitCode, check_destinations, exit_on_failure, write_to
from credent.cli.json_output import as_strict_json
from credent.cli.subject import Subject
from credent.errors import DataError

if TYPE_CHECKING:
    from credent.calibration import Calibration

_PICTURES = (".png", ".svg", ".pdf")
_IN_JSON = (
    "ok",
    "problems",
    "faults",
    "simulations",
    "methods",
    "failed",
    "errors",
    "false_alarm_rate",
    "seed",
)


def _to_json(result: "Calibration") -> str:
    document = {name: getattr(result, name) for name in _IN_JSON}
    return as_strict_json(document | {"summary": result.summary().to_dict(orient="index")})


def _calibrated(subject: Subject, **arguments: Any) -> "Calibration":
    from credent.calibration import calibrate
    from credent.formula.model import listed_names

    if subject.model_file is not None:
        return calibrate(subject.problem(), **arguments)
    formula = subject.formula()
    shown = [
        name for name in listed_names(formula.recipe) if name in formula.problem._statement.joint.declarations
    ]
    return calibrate(formula.problem, keep=shown, **arguments)


def calibrate(
    model: options.FormulaOrFile,
    data_file: options.Table,
    family: options.Family = None,
    link: options.Link = None,
    prior: options.Priors = None,
    drop_missing: options.DropMissing = False,
    observe: options.Observe = None,
    model_name: options.ModelName = None,
    sheet: options.Sheet = None,
    seed: options.Seed = None,
    draws: options.Draws = 1000,
    chains: options.Chains = 4,
    simulations: Annotated[int, typer.Option(metavar="N", help="How many data sets to draw and fit.")] = 200,
    method: Annotated[str, typer.Option(metavar="NAME", help="The method to check, such as vi.")] = "auto",
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the ranks, as PNG, SVG or PDF.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Check that fits of a model are right, on data drawn from its prior.

    The table gives the inputs, and the size and gaps of the observed columns.

    \b
    credent calibrate model.py data.csv --observe y --plot ranks.png
    credent calibrate "y ~ x + (1 | group)" data.csv --simulations 500 --json

    Exits with 0 if the calibration passes, 1 if it fails, 2 on bad input and 130 if interrupted.
    """
    subject = Subject(model, data_file, sheet, family, link, prior, drop_missing, observe, model_name)
    with exit_on_failure(subject.model_file):
        subject.require_order("calibrate")
        check_destinations([plot], sources=[subject.model_file, data_file])
        if plot is not None and plot.suffix.lower() not in _PICTURES:
            raise DataError(f"Cannot draw to {plot}. End its name with one of {', '.join(_PICTURES)}.")
        # What the user's file prints must not end up in the JSON.
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            result = _calibrated(
                subject, simulations=simulations, seed=seed, method=method, draws=draws, chains=chains
            )
        print(_to_json(result) if as_json else result, flush=True)
        if plot is not None:
            write_to(result.plot().savefig, plot)
    raise typer.Exit(ExitCode.CLEAN if result.ok else ExitCode.CHECKS_FAILED)
