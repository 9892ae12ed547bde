"""The command and its subcommands. Heavy imports wait inside each subcommand, so help is quick."""

import io
import sys
from typing import Annotated

import typer

from credent.cli.calibrate import calibrate
from credent.cli.compare import compare
from credent.cli.fit import fit
from credent.cli.learn import learn
from credent.cli.predict import predict
from credent.cli.query import query

# With no markup mode, square brackets in a user's text are printed as they are.
app = typer.Typer(
    add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label that the terminal cannot encode must not cost the user a finished fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="credent")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"credent {version('credent')}")
        raise typer.Exit


@app.callback()
def credent(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian inference that says whether to trust the answer."""


for subcommand in (fit, predict, compare, calibrate, query, learn):
    app.command()(subcommand)
