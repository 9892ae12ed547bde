"""`credent fit`."""

import shlex
import sys
import warnings
from contextlib import redirect_stdout
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from credent.cli import options
from credent.cli.exits import check_destinations, exit_code_of, exit_on_failure, write_to
from credent.cli.json_output import to_json
from credent.cli.subject import Subject

if TYPE_CHECKING:
    from credent.results.posterior import Posterior


class Device(StrEnum):
    CPU = "cpu"
    GPU = "gpu"


def _fitted(subject: Subject, **arguments: Any) -> "Posterior":
    if subject.model_file is not None:
        return subject.problem().fit(**arguments)
    from credent.formula.regression import Regression

    formula = subject.formula()
    return Regression(formula.problem.fit(**arguments), formula)


def _command_line(context: typer.Context, seed: int | None) -> str:
    """The command that repeats a fit, with the seed that it drew and without its outputs."""
    words, values = ["credent", "fit"], context.params | {"seed": seed}
    for parameter in context.command.params:
        value = values[str(parameter.name)]
        if parameter.name in ("report", "save", "as_json") or value in (None, parameter.default):
            continue
        flag = [option for option in parameter.opts if option.startswith("--")][:1]
        for each in value if isinstance(value, list | tuple) else [value]:
            words += flag if each is True else [*flag, str(each)]
    return shlex.join(words)


def fit(
    context: typer.Context,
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
    device: Annotated[Device, typer.Option(help="Where to compute.")] = Device.CPU,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a report as one HTML page.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the fit as netCDF, for predict and compare.")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit a formula or a model file to a table. Prints the verdict and the estimates.

    \b
    credent fit "y ~ x + (1 | group)" data.csv --report fit.html --save fit.nc
    credent fit "hits | trials(shots) ~ distance" data.xlsx --family binomial
    credent fit model.py data.csv --observe y --json

    Exits with 0 if the checks pass, 1 if they fail, 2 on bad input and 130 if interrupted.
    """
    from credent.results.diagnostics import ConvergenceWarning

    subject = Subject(model, data_file, sheet, family, link, prior, drop_missing, observe, model_name)
    with exit_on_failure(subject.model_file):
        subject.require_order("fit")
        check_destinations([save, report], sources=[subject.model_file, data_file])
        # What the user's file prints must not end up in the JSON. The output carries the verdict.
        with (
            redirect_stdout(sys.stderr if as_json else sys.stdout),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            posterior = _fitted(subject, seed=seed, draws=draws, chains=chains, device=device.value)
        try:
            print(to_json(posterior) if as_json else posterior, flush=True)
        finally:
            # Printing fails if the reader has gone, as `head` does, and the fit is still worth keeping.
            if save is not None:
                write_to(posterior.save, save)
            if report is not None:
                from credent.plots.report import report as page_of

                write_to(page_of(posterior, command=_command_line(context, posterior.seed)).save, report)
    raise typer.Exit(exit_code_of(posterior.diagnostics))
