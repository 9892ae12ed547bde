"""A posterior over the structure of a Bayesian network, learned from a table. Start at `learning.py`.

The question: `inputs` and `data` read the table, `prior` weighs graphs, and `scores` weighs sets of parents.
The methods: `exact`, which sums with `subsets`; and `sampler`, with `moves` and `candidates`.
The answer: `posterior`, with `directions`, `text` and `report`. Queries are answered in each graph by
    `tables` or `linear`, and pooled by `averaging`.
"""

from credent.structure.learning import learn_structure
from credent.structure.posterior import GraphPosterior

__all__ = ["GraphPosterior", "learn_structure"]
