"""Tables that print every column. Importing this imports pandas."""

import pandas as pd


class WholeFrame(pd.DataFrame):
    """Where pandas would drop the middle columns to fit a terminal, this carries on below."""

    @property
    def _constructor(self) -> type["WholeFrame"]:
        return WholeFrame

    def __repr__(self) -> str:
        with pd.option_context("display.max_columns", None, "display.max_colwidth", None):
            return super().__repr__()
