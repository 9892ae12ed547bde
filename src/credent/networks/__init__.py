"""Bayesian networks over variables with finitely many states. Start at `network.py`.

Making one: `parts`, `labelled`, `validation`, `files`, and `models` to and from a model function.
Asking it: `queries` numbers everything with `layout`, and calls `exact`, `cases`, `approximate` or
    `sampling`. The results are in `answers` and `joints`, and the pictures in `picture`.
The graph alone: `graphs` and `adjustment`; `causes`, with `identification` and `expressions`.
Learning tables: `learning`, with `observations`, `dirichlet`, `gaps` and `drawn_answers`.
Decisions: `influence`, with `policies`.
"""
