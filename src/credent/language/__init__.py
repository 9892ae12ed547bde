"""The model language: tracing a function, conditioning it, and drawing from it. Start at `trace.py`.

`trace` records a model's declarations, with their `lineage`. A `statement` adds `observations` and `do`.
Sequences: `markov`, with `paths` and `lengths`; and `recurrences`, which is `cr.scan` and `cr.ode`.
In NumPy: `simulate` and `density`. `history` holds the data of a posterior that has been updated.
"""
