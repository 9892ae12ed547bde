"""Many fits of one model: to thousands of groups (`fitting.py`), or to folds (`validation.py`).

`subject` is the model or formula, `groups` and `folds` cut the table, and `dispatch` runs the fits.
Groups share code where `sharing` allows: `forms` lifts the data out of the graph, `template` compiles it,
and `sampling` runs a block of groups. `outcomes` and `fits` hold the results.
"""

from credent.many.fitting import fit_many
from credent.many.validation import cross_validate

__all__ = ["cross_validate", "fit_many"]
