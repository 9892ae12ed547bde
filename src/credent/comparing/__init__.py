"""Evidence, cross-validation, the ranking and averaging of models, and decisions.

Evidence: `evidence`, with `free_density`, `bridge` and `missed_modes`. LOO: `loo`, with `pointwise`.
Several models: `ranking`, `averaging`. Checks: `predictive`; `sensitivity`, with `priors` and `prior_bounds`.
Means and decisions: `expectations`, with `finite_states`; `decisions`. Shared: `trust`, `in_arrays`.
"""
