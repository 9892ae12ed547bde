"""Pictures and pages: plots of a posterior, diagrams of a graph, and the report.

Figures: `kinds` chooses `elements` and `panels`, drawn by `densities`, `traces`, `forests` and `replicates`,
    or by `curves` from `fitted` and `regressions`. `states` draws sequences.
Diagrams: `diagram`, with `layout`; `plates` makes a model's.
Pages: `report` and `notebook` fill a `page` with `estimates` and `reproduction`, through `markup`.
"""
