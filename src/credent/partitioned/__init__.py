"""Fits a model to a table that is too large for memory. Start at `problem.py`, then `fitting.py`.

Reading: `tables` gives batches of `rows`, and `binding` traces the model on one.
First passes: `survey` finds the labels and, with `whole_table`, the summaries. `additivity` checks the model.
The likelihood is shrunk by `reducing` and `gaussian`, or stays on `workers` behind a `remote` primitive.
The result is in `posterior`.
"""
