"""`credent predict`."""

import csv
import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import numpy as np
import typer

from credent.cli import options
from credent.cli.exits import check_destinations, exit_code_of, exit_on_failure
from credent.cli.json_output import as_strict_json
from credent.cli.model_file import load_fit
from credent.errors import DataError, ModelError
from credent.inputs.columns import as_column
from credent.replacing import replacing

if TYPE_CHECKING:
    from credent.results.posterior import Posterior

Columns = dict[str, np.ndarray]

_SIGNED_NUMBER = re.compile(r"[-+][\d.,]*\d([eE][-+]?\d+)?")


def _of_a_model(post: "Posterior", table: Any, names: list[str], prob: float, seed: int | None) -> Columns:
    from credent.results.predict import summary_columns

    draws, rows = post.predict(table, seed=seed), len(next(iter(table.values())))
    columns: Columns = {}
    for name in names or post.statement("predict").observations:
        if draws[name].shape[2:] != (rows,):
            raise ModelError(
                f"'{name}' has shape {draws[name].shape[2:]}, and not one value for each of the {rows:,} "
                "rows. Choose another with --variable, or use predict in Python."
            )
        columns |= summary_columns(name, draws[name], prob)
    return columns


def _cells(values: np.ndarray) -> list[Any]:
    if values.dtype.kind in "Mm":
        return [None if value != value else str(value) for value in values]
    return values.tolist()


def _for_a_spreadsheet(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula. After an apostrophe it is only text."""
    if isinstance(cell, str) and cell.lstrip()[:1] in tuple("=+-@") and not _SIGNED_NUMBER.fullmatch(cell):
        return f"'{cell}"
    return None if cell != cell else cell


def _write(columns: Mapping[str, np.ndarray], file: TextIO, separator: str | None) -> None:
    """With no separator, JSON."""
    rows = zip(*map(_cells, columns.values()), strict=True)
    if separator is None:
        print(as_strict_json([dict(zip(columns, row, strict=True)) for row in rows]), file=file)
    else:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerows(map(_for_a_spreadsheet, row) for row in (columns, *rows))


def predict(
    fit_file: Annotated[Path, typer.Argument(metavar="FIT", help="A file that credent fit --save wrote.")],
    data_file: Annotated[
        Path, typer.Argument(metavar="TABLE", help="New rows. Columns are matched by name.")
    ],
    model_file: Annotated[
        Path | None,
        typer.Option("--model", metavar="FILE", help="The model's Python file, unless it was a formula."),
    ] = None,
    variable: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="With --model: what to predict, if not what was observed. Repeatable."
        ),
    ] = None,
    prob: Annotated[float, typer.Option(metavar="P", help="The probability inside each interval.")] = 0.95,
    sheet: options.Sheet = None,
    seed: options.Seed = None,
    out: Annotated[
        Path | None,
        typer.Option("--out", "--output", "-o", metavar="FILE", help="Write a .csv, .tsv or .json file."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="JSON in place of CSV.")] = False,
) -> None:
    """Predict new rows from a saved fit. Prints the table as CSV, with means and intervals added.

    \b
    credent predict fit.nc new.csv --prob 0.9 --out predictions.csv
    credent predict fit.nc new.csv --model model.py --json

    Exits with 0, or with 1 if the fit had failed its checks, 2 on bad input and 130 if interrupted.
    """
    from credent.tables import read_table

    with exit_on_failure(model_file):
        check_destinations([out], sources=[fit_file, data_file, model_file])
        suffix = out.suffix.lower() if out else ""
        if suffix in (".xlsx", ".xls", ".ods", ".parquet"):
            raise DataError(
                f"Cannot save to {out}: predictions are text. End the name in .csv, .tsv or .json."
            )
        with redirect_stdout(sys.stderr):
            post: Any = load_fit(fit_file, model_file)
            if post.formula:
                if variable:
                    raise ModelError("--variable does not apply to a formula, which predicts its response.")
                table = post.formula.read_new(data_file, sheet)
                added = post.predictions(table, prob=prob, seed=seed)
                for group, count in post.formula.new_groups(table).items():
                    if count:
                        print(f"Rows with a new {group}, drawn from the population: {count:,}.")
            else:
                table = read_table(data_file, used=post.statement("predict").inputs, sheet=sheet)
                added = _of_a_model(post, table, variable or [], prob, seed)
        if not post.diagnostics.ok:
            print(post.diagnostics, file=sys.stderr)
        columns = {name: as_column(values, name).values for name, values in table.items()}
        for name, values in added.items():
            columns[f"predicted_{name}" if name in table else name] = values
        separator = None if as_json or suffix == ".json" else "\t" if suffix == ".tsv" else ","
        if out is None:
            _write(columns, sys.stdout, separator)
        else:
            with replacing(out) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
                _write(columns, file, separator)
    raise typer.Exit(exit_code_of(post.diagnostics))
