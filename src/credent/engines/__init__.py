"""Samplers and optimisers. They see a compiled density and its gradient, never the model language.

NUTS: `nuts` is the kernel, and `chains` warms it up with `metric`. Start there.
Gibbs: `gibbs`, `moves`, `gibbs_chains`. With NUTS: `interleaved`; `jumping_chains`, `jumps`, `factor`.
Others: `line`; `walk`, `adaptive_walk`; `tempering`; `climbing`, `modes`, `variational`.
Weights: `pareto`, `resampling`. Shared by all: `runs`, `runtime`, `random`, `batches`, `drawing`.
"""
