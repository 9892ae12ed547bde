"""The result of a fit."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from credent.errors import ModelError
from credent.language.statement import Statement
from credent.results import predict, summary
from credent.results.diagnostics import Diagnostics
from credent.results.draws import Draws, Variable
from credent.seeds import seed_sequence

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from credent.results.storage import Origin


class Posterior(Draws):
    """`post[name]` is an array of shape (chain, draw, ...). Printing it gives the verdict and the estimates."""

    def __init__(
        self,
        variables: dict[str, Variable],
        chains: int,
        draws: int,
        *,
        method: str,
        diagnostics: Diagnostics,
        timings: dict[str, float],
        sample_stats: dict[str, np.ndarray],
        notes: Sequence[str],
        seed: int,
        origin: "Statement | Origin",
    ) -> None:
        super().__init__(variables, (chains, draws))
        self.chains, self.draws = chains, draws
        self.method, self.diagnostics, self.timings = method, diagnostics, timings
        self.sample_stats = sample_stats
        self.notes = tuple(notes)
        # Passing this to fit() repeats the run, also when no seed was given.
        self.seed = seed
        self.origin = origin
        self._prediction_seeds = seed_sequence(seed, "later predictions")

    def __str__(self) -> str:
        heading = (
            f"Method: {self.method}, {self.chains} chain{'s' * (self.chains > 1)} of {self.draws:,} draws."
        )
        return "\n".join([str(self.diagnostics), heading, *self.notes, "", *summary.table_text(self)])

    __repr__ = __str__

    def summary(self, *names: str, prob: float = 0.95) -> "pd.DataFrame":
        """A table with a row for each element of these variables, or by default of all but the observed."""
        import pandas as pd

        variables = [self._variable(name) for name in names] or summary.summarised(self)
        parts = [summary.columns_of(self, variable, prob) for variable in variables]
        columns = {
            key: np.concatenate([part[key] for _, part in parts]) for key in (parts[0][1] if parts else ())
        }
        table = pd.DataFrame(columns, index=[name for element_names, _ in parts for name in element_names])
        table.columns.name = None if self.diagnostics.ok else "CHECKS FAILED"
        table.attrs["verdict"] = str(self.diagnostics)
        return table

    def statement(self, purpose: str) -> Statement:
        if not isinstance(self.origin, Statement):
            raise ModelError(
                f"A loaded posterior needs its model to {purpose}. Load it with cr.load(path, model=...)."
            )
        return self.origin

    def predict(
        self,
        inputs: Any = None,
        *,
        given: Mapping[str, Any] | None = None,
        do: Mapping[str, Any] | None = None,
        seed: int | None = None,
        **keywords: Any,
    ) -> Draws:
        """Draws for new inputs, passed as a table or by keyword. With none, replicates of the observed data.

        `given` supplies the values of variables in the new data, and `do` intervenes on variables.
        """
        seeds = self._prediction_seeds.spawn(1)[0] if seed is None else seed_sequence(seed, "prediction")
        statement = self.statement("predict")
        variables = predict.predict(
            statement, self, inputs, keywords, given or {}, do or {}, np.random.default_rng(seeds)
        )
        return Draws(variables, self._leading)

    def to_datatree(self) -> "xr.DataTree":
        """The draws in ArviZ's layout."""
        from credent.results.datatree import to_datatree

        return to_datatree(self)

    def save(self, path: str | os.PathLike) -> None:
        """Write a netCDF file that `cr.load` and ArviZ can open. An existing file is replaced only on success."""
        from credent.results.storage import save

        save(self, path)
