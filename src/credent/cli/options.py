"""Options that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

Seed = Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes the draws repeatable.")]
Sheet = Annotated[str | None, typer.Option(metavar="NAME", help="Which sheet, if a workbook has several.")]
Family = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A formula's response: gaussian (the default), student, lognormal, bernoulli, binomial, "
        "poisson, negative_binomial, gamma, beta, ordinal or categorical.",
    ),
]
DropMissing = Annotated[
    bool, typer.Option("--drop-missing", help="Leave out rows in which a formula's columns have empty cells.")
]
FormulaOrFile = Annotated[
    str,
    typer.Argument(
        metavar="FORMULA_OR_FILE",
        help='A formula in quotes, such as "y ~ x + (1 | g)", or a Python file with a @credent.model.',
    ),
]
Table = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV, Excel or Parquet table.")]
Link = Annotated[
    str | None, typer.Option(metavar="NAME", help="Such as log or probit. By default the family's usual one.")
]
Priors = Annotated[
    list[str] | None,
    typer.Option(metavar="TERM=PRIOR", help='Replaces a default, as in "x=Normal(0, sd=1)". Repeatable.'),
]
Observe = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME", help="For a file: a variable observed in the column of that name. Repeatable."
    ),
]
ModelName = Annotated[
    str | None, typer.Option("--model", metavar="NAME", help="For a file with several models: which one.")
]
Draws = Annotated[int, typer.Option(min=1, metavar="N", help="Draws to keep from each chain.")]
Chains = Annotated[int, typer.Option(min=1, metavar="N", help="Independent chains.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")]
