"""Finite Markov chains, with transitions that are known or counted from sequences. Start at `chain.py`.

`states` and `matrices` check what users pass, and `fitted` is the posterior given observed sequences.
`powers` and `simulation` take steps. `reachability` finds classes, and `long_run` finds where a chain
ends up, by `dense_elimination` or `sparse_elimination`.
"""

from credent.chains.chain import MarkovChain

__all__ = ["MarkovChain"]
