"""Sums and maxima of products of tables, for networks and for the planner. Start at `elimination.py`.

`packing` lays the tables out for kernels, `ordering` chooses an order, and `buckets` builds its tree.
`passing` sends messages through the tree with the arithmetic of `cliques`, and `backtracking` picks states.
"""
