"""Passes along a sequence, as primitives of the graph. `primitives.py` makes one from a kernel.

Finite states: `forward`, with `forward_kernels`.
Linear-Gaussian states: `kalman`, with `system`, `kalman_scalar`, `kalman_vector` and `unrolling`.
Deterministic: `scan`, with the linear `recurrences`; and `ode`, with `dormand_prince` and `stiff`.
"""
