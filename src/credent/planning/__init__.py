"""From a conditioned model to the density that is sampled. Start at `plan.py`, then `sites.py`.

Reading forms: `structure`, `linear_form`, `rows`, `ranges`, `selections`, `blankets`, `enumeration`.
Python loops as arrays: `stacking`, `families`, `recurrences`.
Smaller likelihoods: `statistics`, `merging`, `distinct`, `gaps`.
Taking variables out: `conjugate`, `linear_gaussian`, `groups`, `convolution`, `finite`, `finite_networks`,
    `sequences` and others. They share `removal` and `pseudo_distributions`, and leave an `elimination`.
Coordinates: `target`, `centring`, `vector_centring`, `offsets`, `nesting`, and what `for_gradients` applies.
Samplers: `start`, `one_number`; `gibbs_steps`, `mixed_target`, `softening`; `shrinkage`, `jump_graphs`.
Results: `closed_forms`, `carrying`, and in words `explanation` and `coordinate_names`.
"""
