"""`credent compare`."""

import sys
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from credent.cli import options
from credent.cli.exits import exit_code_of, exit_on_failure
from credent.cli.json_output import as_strict_json
from credent.cli.model_file import is_formula, load_fit
from credent.errors import ModelError
from credent.phrases import printable
from credent.results.summary import aligned

if TYPE_CHECKING:
    import pandas as pd

_SHOWN = {
    "probability": ".3f",
    "log_evidence": ".2f",
    "evidence_error": ".2f",
    "elpd_loo": ".1f",
    "elpd_difference": ".1f",
    "difference_error": ".1f",
}
_RANKINGS = {
    "probability": "Ranked by probability, which depends on the priors' widths. elpd_loo, from\n"
    "leave-one-out prediction, hardly does. Higher is better in both.",
    "elpd_loo": "Ranked by elpd_loo, from leave-one-out prediction. Higher is better.",
}


def _text(table: "pd.DataFrame") -> str:
    rows, notes = [["", *_SHOWN]], []
    for name, row in table.iterrows():
        numbers = (format(row[column], form).replace("nan", "-") for column, form in _SHOWN.items())
        rows.append([printable(name), *numbers])
        notes += [printable(f"{name}: {row['note']}")] if row["note"] else []
    return "\n".join([*aligned(rows), "", _RANKINGS[table.attrs["ranked_by"]], *notes])


def compare(
    fits: Annotated[
        list[str],
        typer.Argument(
            metavar="FITS...", help="Files that credent fit --save wrote, or formulas and then a table."
        ),
    ],
    model_files: Annotated[
        list[Path] | None,
        typer.Option(
            "--model", metavar="FILE", help="For fits that were not formulas: one file, or one each."
        ),
    ] = None,
    family: options.Family = None,
    drop_missing: options.DropMissing = False,
    sheet: options.Sheet = None,
    seed: options.Seed = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
) -> None:
    """Rank models of the same data. Prints their evidence and leave-one-out scores.

    \b
    credent compare line.nc curve.nc
    credent compare "y ~ x" "y ~ x + (1 | group)" data.csv --seed 1

    Exits with 0, or with 1 if a fit failed its checks, 2 on bad input and 130 if interrupted.
    """
    from credent.comparing.ranking import compare as ranked
    from credent.formula import regress
    from credent.formula.prepared import on_shared_rows, read_for
    from credent.formula.table import length_of
    from credent.results.diagnostics import ConvergenceWarning

    names, table_file = (fits[:-1], Path(fits[-1])) if any(map(is_formula, fits)) else (fits, Path())
    files: list[Path | None] = [*model_files] if model_files else [None]
    with exit_on_failure():
        if len(set(names)) < max(2, len(names)) or is_formula(fits[-1]):
            raise ModelError("Name two or more different fits, or two or more formulas and then their table.")
        if len(files) not in (1, len(names)):
            raise ModelError(f"Give --model once, or once for each of the {len(names)} fits, in their order.")
        tables = {name: read_for(name, table_file, family, sheet) for name in names if is_formula(name)}
        # Models can be compared only on the same rows.
        if drop_missing and tables:
            before, tables = length_of(next(iter(tables.values()))), on_shared_rows(tables)
            dropped = before - length_of(next(iter(tables.values())))
            print(f"{dropped:,} of {before:,} rows had missing cells, and were dropped.", file=sys.stderr)
    posteriors = {}
    for name, model_file in zip(names, files * len(names), strict=False):
        with (
            exit_on_failure(model_file),
            redirect_stdout(sys.stderr),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            post = posteriors[name] = (
                regress(name, tables[name], family, seed=seed)
                if name in tables
                else load_fit(Path(name), model_file)
            )
            if not post.diagnostics.ok:
                print(f"{printable(name)}: {post.diagnostics}")
                raise typer.Exit(exit_code_of(post.diagnostics))
    with exit_on_failure():
        table = ranked(posteriors)
        document = {"ranked_by": table.attrs["ranked_by"], "models": table.reset_index().to_dict("records")}
        print(as_strict_json(document) if as_json else _text(table))
