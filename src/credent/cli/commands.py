"""The command's arguments and exit codes. Heavy imports wait inside each subcommand, so help is quick."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Annotated

import typer

from credent.cli.model_file import describe_failure, load_model
from credent.errors import DataError, unknown_name


class ExitCode(IntEnum):
    CLEAN = 0
    CHECKS_FAILED = 1
    BAD_INPUT = 2
    INTERNAL_ERROR = 70
    INTERRUPTED = 130


class Device(StrEnum):
    CPU = "cpu"
    GPU = "gpu"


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


@app.command()
def fit(
    model_file: Annotated[Path, typer.Argument(help="A Python file with a @credent.model function.")],
    data_file: Annotated[Path, typer.Argument(help="A CSV, TSV or Parquet table.")],
    observe: Annotated[
        list[str],
        typer.Option(metavar="NAME", help="A variable observed in the column of that name. Repeatable."),
    ],
    model_name: Annotated[
        str | None, typer.Option("--model", metavar="NAME", help="Which model, if the file has several.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Makes the draws repeatable.")] = None,
    draws: Annotated[int, typer.Option(min=1, metavar="N", help="Draws to keep from each chain.")] = 1000,
    chains: Annotated[int, typer.Option(min=1, metavar="N", help="Independent chains.")] = 4,
    device: Annotated[Device, typer.Option(help="Where to compute.")] = Device.CPU,
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the posterior as netCDF.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.")] = False,
) -> None:
    """Fit a model to a table, and print the estimates and the verdict.

    Exits with 0 if the checks pass, 1 if they fail, 2 on bad input and 130 if interrupted.
    """
    from credent.cli.json_output import to_json
    from credent.cli.tables import read_table
    from credent.results.diagnostics import ConvergenceWarning

    with _exit_on_failure(model_file):
        if save is not None:
            _check_destination(save, sources=(model_file, data_file))
        # What the user's file prints must not end up in the JSON.
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            model = load_model(model_file, model_name)
            table = read_table(data_file, used={*model.inputs, *observe})
            for name in observe:
                if name not in table:
                    raise unknown_name(name, list(table), kind="column")
            problem = model(table).given(**{name: table[name] for name in observe})
            # The output carries the verdict.
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                posterior = problem.fit(seed=seed, draws=draws, chains=chains, device=device.value)
        try:
            print(to_json(posterior) if as_json else posterior, flush=True)
        finally:
            # Printing fails if the reader has gone, as `head` does, and the fit is still worth keeping.
            if save is not None:
                _save(posterior.save, save)
    if posterior.diagnostics.interrupted:
        raise typer.Exit(ExitCode.INTERRUPTED)
    raise typer.Exit(ExitCode.CLEAN if posterior.diagnostics.ok else ExitCode.CHECKS_FAILED)


@contextmanager
def _exit_on_failure(model_file: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    except BrokenPipeError:
        raise
    except Exception as error:
        if message := describe_failure(error, model_file):
            print(f"Error: {message}", file=sys.stderr)
            raise typer.Exit(ExitCode.BAD_INPUT) from None
        # Python's own exit code for a crash is 1, which a script would take for failed checks.
        traceback.print_exc()
        raise typer.Exit(ExitCode.INTERNAL_ERROR) from None


def _check_destination(path: Path, sources: tuple[Path, ...]) -> None:
    if not os.path.isdir(path.parent):
        raise DataError(f"Cannot save to {path}: the folder {path.parent} does not exist. Create it first.")
    if os.path.isdir(path):
        raise DataError(f"Cannot save to {path}: it is a folder. Name a file, such as {path / 'fit.nc'}.")
    if not os.access(path.parent, os.W_OK):
        raise DataError(f"Cannot save to {path}: the folder is read-only. Choose another.")
    for source in sources:
        if os.path.exists(path) and os.path.exists(source) and path.samefile(source):
            raise DataError(f"Cannot save to {path}: that would overwrite {source}. Choose another name.")


def _save(write: Callable[[Path], object], path: Path) -> None:
    try:
        write(path)
    except OSError as error:
        raise DataError(f"Cannot save to {path}: {error.strerror or error}.") from None
