"""What `fit` and `calibrate` work on: a formula or a model file, with a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from credent.cli.model_file import is_formula, load_model
from credent.errors import ModelError, unknown_name

if TYPE_CHECKING:
    from credent.fitting.problem import Problem
    from credent.formula.prepared import Formula


def _priors_by_term(texts: list[str]) -> dict[str, str]:
    """A term may hold = or ~ inside its brackets, so the split is at the first one outside them."""
    priors = {}
    for text in texts:
        marks = (at for at, mark in enumerate(text) if mark in "=~")
        at = next((at for at in marks if text.count("(", 0, at) == text.count(")", 0, at)), None)
        if at is None:
            raise ModelError(f'--prior takes a term and its prior, as in "x=Normal(0, sd=1)", not {text!r}.')
        priors[text[:at].strip()] = text[at + 1 :]
    return priors


def _refuse(given: dict[str, Any], kind: str) -> None:
    for option in (option for option, value in given.items() if value):
        raise ModelError(f"{option} does not apply to {kind}. Leave it out.")


@dataclass(frozen=True)
class Subject:
    """The arguments as they were typed."""

    model: str
    data_file: Path
    sheet: str | None
    family: str | None
    link: str | None
    priors: list[str] | None
    drop_missing: bool
    observe: list[str] | None
    model_name: str | None

    @property
    def model_file(self) -> Path | None:
        return None if is_formula(self.model) else Path(self.model)

    def require_order(self, command: str) -> None:
        if is_formula(str(self.data_file)):
            raise ModelError(f'The formula comes first: credent {command} "{self.data_file}" {self.model}')

    def formula(self) -> "Formula":
        from credent.formula.prepared import Formula, read_for

        _refuse({"--observe": self.observe, "--model": self.model_name}, "a formula")
        priors, missing = _priors_by_term(self.priors or []), "drop" if self.drop_missing else "error"
        table = read_for(self.model, self.data_file, self.family, self.sheet)
        return Formula.of(self.model, table, self.family, link=self.link, priors=priors, missing=missing)

    def problem(self) -> "Problem":
        """That of a model file."""
        from credent.tables import read_table

        path = Path(self.model)
        own = {"--family": self.family, "--link": self.link, "--prior": self.priors}
        kind = f"a model file, and {self.model} has no ~ to make it a formula"
        _refuse(own | {"--drop-missing": self.drop_missing}, kind)
        model = load_model(path, self.model_name)
        if not self.observe:
            raise ModelError(f"Say which variable of {path} the table observes, with --observe NAME.")
        table = read_table(self.data_file, used={*model.inputs, *self.observe}, sheet=self.sheet)
        for column in self.observe:
            if column not in table:
                raise unknown_name(column, list(table), kind="column")
        return model(table).given(**{column: table[column] for column in self.observe})
