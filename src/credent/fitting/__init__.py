"""Joins language, planner, compiler, engines and results. Start at `problem.py`, then `fit.py`.

Users hold a `model` and its `problem`. `strategy` chooses the rewrites, and one of `methods` runs the `job`.
Chains: `arranging`, `repair`, `sweeps`, `interleaving`, `warm_start`; `blueprint` and `remote` for workers.
Long runs: `checkpoint`, `identity`, `scratch`, `keeping`.
The variables that were not sampled: `completion`, `imputation`, `unstacking`. Later: `updating`, `loading`.
"""
