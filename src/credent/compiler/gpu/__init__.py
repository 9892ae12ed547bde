"""Runs a program's large loops on an NVIDIA GPU. The rest of it stays on the host.

Chains meet the card in `exchange`. `kernel` emits a loop, `partials` plans its sums, and `device` runs it.
"""
