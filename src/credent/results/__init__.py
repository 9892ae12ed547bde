"""Posteriors: summaries, checks, prediction and files. Start at `posterior.py`, which builds on `draws.py`.

Estimates: `summary`, `frames`, `empirical`, and a sequence's `states`. Checks: `diagnostics`, `convergence`.
Prediction: `predict`, with `new_inputs`, `ties` and `processes`; `forecast`, with `endings`.
Files: `storage`, with `datatree`, `netcdf`, `origin`, `checked_file` and the `file_*` modules.
"""
